/* Opens Unix sockets and passes descriptors over them. No call blocks or raises SIGPIPE. */
#ifndef OS_UNIX_SOCKET_H
#define OS_UNIX_SOCKET_H

#include <stddef.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include "os/error.h"

#define UNIX_DESCRIPTORS_MAX 16

struct descriptors {
    size_t count;
    int fds[UNIX_DESCRIPTORS_MAX];
};

struct unix_listener {
    int fd;
    dev_t device; /* with the inode: the file that is ours to remove */
    ino_t inode;
};

/* Checks that `path` fits, lies in a folder that exists, and names a socket or nothing. */
int unix_address_init(struct sockaddr_un *address, const char *path, struct sheaf_error *error);

/* Makes a socket file that only its owner may use, in place of a stale one. */
int unix_listen(struct unix_listener *listener, const struct sockaddr_un *address, int type,
                struct sheaf_error *error);
void unix_listener_close(struct unix_listener *listener, const struct sockaddr_un *address);

/* Both return a descriptor or a negated errno. -EAGAIN: nobody is there yet. */
int unix_accept(const struct unix_listener *listener);
int unix_connect(const struct sockaddr_un *address, int type);

/* `descriptors` may be NULL, and stay the caller's. */
int unix_send(int fd, const void *data, size_t length, const struct descriptors *descriptors);

/*
 * Returns the length of one message, whose descriptors the caller closes; 0 at the end, or -EAGAIN.
 * -EMSGSIZE if it was too long, -EMFILE if not all of its descriptors arrived.
 */
ssize_t unix_receive(int fd, void *data, size_t size, struct descriptors *descriptors);

void descriptors_close(struct descriptors *descriptors);

/* Closes `*fd` unless it is negative, and sets it to -1. */
void descriptor_close(int *fd);

#endif
