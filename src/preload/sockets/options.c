#include "preload/sockets/options.h"

#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/shared/shared.h"
#include "preload/sockets/socket.h"

#define BUFFER_MAX (512 * MIB)

enum protocols {
    FOR_TCP = 0x1,
    FOR_UDP = 0x2,
    FOR_BOTH = FOR_TCP | FOR_UDP,
};

#define OPTION_ROW(option, ...) {__VA_ARGS__},
static const struct kept_option {
    int level;
    int name;
    enum protocols protocols;
    socklen_t size;
} kept[OPTION_COUNT] = {KEPT_OPTIONS(OPTION_ROW)};

/* These fail, since a program that counts on one would be harmed if it had no effect. */
static const struct refused_option {
    int level;
    int name;
    const char *text;
} refused[] = {
    {SOL_SOCKET, SO_ATTACH_FILTER, "SO_ATTACH_FILTER"},
    {SOL_SOCKET, SO_ATTACH_BPF, "SO_ATTACH_BPF"},
    {SOL_SOCKET, SO_BINDTODEVICE, "SO_BINDTODEVICE"},
    {SOL_SOCKET, SO_BINDTOIFINDEX, "SO_BINDTOIFINDEX"},
    {SOL_SOCKET, SO_PEEK_OFF, "SO_PEEK_OFF"},
    {SOL_SOCKET, SO_ZEROCOPY, "SO_ZEROCOPY"},
    {IPPROTO_TCP, TCP_MD5SIG, "TCP_MD5SIG"},
    {IPPROTO_TCP, TCP_MD5SIG_EXT, "TCP_MD5SIG_EXT"},
    {IPPROTO_TCP, TCP_REPAIR, "TCP_REPAIR"},
};

/* Until the program does, a socket's algorithm is the kernel's default, which is not Sheaf's. */
static atomic_bool program_chooses_congestion;

/* Until the program does, adopting a socket skips the system calls that read them back. */
static atomic_bool program_sets_ip_fields;

static socklen_t size_of(enum option option)
{
    return kept[option].size ? kept[option].size : sizeof(int);
}

static bool is_ip_field(enum option option)
{
    return option >= OPTION_SENT_TTL && option <= OPTION_SENT_CLASS;
}

static bool is_for(const struct socket *socket, enum option option)
{
    return kept[option].protocols & (socket->is_stream ? FOR_TCP : FOR_UDP) &&
           (kept[option].level != IPPROTO_IPV6 || socket->family == AF_INET6);
}

/* Returns OPTION_COUNT if the option is not kept. */
static enum option find(const struct socket *socket, int level, int name)
{
    enum option option = 0;
    while (option < OPTION_COUNT &&
           !(kept[option].level == level && kept[option].name == name && is_for(socket, option)))
        option++;
    return option;
}

static union option_value read_back(int fd, enum option option)
{
    union option_value value = {{0}};
    socklen_t length = size_of(option);
    REAL(getsockopt)(fd, kept[option].level, kept[option].name, &value, &length);
    return value;
}

static uint8_t chosen_byte(const struct socket *socket, enum option option)
{
    return socket->options.chosen & 1U << option ? (uint8_t)socket_option(socket, option) : 0;
}

static void apply(struct socket *socket, enum option option)
{
    struct sheaf_socket *handle = socket->handle;
    const uint64_t value = (unsigned)socket_option(socket, option);
    switch (option) {
    case OPTION_SEND_BUFFER:
        sheaf_set_option(handle, SHEAF_SEND_BUFFER, MIN(value, BUFFER_MAX));
        break;
    case OPTION_RECEIVE_BUFFER:
        sheaf_set_option(handle, SHEAF_RECEIVE_BUFFER, MIN(value, BUFFER_MAX));
        break;
    case OPTION_NO_DELAY:
    case OPTION_CORK:
        /* Setting TCP_NODELAY or clearing TCP_CORK sends held data. The next write corks again. */
        if ((option == OPTION_CORK) != (value != 0))
            stack_cork(handle, false);
        if (option == OPTION_NO_DELAY)
            sheaf_set_option(handle, SHEAF_NO_DELAY, value);
        break;
    case OPTION_MAX_SEGMENT:
        sheaf_set_option(handle, SHEAF_MAX_SEGMENT, value);
        break;
    case OPTION_CONGESTION:
        sheaf_set_option(handle, SHEAF_CONGESTION,
                         strcmp(socket->options.values[option].name, "bbr") ? SHEAF_CUBIC
                                                                            : SHEAF_BBR);
        break;
    case OPTION_KEEPALIVE:
    case OPTION_KEEPALIVE_IDLE:
    case OPTION_KEEPALIVE_INTERVAL:
    case OPTION_KEEPALIVE_PROBES:
        sheaf_set_option(handle, SHEAF_KEEPALIVE_INTERVAL,
                         SECOND * (unsigned)socket_option(socket, OPTION_KEEPALIVE_INTERVAL));
        sheaf_set_option(handle, SHEAF_KEEPALIVE_PROBES,
                         (unsigned)socket_option(socket, OPTION_KEEPALIVE_PROBES));
        sheaf_set_option(handle, SHEAF_KEEPALIVE,
                         socket_option(socket, OPTION_KEEPALIVE)
                             ? SECOND * (unsigned)socket_option(socket, OPTION_KEEPALIVE_IDLE)
                             : 0);
        break;
    case OPTION_USER_TIMEOUT:
        sheaf_set_option(handle, SHEAF_USER_TIMEOUT, value * MILLISECOND);
        break;
    case OPTION_SENT_TTL:
    case OPTION_SENT_TOS:
        stack_set_ip_fields(handle, false, chosen_byte(socket, OPTION_SENT_TOS),
                            chosen_byte(socket, OPTION_SENT_TTL));
        break;
    case OPTION_SENT_HOP_LIMIT:
    case OPTION_SENT_CLASS:
        stack_set_ip_fields(handle, true, chosen_byte(socket, OPTION_SENT_CLASS),
                            chosen_byte(socket, OPTION_SENT_HOP_LIMIT));
        break;
    default:
        break;
    }
}

