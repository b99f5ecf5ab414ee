/* Telling our own user from others. */
#ifndef OS_PEER_USER_H
#define OS_PEER_USER_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * Users that our namespace does not map all appear as one, which may be us. This reads /proc, and
 * does not use the heap.
 */
bool user_is_ambiguous(uid_t user);

/* Whether the other end of a Unix socket appears to be this user's. */
bool user_is_peer(uid_t user, int socket);

#endif
