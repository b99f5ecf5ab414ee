/* The agent's commands that make, pass and close sockets. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

/* From the words HOST and PORT. */
static socklen_t parse_address(union address *address, char *const *words)
{
    const in_port_t port = htons((in_port_t)int_of(words[1]));
    if (strchr(words[0], ':')) {
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        inet_pton(AF_INET6, words[0], &address->v6.sin6_addr);
        return sizeof address->v6;
    }
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    inet_pton(AF_INET, words[0], &address->v4.sin_addr);
    return sizeof address->v4;
}

static bool turn_on(int fd, int level, int option)
{
    const int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static long keep_if(bool succeeded, int fd)
{
    if (succeeded)
        return fd;
    const int error = errno;
    close(fd);
    errno = error;
    return -1;
}

/* HOST PORT [reuseport] */
static long do_listen(char *const *words)
{
    union address address;
    const socklen_t size = parse_address(&address, words);
    const int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    return keep_if(turn_on(fd, SOL_SOCKET, words[2] ? SO_REUSEPORT : SO_REUSEADDR) &&
                       turn_on(fd, IPPROTO_TCP, TCP_NODELAY) && bind(fd, &address.any, size) == 0 &&
                       listen(fd, SOMAXCONN) == 0,
                   fd);
}

/* FD HOST PORT: leaves no time between the two steps. */
static long do_relisten(char *const *words)
{
    return close(int_of(words[0])) == 0 ? do_listen(words + 1) : -1;
}

/* HOST PORT */
static long do_connect(char *const *words)
{
    union address address;
    const socklen_t size = parse_address(&address, words);
    const int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    return keep_if(turn_on(fd, IPPROTO_TCP, TCP_NODELAY) && connect(fd, &address.any, size) == 0,
                   fd);
}

static long do_accept(char *const *words)
{
    return accept(int_of(words[0]), NULL, NULL);
}

/* FD local|peer */
static long do_port(char *const *words)
{
    union address address = {.v4.sin_port = 0};
    socklen_t size = sizeof address;
    const int fd = int_of(words[0]);
    const int result = strcmp(words[1], "peer") == 0 ? getpeername(fd, &address.any, &size)
                                                     : getsockname(fd, &address.any, &size);
    return result == 0 ? ntohs(address.v4.sin_port) : -1;
}

static long do_unread(char *const *words)
{
    int count = 0;
    return ioctl(int_of(words[0]), FIONREAD, &count) == 0 ? count : -1;
}

static long do_shutdown(char *const *words)
{
    return shutdown(int_of(words[0]), SHUT_WR);
}

static long do_close(char *const *words)
{
    return close(int_of(words[0]));
}

static long do_dup(char *const *words)
{
    return dup(int_of(words[0]));
}

static union address path_address(const char *path)
{
    union address address = {.local.sun_family = AF_UNIX};
    snprintf(address.local.sun_path, sizeof address.local.sun_path, "%s", path);
    return address;
}

/* PATH: makes a Unix socket, on which `take` receives what `give` sends to PATH. */
static long do_mailbox(char *const *words)
{
    const union address address = path_address(words[0]);
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return keep_if(bind(fd, &address.any, sizeof address.local) == 0, fd);
}

/* FD PATH */
static long do_give(char *const *words)
{
    const int given = int_of(words[0]);
    union address address = path_address(words[1]);
    union rights rights = {.space = {0}};
    rights.header.cmsg_len = CMSG_LEN(sizeof given);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &given, sizeof given);
    char byte = 0;
    const struct msghdr message = {.msg_name = &address,
                                   .msg_namelen = sizeof address.local,
                                   .msg_iov = &(struct iovec){&byte, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = &rights,
                                   .msg_controllen = sizeof rights};
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    return keep_if(sendmsg(fd, &message, 0) == 1, fd) < 0 ? -1 : close(fd);
}

/* MAILBOX_FD */
static long do_take(char *const *words)
{
    union rights rights;
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    if (recvmsg(int_of(words[0]), &message, 0) < 0)
        return -1;
    int fd = -1;
    errno = EBADMSG;
    if (message.msg_controllen > 0 && rights.header.cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
    return fd;
}

const struct command socket_commands[] = {
    {"listen", do_listen}, {"connect", do_connect}, {"accept", do_accept},
    {"port", do_port},     {"unread", do_unread},   {"shutdown", do_shutdown},
    {"close", do_close},   {"dup", do_dup},         {"mailbox", do_mailbox},
    {"give", do_give},     {"take", do_take},       {"relisten", do_relisten},
    {NULL, NULL},
};
