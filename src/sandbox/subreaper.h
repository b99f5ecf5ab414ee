/* The command's parent. It makes the namespaces, lives in them, and lets nothing outlive a run. */
#ifndef SANDBOX_SUBREAPER_H
#define SANDBOX_SUBREAPER_H

#include <signal.h>

#include "cli/gateway/options.h"

/* What the caller gave us and we must change, for the command to get back. */
struct heritage {
    sigset_t mask;
    struct sigaction on_child;
};

/*
 * For a new child process. Over `channel` it says that it is ready to have its ids mapped, and once
 * they are, sends the descriptors of a guest_namespace. The next CONTROL_READY starts the command.
 */
_Noreturn void keeper_main(int channel, const struct gateway_options *options,
                           const struct heritage *heritage);

#endif
