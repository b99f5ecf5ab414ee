#include "preload/fd/mirror.h"

#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/fd/table.h"
#include "preload/libc.h"

struct rights {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

static bool mirrored[DESCRIPTORS_MAX];
static int destination = -1;
static bool has_failed;

void mirror_send_to(int socket)
{
    destination = socket;
    has_failed = false;
}

bool mirror_has_failed(void)
{
    return has_failed;
}

bool mirror_includes(int fd)
{
    return mirrored[fd];
}

static void send_change(int fd, bool has_copy)
{
    struct rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&fd, sizeof fd}, .msg_iovlen = 1};
    if (has_copy) {
        message.msg_control = &rights;
        message.msg_controllen = sizeof rights;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    long result = 0;
    while ((result = REAL(syscall)(SYS_sendmsg, destination, &message, MSG_NOSIGNAL)) < 0 &&
           errno == EINTR)
        continue;
    has_failed |= result < 0;
    if (has_failed)
        REAL(shutdown)(destination, SHUT_WR);
}

void mirror_update(int fd, bool is_mirrored)
{
    if (!is_mirrored && !mirrored[fd])
        return;
    mirrored[fd] = is_mirrored;
    if (destination < 0)
        return;
    const int saved = errno;
    send_change(fd, is_mirrored);
    errno = saved;
}

/* The caller has no thread-local storage of its own, which the sanitizer would use. */
__attribute__((no_sanitize("address"))) bool mirror_receive(int socket,
                                                            struct mirror_change *change)
{
    struct rights rights;
    struct iovec number = {&change->number, sizeof change->number};
    struct msghdr message = {.msg_iov = &number,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    change->copy = -1;
    if (REAL(syscall)(SYS_recvmsg, socket, &message, 0) <= 0 || (message.msg_flags & MSG_CTRUNC))
        return false;
    if (message.msg_controllen)
        memcpy(&change->copy, rights.bytes + CMSG_LEN(0), sizeof change->copy);
    return true;
}
