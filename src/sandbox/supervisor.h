/*
 * This module runs a command in new namespaces behind a gateway, as `sheaf run` does. The calling
 * process becomes the supervisor, which passes signals on to the command, and stops when it stops.
 *
 *     sheaf                the supervisor
 *       sheaf-gateway      confined, in the host's namespaces
 *         sheaf-valet      the gateway's file helper, which may outlive the run
 *       run-keeper         the subreaper, in the new namespaces
 *         COMMAND
 *
 * Whichever of them is killed, another ends the rest. A pid namespace would do that as well, but
 * two runs would then have the same pids in a shared /tmp, and job control would suffer.
 */
#ifndef SANDBOX_SUPERVISOR_H
#define SANDBOX_SUPERVISOR_H

#include "sandbox/subreaper.h"

/*
 * The main function of the gateway's process. It receives the TAP device from `channel`, answers
 * once it is ready, and serves until CONTROL_FINISH or the channel's end. Returns its exit status.
 */
typedef int gateway_main(int channel, const void *context);

/* Returns the command's exit status, or dies by its signal. It reports its own failures. */
int supervisor_run(const struct sandbox_options *options, gateway_main *run_gateway,
                   const void *context);

#endif
