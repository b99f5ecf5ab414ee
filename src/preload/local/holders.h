/*
 * Counts the descriptors, in all processes, that hold a TCP socket. Only a sole holder may use a
 * channel, since the others would not see its bytes.
 *
 * Linux does not tell that number, so it is kept on the socket, as open file description locks: one
 * for each holder after the first, and one more to say that the count is valid. These follow the
 * socket through fork, exec and SCM_RIGHTS. A holder that is killed or lacks the library leaves its
 * lock behind, and the connection then stays with the kernel. These calls need the table's lock.
 */
#ifndef PRELOAD_LOCAL_HOLDERS_H
#define PRELOAD_LOCAL_HOLDERS_H

#include "preload/local/descriptors.h"

/* Lets the next program in this process know that the count is valid. */
void holders_start(int fd);

/* Call it before the socket gains a holder. Returns false if the socket has to be abandoned. */
bool holders_add(int fd);

/* Call it before closing `fd`. */
void holders_remove(int fd);

bool holders_are_several(int fd);

/* Notes that the holder that was just added travels in SCM_RIGHTS, or that it did not after all. */
void holders_set_sent(int fd, bool is_sent);

/*
 * Makes a descriptor that came from another program a candidate, if its count is valid. `carrier`
 * is the Unix socket that brought it, or -1 if it was inherited.
 */
void holders_adopt(int fd, int carrier);

/* Forgets the candidate `fd`, and keeps all other holders from accelerating it. */
void holders_abandon(int fd, enum connection_state state);

/* Records the state where `sheaf stat` finds it. */
void socket_set_state(int fd, enum connection_state state);

bool socket_is_tcp(int fd);

/* Returns an option that is an int, or `otherwise`. */
int socket_option(int fd, int level, int name, int otherwise);

#endif
