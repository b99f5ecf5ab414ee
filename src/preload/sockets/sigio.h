/*
 * Signal-driven I/O: a socket with O_ASYNC sends its owner SIGIO, or the signal that F_SETSIG
 * chose. The placeholder keeps the owner, but neither the flag nor the signal, since its F_SETSIG
 * is our mark. These calls need the lock, and return 0 or -errno unless they say otherwise.
 */
#ifndef PRELOAD_SOCKETS_SIGIO_H
#define PRELOAD_SOCKETS_SIGIO_H

#include "preload/sockets/socket.h"

/* Call it for each F_SETSIG on any descriptor, without the lock. */
void sigio_note_chosen_signal(void);

/* Takes over the settings of the kernel's socket, whose F_GETFL is `flags`, before it is attached.
 */
int sigio_adopt(struct socket *socket, int fd, int flags);

int sigio_enable(struct socket *socket, int fd, bool enabled);
bool sigio_is_enabled(struct socket *socket);

int sigio_set_signal(struct socket *socket, int fd, int number);

/* Returns it as F_GETSIG does. */
int sigio_signal(struct socket *socket);

/* Sends SIGURG to the socket's owner, if it has one. */
void sigio_send_urgent(const struct socket *socket);

/* Call it after the placeholder's owner may have changed. */
void sigio_update_owner(struct socket *socket, int fd);

#endif
