/* Checks whether the other end of a Unix socket belongs to our own user. */
#ifndef OS_PEER_USER_H
#define OS_PEER_USER_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * Whether `user` is the overflow user, as which all users appear that our namespace does not map.
 * This reads /proc, and does not use the heap.
 */
bool user_is_ambiguous(uid_t user);

/* Whether the other end of a Unix socket appears to be this user's. */
bool user_is_peer(uid_t user, int socket);

#endif
