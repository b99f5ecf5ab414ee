/*
 * Starts the processes of a run.
 *
 *     sheaf                stands in for the command toward the caller
 *       sheaf-gateway      confined, in the host's namespaces
 *         sheaf-valet      does for it the little that needs files, and may outlive the run
 *       run-keeper         in the new namespaces
 *         COMMAND
 *
 * Whichever of them is killed, another ends the rest. A pid namespace would do that as well, but
 * two runs would then share their pids along with /tmp, and job control would suffer.
 */
#include "cli/run/run.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/run/gateway_process.h"
#include "netns/interface.h"
#include "netns/userns.h"
#include "process/control_channel.h"
#include "process/process_tree.h"
#include "sandbox/subreaper.h"
#include "sandbox/supervisor.h"

static const char usage[] =
    "Usage: sheaf run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run COMMAND in a network of its own, without root. Its exit status is passed on.\n"
    "\n"
    "      --mtu N              1280 to 65520, which is the default\n";

static int fork_children(struct supervisor *supervisor, const struct gateway_options *options,
                         struct sheaf_error *error)
{
    struct heritage heritage;
    sigprocmask(SIG_BLOCK, NULL, &heritage.mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &heritage.on_child);
    process_become_subreaper();
    int result = control_fork(&supervisor->keeper, error);
    if (result == 0)
        keeper_main(supervisor->keeper.channel, options, &heritage);
    if (result > 0)
        result = control_fork(&supervisor->gateway, error);
    if (result == 0) {
        close(supervisor->keeper.channel);
        exit((int)gateway_process_main(supervisor->gateway.channel, options));
    }
    return result < 0 ? result : 0;
}

/* The two start side by side, and meet when the TAP device passes from one to the other. */
static int introduce(const struct supervisor *supervisor, struct sheaf_error *error)
{
    const int keeper = supervisor->keeper.channel;
    struct descriptors network;
    int result = control_await_ready(keeper, "run-keeper", NULL, error);
    if (!result)
        result = userns_map_ids(supervisor->keeper.pid, error);
    if (result < 0)
        return result;
    control_send_ready(keeper, NULL);
    result = control_await_ready(keeper, "run-keeper", &network, error);
    if (result < 0)
        return result;
    control_send_ready(supervisor->gateway.channel, &network);
    descriptors_close(&network);
    return control_await_ready(supervisor->gateway.channel, "the gateway", NULL, error);
}

static int run(const struct gateway_options *options)
{
    struct supervisor supervisor = {.keeper.channel = -1, .gateway.channel = -1};
    struct sheaf_error error;
    int status = fork_children(&supervisor, options, &error);
    if (!status)
        status = introduce(&supervisor, &error);
    if (!status)
        status = supervisor_follow(&supervisor, &error);
    const bool has_served = supervisor_dismiss(&supervisor);
    if (status < 0) {
        log_message("%s", error.text);
        return STATUS_FAILED;
    }
    if (status == 0 && !has_served) {
        log_message(
            "the command succeeded, but the gateway failed to deliver or record everything");
        return STATUS_FAILED;
    }
    return supervisor_imitate(status);
}

int run_command(int count, char **words)
{
    struct gateway_options options;
    int status = (int)gateway_options_parse(count, words, GATEWAY_FOR_COMMAND, &options);
    if (!options.mtu)
        options.mtu = INTERFACE_DEFAULT_MTU;
    if (status == STATUS_DONE && options.help)
        gateway_options_help(usage);
    else if (status == STATUS_DONE)
        status = run(&options);
    gateway_options_free(&options);
    return status;
}
