/* The sheaf command: picks a subcommand. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/compat/compat.h"
#include "cli/exec/exec.h"
#include "cli/gateway/gateway.h"
#include "cli/nc/nc.h"
#include "cli/options.h"
#include "cli/perf/perf.h"
#include "cli/run/run.h"
#include "cli/stat/stat.h"
#include "cli/switch/switch.h"

static const char usage[] =
    "Usage: sheaf COMMAND [OPTION]...\n"
    "A zero-copy TCP/IP stack in user space.\n"
    "\n"
    "  run         run a command in a network of its own, without root\n"
    "  gateway     be that network for the guests on some links\n"
    "  exec        run an unmodified program with its sockets on Sheaf\n"
    "  perf        measure throughput, with iperf3's protocol and flags\n"
    "  nc          carry stdin and stdout over one connection\n"
    "  stat        show the rates, copies, drops and connections of a running Sheaf\n"
    "  switch      bridge links, or route between them\n"
    "  --help      this text; 'sheaf COMMAND --help' lists a command's options\n"
    "  --version   the version\n";

/* A closed standard descriptor would be reused for a link, and then written to. */
static bool hold_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) != fd)
            return false;
    }
    return true;
}

static enum status dispatch(int count, char **words)
{
    if (count < 2) {
        log_message("no command given; see 'sheaf --help'");
        return STATUS_USAGE;
    }
    if (strcmp(words[1], "exec") == 0)
        return exec_command(count - 1, words + 1);
    if (strcmp(words[1], "gateway") == 0)
        return gateway_command(count - 1, words + 1);
    if (strcmp(words[1], "perf") == 0)
        return perf_command(count - 1, words + 1);
    if (strcmp(words[1], "nc") == 0)
        return nc_command(count - 1, words + 1);
    if (strcmp(words[1], "stat") == 0)
        return stat_command(count - 1, words + 1);
    if (strcmp(words[1], "switch") == 0)
        return switch_command(count - 1, words + 1);
    if (compat_has(words[1]))
        return compat_command(count - 1, words + 1);
    if (strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0)
        return arguments_help(usage);
    if (strcmp(words[1], "--version") == 0) {
        printf("sheaf %s\n", sheaf_version());
        return STATUS_DONE;
    }
    log_message("unknown command '%s'; see 'sheaf --help'", words[1]);
    return STATUS_USAGE;
}

static int finish(int status)
{
    if (status == STATUS_DONE && (fflush(stdout) != 0 || ferror(stdout))) {
        log_message("cannot write to standard output; check the disk, or what reads it");
        return STATUS_FAILED;
    }
    return status;
}

int main(int argc, char **argv)
{
    if (!hold_standard_descriptors()) {
        log_message("cannot open /dev/null: %s", strerror(errno));
        return STATUS_FAILED;
    }
    if (argc > 0 && compat_has(argv[0]))
        return finish((int)compat_command(argc, argv));
    /* Its status is another command's. */
    const bool is_run = argc > 1 && strcmp(argv[1], "run") == 0;
    return finish(is_run ? run_command(argc - 1, argv + 1) : (int)dispatch(argc, argv));
}