void options_apply(struct socket *socket)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (socket->options.chosen & 1U << option)
            apply(socket, option);
    }
}

/* A size that equals a new socket's was not set, and is left to autotuning. */
static bool is_default_size(const struct socket *own, enum option option)
{
    static int defaults[2][OPTION_COUNT];
    int *known = &defaults[own->is_stream][option];
    if (option != OPTION_SEND_BUFFER && option != OPTION_RECEIVE_BUFFER &&
        option != OPTION_MAX_SEGMENT)
        return false;
    if (!*known) {
        const int type = own->is_stream ? SOCK_STREAM : SOCK_DGRAM;
        const int fresh = REAL(socket)(own->family, type | SOCK_CLOEXEC, 0);
        if (fresh < 0)
            return true;
        *known = read_back(fresh, option).number;
        REAL(close)(fresh);
    }
    return socket_option(own, option) == *known;
}

static bool may_be_set(enum option option)
{
    if (option == OPTION_CONGESTION)
        return program_chooses_congestion;
    return !is_ip_field(option) || program_sets_ip_fields;
}

void options_adopt(struct socket *socket, int fd)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!is_for(socket, option) || !may_be_set(option))
            continue;
        socket->options.values[option] = read_back(fd, option);
        if (socket_option(socket, option) && !is_default_size(socket, option))
            socket->options.chosen |= 1U << option;
    }
    options_apply(socket);
}

/* Sheaf has CUBIC and BBR, whatever the kernel has. */
static int choose_congestion(struct socket *socket, const char *name, socklen_t length)
{
    union option_value value = {{0}};
    if (!length || !name)
        return length ? -EFAULT : -EINVAL;
    strncpy(value.name, name, MIN(length, sizeof value.name - 1));
    if (strcmp(value.name, "cubic") != 0 && strcmp(value.name, "bbr") != 0)
        return -ENOENT;
    socket->options.values[OPTION_CONGESTION] = value;
    return 0;
}

static int set_kept(struct socket *socket, int fd, enum option option, const void *value,
                    socklen_t length)
{
    struct sheaf_endpoint local;
    if (option == OPTION_CONGESTION)
        return choose_congestion(socket, value, length);
    sheaf_socket_endpoints(socket->handle, &local, NULL);
    if (option == OPTION_IPV6_ONLY && local.port)
        return -EINVAL;
    if (REAL(setsockopt)(fd, kept[option].level, kept[option].name, value, length) < 0)
        return -errno;
    socket->options.values[option] = read_back(fd, option);
    return 0;
}

static int options_set(struct socket *socket, int fd, int level, int name, const void *value,
                       socklen_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++) {
        if (refused[i].level == level && refused[i].name == name)
            return log_error(-ENOPROTOOPT, "the socket option %s is not supported; do without it",
                             refused[i].text);
    }
    const enum option option = find(socket, level, name);
    if (option == OPTION_COUNT)
        return or_errno(REAL(setsockopt)(fd, level, name, value, length));
    const int error = set_kept(socket, fd, option, value, length);
    if (error)
        return error;
    socket->options.chosen |= 1U << option;
    apply(socket, option);
    return 0;
}

static int options_get(struct socket *socket, int fd, int level, int name, void *value,
                       socklen_t *length)
{
    union answer answer;
    if (!length || (*length && !value))
        return -EFAULT;
    if (*length > INT32_MAX)
        return -EINVAL;
    const void *source = &answer;
    socklen_t size = info_get_option(socket, level, name, &answer);
    const enum option option = find(socket, level, name);
    const bool was_never_read = is_ip_field(option) && !(socket->options.chosen & 1U << option);
    if (!size && (option == OPTION_COUNT || was_never_read))
        return or_errno(REAL(getsockopt)(fd, level, name, value, length));
    if (!size) {
        source = &socket->options.values[option];
        size = size_of(option);
    }
    *length = MIN(*length, size);
    if (*length)
        memcpy(value, source, *length);
    return 0;
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN,
                     options_set(socket, PLACEHOLDER, level, name, value, length));
    if (level == IPPROTO_TCP && name == TCP_CONGESTION)
        program_chooses_congestion = true;
    for (enum option option = OPTION_SENT_TTL; option <= OPTION_SENT_CLASS; option++) {
        if (kept[option].level == level && kept[option].name == name)
            program_sets_ip_fields = true;
    }
    return SHARED_OR_REAL(setsockopt, fd)(fd, level, name, value, length);
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN,
                     options_get(socket, PLACEHOLDER, level, name, value, length));
    return SHARED_OR_REAL(getsockopt, fd)(fd, level, name, value, length);
}
