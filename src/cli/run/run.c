/* `sheaf run` runs a command in a network namespace of its own, behind the gateway. */
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/gateway/options.h"
#include "sandbox/supervisor.h"

#define STATUS_SIGNALLED 128

static const char usage[] =
    "Usage: sheaf run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run COMMAND in a network sandbox, without root. It gets a network namespace of\n"
    "its own, and its traffic leaves through the host's sockets. Sheaf exits with\n"
    "COMMAND's status.\n";

static int run_gateway(int channel, const void *options)
{
    return (int)daemon_main_supervised(options, channel);
}

/* Returns the exit code of a wait status, or dies by its signal. */
static int pass_on(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    const int number = WTERMSIG(status);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    prctl(PR_SET_DUMPABLE, 0UL); /* the command's core dump is the one to keep */
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    return STATUS_SIGNALLED + number; /* the first process of a pid namespace gets here */
}

static int run(struct daemon_options *daemon, char **command)
{
    struct gateway_settings *gateway = &daemon->gateway;
    if (!gateway->mtu)
        gateway->mtu = INTERFACE_DEFAULT_MTU;
    daemon->target.device =
        (struct interface_config){.name = INTERFACE_NAME,
                                  .mtu = gateway->mtu,
                                  .gateway_mac = network_gateway_mac(&gateway->network),
                                  .setup = SETUP_ALL,
                                  .persists = true};
    const struct sandbox_options sandbox = {.command = command,
                                            .network = &gateway->network,
                                            .device = &daemon->target.device,
                                            .read_only_files = daemon->files,
                                            .read_only_count = daemon->file_count};
    struct sheaf_error error;
    const int status = supervisor_run(&sandbox, run_gateway, daemon, &error);
    if (status >= 0)
        return pass_on(status);
    log_message("%s", error.text);
    return STATUS_FAILED;
}

int run_command(int count, char **words)
{
    return gateway_options_run(count, words, usage, run);
}
