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

#include <signal.h>

#include "netns/interface.h"

#define SUBREAPER_NAME "run-keeper" /* without "sheaf", so that `pkill -9 sheaf` spares it */

struct sandbox_options {
    char **command;
    const struct network *network;
    const struct interface_config *device;
    const char *const *read_only_files; /* the command cannot change them */
    size_t read_only_count;
};

/*
 * The main function of the gateway's process. It receives the TAP device from `channel`, answers
 * once it is ready, and serves until CONTROL_FINISH or the channel's end. Returns its exit status.
 */
typedef int gateway_main(int channel, const void *context);

/* Returns the command's exit status, or dies by its signal. It reports its own failures. */
int supervisor_run(const struct sandbox_options *options, gateway_main *run_gateway,
                   const void *context);

/* The signal settings that Sheaf inherited and has to change. The command gets them back. */
struct inherited_signals {
    sigset_t mask;
    struct sigaction on_child;
};

/*
 * The subreaper's main function. Over `channel` it asks to have its ids mapped, and once they are,
 * calls interface_hand_over(). The next CONTROL_READY starts the command.
 */
_Noreturn void subreaper_main(int channel, const struct sandbox_options *options,
                              const struct inherited_signals *inherited);

#endif
