#include "preload/shared/message.h"

#include <string.h>
#include <unistd.h>

#include "preload/libc.h"

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

int packet_send(int socket, const void *data, size_t length, int fd, int flags)
{
    union rights rights = {.bytes = {0}};
    struct iovec piece = {(void *)data, length};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof fd);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.bytes + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &rights;
        message.msg_controllen = sizeof rights;
    }
    return REAL(sendmsg)(socket, &message, flags | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* The room is for exactly one descriptor, so the kernel closes any others. */
ssize_t packet_receive(int socket, void *data, size_t room, int *fd, int flags)
{
    union rights rights = {.bytes = {0}};
    struct iovec piece = {data, room};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    *fd = -1;
    const ssize_t length = REAL(recvmsg)(socket, &message, flags);
    if (length < 0)
        return -errno;
    if (rights.header.cmsg_len == CMSG_LEN(sizeof *fd) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, rights.bytes + CMSG_LEN(0), sizeof *fd);
    return *fd < 0 && message.msg_flags & MSG_CTRUNC ? -EMFILE : length;
}
