/*
 * Serves the programs of a run from the stack's own process: answers the requests on their
 * channels (shared/message.h) and runs the relays. Call these inside, in that process.
 */
#ifndef PRELOAD_RELAY_SERVER_H
#define PRELOAD_RELAY_SERVER_H

#include "preload/shared/message.h"

/*
 * Runs until no process has a channel or holds a socket. `channel` is that of the process which
 * the stack came from. What the last sockets wrote is then still to be delivered.
 */
void server_run(int channel);

/* Lets the last process go on, which may be waiting in client_finish(), unless it must outlive us.
 */
void server_release_last(void);

/* Turns a request about the socket `fd`, which it closes, into its reply (requests.c). */
struct reply {
    int result;
    int shared; /* a descriptor to send along and close, or -1 */
};

struct reply request_answer(struct message *message, int fd);

#endif
