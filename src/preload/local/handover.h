/*
 * Returns a connection to the kernel. That has to happen before anything can use the socket that
 * would not look at its channel: another process, a second descriptor, or libc's own code.
 *
 * Bytes that are unread in the outgoing ring need no care, since the peer reads those first. Those
 * in the incoming ring have to reach the socket. The peer is asked to send them again. If it cannot
 * in time, because it is stopped, gone or busy elsewhere, a relay takes its place (relay.h).
 */
#ifndef PRELOAD_LOCAL_HANDOVER_H
#define PRELOAD_LOCAL_HANDOVER_H

#include "preload/local/connection.h"

/* Answers a peer that hands over, and lets go of a channel that is finished. Call it unlocked. */
void connection_settle(struct connection *connection);

/* Does all of fcntl(F_DUPFD or F_DUPFD_CLOEXEC), and sets errno. It is in libc_descriptors.c. */
int descriptor_duplicate(int fd, int command, int least);

/* ---- These need the table's lock, and accept any descriptor ---- */

/* Makes plain sockets of the descriptors from `first` to `last` that `test`, if given, selects. */
void sockets_hand_over(int first, int last, bool (*test)(int fd));

/* Makes a plain socket of `fd`, and counts a further holder. */
void socket_share(int fd);

/* Makes a plain socket of `fd` for good. */
void socket_abandon(int fd, enum connection_state state);

/* The same, except that this library still delivers what the incoming ring holds. */
void socket_stop_accelerating(int fd, enum connection_state state);

/* Call it before `fd` is closed. */
void descriptor_release(int fd);

/* Call it when `fd` turns out to have been closed behind our back. */
void descriptor_forget(int fd);

#endif
