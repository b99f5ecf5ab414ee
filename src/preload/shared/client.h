/*
 * A channel is one process's connection to the stack's process, for requests (message.h). It is
 * opened when it is first needed, and keeps that process running. These calls need the lock, which
 * they hold while they wait: the stack's process never blocks.
 */
#ifndef PRELOAD_SHARED_CLIENT_H
#define PRELOAD_SHARED_CLIENT_H

#include "preload/shared/message.h"

/*
 * Opens it unless it is open. If another process has the stack inside it, that moves out first.
 * Returns 0 or -errno, which is -ECONNREFUSED if no other process has the links.
 */
int client_open(void);

bool client_is_open(void);
bool client_uses(int fd);

/* Takes a connection that is private already. With -1 it forgets one, as the child of a fork must.
 */
void client_set(int fd);

void client_close(void);

/* Closes it, and waits until the stack's process has dealt with all that this process has closed.
 */
void client_finish(void);

/* Returns the process's one message, cleared. */
struct message *client_begin(enum request_kind kind);

/*
 * Sends that message about the socket `fd`, and returns the result of the reply, which takes its
 * place. `shared` may be NULL, or gets a new descriptor or -1.
 */
int client_call(int fd, int *shared);

/* The same on any connection and for any message. It needs no lock. */
int client_exchange(int connection, struct message *message, size_t room, int fd, int *shared);

#endif
