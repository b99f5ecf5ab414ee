#include "os/unix_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/internal_fd.h"
#include "os/small_file.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LISTEN_BACKLOG 256
#define OVERFLOW_USER 65534 /* unless the kernel says otherwise */

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(UNIX_DESCRIPTORS_MAX * sizeof(int))];
};

static bool folder_exists(const struct sockaddr_un *address)
{
    struct sockaddr_un folder = *address;
    char *slash = strrchr(folder.sun_path, '/');
    if (!slash)
        return true;
    slash[1] = '\0';
    return access(folder.sun_path, F_OK) == 0;
}

int unix_address_init(struct sockaddr_un *address, const char *path, struct sheaf_error *error)
{
    const size_t length = strlen(path);
    if (length == 0)
        return error_set(error, -EINVAL, "the socket path is empty; name a file");
    if (length >= sizeof address->sun_path)
        return error_set(error, -ENAMETOOLONG,
                         "the socket path is too long (%zu bytes); use one of at most %zu: %s",
                         length, sizeof address->sun_path - 1, path);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, length + 1);

    struct stat status;
    if (stat(path, &status) == 0) {
        if (S_ISSOCK(status.st_mode))
            return 0;
        return error_set(error, -ENOTSOCK,
                         "%s exists and is not a socket; remove it or choose another path", path);
    }
    const int result = errno;
    if (result == ENOENT && folder_exists(address))
        return 0;
    if (result == ENOENT || result == ENOTDIR)
        return error_set(error, -result,
                         "the folder of %s does not exist; create it or choose another path", path);
    return error_set(error, -result, "cannot reach %s: %s; choose another path", path,
                     strerror(result));
}

static int connect_as(int type, const struct sockaddr_un *address)
{
    const int fd = internal_fd(socket(AF_UNIX, type | SOCKET_FLAGS, 0));
    if (fd < 0)
        return -errno;
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) < 0) {
        const int error = -errno;
        close(fd);
        return error;
    }
    return fd;
}

/* A datagram socket is refused only if nothing is bound there, and no listener notices it. */
static bool is_stale(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    const int fd = connect_as(SOCK_DGRAM, address);
    if (fd >= 0)
        close(fd);
    return fd == -ECONNREFUSED;
}

static int bind_to(int fd, const struct sockaddr_un *address)
{
    return bind(fd, (const struct sockaddr *)address, sizeof *address) < 0 ? -errno : 0;
}

static int bind_and_listen(struct unix_listener *listener, const struct sockaddr_un *address)
{
    /* The file takes the socket's mode, so it is never open to others. */
    if (fchmod(listener->fd, S_IRUSR | S_IWUSR) < 0)
        return -errno;
    int error = bind_to(listener->fd, address);
    if (error == -EADDRINUSE && is_stale(address))
        error = unlink(address->sun_path) < 0 ? -errno : bind_to(listener->fd, address);
    if (error)
        return error;

    struct stat status;
    if (lstat(address->sun_path, &status) < 0)
        return -errno;
    listener->device = status.st_dev;
    listener->inode = status.st_ino;
    return listen(listener->fd, LISTEN_BACKLOG) < 0 ? -errno : 0;
}

int unix_listen(struct unix_listener *listener, const struct sockaddr_un *address, int type,
                struct sheaf_error *error)
{
    *listener = (struct unix_listener){.fd = internal_fd(socket(AF_UNIX, type | SOCKET_FLAGS, 0))};
    const int result = listener->fd < 0 ? -errno : bind_and_listen(listener, address);
    if (!result)
        return 0;
    unix_listener_close(listener, address);
    if (result == -EADDRINUSE)
        return error_set(error, result,
                         "%s is in use by another process; stop it or choose another path",
                         address->sun_path);
    return error_set(error, result, "cannot listen on %s: %s; choose another path",
                     address->sun_path, strerror(-result));
}

void unix_listener_close(struct unix_listener *listener, const struct sockaddr_un *address)
{
    if (listener->fd < 0)
        return;
    struct stat status;
    if (lstat(address->sun_path, &status) == 0 && status.st_dev == listener->device &&
        status.st_ino == listener->inode)
        unlink(address->sun_path);
    close(listener->fd);
    listener->fd = -1;
}

int unix_accept(const struct unix_listener *listener)
{
    const int fd = internal_fd(accept4(listener->fd, NULL, NULL, SOCKET_FLAGS));
    return fd < 0 ? -errno : fd;
}

int unix_connect(const struct sockaddr_un *address, int type)
{
    const int fd = connect_as(type, address);
    return fd == -ENOENT || fd == -ECONNREFUSED ? -EAGAIN : fd;
}

int unix_send(int fd, const void *data, size_t length, const struct descriptors *descriptors)
{
    union control control = {.bytes = {0}};
    struct iovec piece = {(void *)data, length};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (descriptors && descriptors->count > 0) {
        const size_t size = descriptors->count * sizeof(int);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(size);
        memcpy(control.bytes + CMSG_LEN(0), descriptors->fds, size);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* No socket option asks for other control data, so there is at most this one. */
static void take_descriptors(const struct msghdr *message, struct descriptors *descriptors)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    descriptors->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(descriptors->fds, CMSG_DATA(header), descriptors->count * sizeof(int));
    for (size_t i = 0; i < descriptors->count; i++)
        descriptors->fds[i] = internal_fd(descriptors->fds[i]);
}

ssize_t unix_receive(int fd, void *data, size_t size, struct descriptors *descriptors)
{
    const int flags = MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
    union control control;
    struct iovec piece = {data, size};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    descriptors->count = 0;

    /* A reset is reported once, ahead of what the peer sent before it closed. */
    ssize_t length = recvmsg(fd, &message, flags);
    if (length < 0 && errno == ECONNRESET)
        length = recvmsg(fd, &message, flags);
    if (length < 0)
        return -errno;

    take_descriptors(&message, descriptors);
    if (message.msg_flags & MSG_TRUNC)
        length = -EMSGSIZE;
    else if (message.msg_flags & MSG_CTRUNC)
        length = -EMFILE;
    if (length <= 0)
        descriptors_close(descriptors);
    return length;
}

void descriptors_close(struct descriptors *descriptors)
{
    while (descriptors->count > 0)
        close(descriptors->fds[--descriptors->count]);
}

void descriptor_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* The number at `position` in a file's first line, or `otherwise`. */
static unsigned long number_in(const char *path, unsigned position, unsigned long otherwise)
{
    char line[64];
    char *rest = small_file_read(path, line, sizeof line) == 0 && line[0] ? line : NULL;
    unsigned long number = otherwise;
    for (unsigned i = 0; rest && i <= position; i++)
        number = strtoul(rest, &rest, 10);
    return number;
}

bool user_is_ambiguous(uid_t user)
{
    return user == number_in("/proc/sys/kernel/overflowuid", 0, OVERFLOW_USER) &&
           number_in("/proc/self/uid_map", 2, 0) != UINT32_MAX;
}

bool user_is_peer(uid_t user, int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == user;
}
