/* Opens Unix sockets, passes descriptors and checks peers. No call blocks or raises SIGPIPE. */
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

/*
 * Whether `user` is the overflow user, as which all users appear that our namespace does not map.
 * This reads /proc, and does not use the heap.
 */
bool user_is_ambiguous(uid_t user);

/* Whether the other end of a Unix socket appears to be this user's. */
bool user_is_peer(uid_t user, int socket);

#endif
