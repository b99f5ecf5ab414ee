/* What a gateway still carries once it was told to end. Neither step waits for a host's peer. */
#ifndef CLI_GATEWAY_DRAIN_H
#define CLI_GATEWAY_DRAIN_H

#include "cli/gateway/service.h"
#include "os/unix_socket.h"

/* How long a step may make no progress, where the user waits for our end. */
#define DRAIN_PATIENCE SECOND

/* A first guest that is a network namespace of this machine's. */
struct guest_namespace {
    struct descriptors descriptors; /* its TAP device, then those of socket_table_open() */
    uint64_t patience;              /* for its kernel; a handler may lower it */
    bool is_deserted;               /* all its programs have ended */
};

/* Takes the frames that wait, and all that its kernel holds of sockets that were closed. */
int drain_from_namespace(struct service *service, const struct guest_namespace *guest,
                         struct sheaf_error *error);

/*
 * Passes on what the host's sockets have received by now, as far as the guests take it, and
 * then resets their connections. With `awaits_ended`, a stream that has come whole has no time
 * limit: only something that sets `is_over` again gives it up.
 */
int drain_to_guests(struct service *service, bool awaits_ended, struct sheaf_error *error);

#endif
