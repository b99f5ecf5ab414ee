/*
 * Keeps copies of the stack's descriptors, under the same numbers, in a process that shares our
 * memory but not our descriptor table. Each change travels there as a message on a socket.
 */
#ifndef PRELOAD_FD_MIRROR_H
#define PRELOAD_FD_MIRROR_H

#include <stdbool.h>

/* ---- In the program, with the lock ---- */

/* Sends changes to this blocking socket from now on, or nowhere if it is -1. */
void mirror_send_to(int socket);

/* Says whether `fd`, which is below DESCRIPTORS_MAX, is one of the stack's now. */
void mirror_update(int fd, bool is_mirrored);

/* ---- In the other process ---- */

bool mirror_includes(int fd);

/* Whether a change could not be sent. The socket has then been shut down. */
bool mirror_has_failed(void);

struct mirror_change {
    int number;
    int copy; /* what `number` is to refer to, or -1 to close it */
};

/* Waits for one change. Returns false at the socket's end. It leaves errno alone until then. */
bool mirror_receive(int socket, struct mirror_change *change);

#endif
