#include "preload/shared/label.h"

#include <stddef.h>
#include <string.h>
#include <sys/un.h>

#include "preload/libc.h"
#include "preload/shared/rendezvous.h"

/* Programs show these names, so each character is a printable one that holds six bits. */
#define PREFIX "\0sheaf/"
#define PREFIX_LENGTH (sizeof PREFIX - 1)
#define DIGITS (sizeof(struct label) / 3 * 4)
#define NAME_LENGTH (offsetof(struct sockaddr_un, sun_path) + PREFIX_LENGTH + DIGITS)

_Static_assert(sizeof(struct label) % 3 == 0 && NAME_LENGTH <= sizeof(struct sockaddr_un),
               "a label fits in a name");

/* Nobody outside the run can predict a name, and so take it first. */
int label_write(int fd, struct label label)
{
    static uint64_t count;
    static uint64_t start;
    if (!start)
        start = sheaf_now();
    label.unique = rendezvous_sign(SIGNED_LABEL, start + count++);
    struct sockaddr_un name = {AF_UNIX, PREFIX};
    const uint8_t *bytes = (const uint8_t *)&label;
    char *digit = name.sun_path + PREFIX_LENGTH;
    for (size_t i = 0; i < sizeof label; i += 3) {
        const unsigned bits = bytes[i] | (unsigned)bytes[i + 1] << 8 | (unsigned)bytes[i + 2] << 16;
        for (unsigned shift = 0; shift < 24; shift += 6)
            *digit++ = (char)('0' + (bits >> shift & 0x3f));
    }
    return or_errno(REAL(bind)(fd, (const struct sockaddr *)&name, NAME_LENGTH));
}

static struct label read_with(int (*get_name)(int, struct sockaddr *, socklen_t *), int fd)
{
    struct label label = {0};
    struct sockaddr_un name = {0};
    socklen_t length = sizeof name;
    const int saved = errno;
    const int result = get_name(fd, (struct sockaddr *)&name, &length);
    errno = saved;
    if (result < 0 || length != NAME_LENGTH || name.sun_family != AF_UNIX ||
        memcmp(name.sun_path, PREFIX, PREFIX_LENGTH) != 0)
        return label;
    uint8_t *byte = (uint8_t *)&label;
    const char *digits = name.sun_path + PREFIX_LENGTH;
    for (size_t i = 0; i < DIGITS; i += 4) {
        unsigned bits = 0;
        for (unsigned j = 0; j < 4; j++)
            bits |= ((unsigned)(digits[i + j] - '0') & 0x3f) << 6 * j;
        for (unsigned shift = 0; shift < 24; shift += 8)
            *byte++ = (uint8_t)(bits >> shift);
    }
    return label;
}

struct label label_read(int fd)
{
    return read_with(REAL(getsockname), fd);
}

struct label label_read_peer(int fd)
{
    return read_with(REAL(getpeername), fd);
}

int label_translate_error(int fd, int error)
{
    if (error != -ECONNRESET)
        return error;
    const struct label label = label_read_peer(fd);
    return label.kind == LABEL_FAILED ? -label.error : error;
}
