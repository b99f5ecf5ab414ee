/*
 * This module is the parent process of a sandboxed command. It makes the namespaces, starts the
 * command in them, keeps the bind mounts in place, and at the end kills all that the command left.
 */
#ifndef SANDBOX_SUBREAPER_H
#define SANDBOX_SUBREAPER_H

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

/* The signal settings that Sheaf inherited and has to change. The command gets them back. */
struct inherited_signals {
    sigset_t mask;
    struct sigaction on_child;
};

/*
 * Call it in a new child process. Over `channel` it asks to have its ids mapped, and once they are,
 * calls interface_hand_over(). The next CONTROL_READY starts the command.
 */
_Noreturn void subreaper_main(int channel, const struct sandbox_options *options,
                              const struct inherited_signals *inherited);

#endif
