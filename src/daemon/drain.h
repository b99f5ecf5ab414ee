/*
 * This module runs a gateway that is about to exit for as long as that still delivers bytes which
 * their senders take for sent. It reports what it has to give up. Each step ends early if the
 * process fails.
 */
#ifndef DAEMON_DRAIN_H
#define DAEMON_DRAIN_H

#include <stdio.h>

#include "daemon/gateway_process.h"

/* How long a step may make no progress while the user waits for our exit. */
#define DRAIN_TIMEOUT SECOND

/* A first guest that is a network namespace. Handlers may change these fields during the drain. */
struct namespace_drain {
    int tap;
    FILE *listings[FAMILY_COUNT]; /* its /proc/net/tcp and tcp6, or NULL */
    uint64_t timeout;             /* for its kernel to make progress */
    bool has_no_processes;
};

/* Takes the frames that wait in the TAP device, and all that closed sockets still have to send. */
void drain_namespace(struct gateway_process *process, const struct namespace_drain *guest);

/*
 * Passes on what the host's sockets have received by now, as far as the guests take it, and then
 * resets their connections. With `awaits_ended`, a stream that has arrived with its end has no time
 * limit, and is given up only when `must_stop` is set again.
 */
void drain_to_guests(struct gateway_process *process, bool awaits_ended);

/*
 * Stops the gateway, if it exists. Where the linger process would be killed, it then waits until
 * the peers have taken their last bytes, or `must_stop` is set again.
 */
void drain_lingering(struct gateway_process *process);

#endif
