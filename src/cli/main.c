/* The sheaf command picks a subcommand by its first argument, or a drop-in by its own name. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"

static const char usage[] =
    "Usage: sheaf COMMAND [OPTION]...\n"
    "Sheaf is a zero-copy TCP/IP stack in user space.\n"
    "\n"
    "  run         Run a command in its own network namespace, without root.\n"
    "  gateway     Give virtual machines and other guests a network, with NAT.\n"
    "  exec        Speed up local TCP for an unmodified program (LD_PRELOAD).\n"
    "  perf        Measure throughput, with iperf3's protocol and options.\n"
    "  nc          Copy stdin and stdout over one connection, as netcat does.\n"
    "  stat        Show the traffic, drops and connections of a running Sheaf.\n"
    "  switch      Bridge links, or route between them.\n"
    "  --help      Show this help. 'sheaf COMMAND --help' lists a command's options.\n"
    "  --version   Show the version.\n";

static const struct {
    const char *name;
    enum status (*run)(int count, char **words);
} commands[] = {
    {"exec", exec_command}, {"gateway", gateway_command}, {"nc", nc_command},
    {"perf", perf_command}, {"stat", stat_command},       {"switch", switch_command},
};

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
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(words[1], commands[i].name) == 0)
            return commands[i].run(count - 1, words + 1);
    }
    if (compat_has(words[1]))
        return compat_command(count - 1, words + 1);
    if (strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0) {
        printf("%s%s", usage, link_help);
        return STATUS_DONE;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("sheaf %s\n", sheaf_version());
        return STATUS_DONE;
    }
    log_message("unknown command '%s'; see 'sheaf --help'", words[1]);
    return STATUS_USAGE;
}

int main(int argc, char **argv)
{
    if (!hold_standard_descriptors()) {
        log_message("cannot open /dev/null: %s", strerror(errno));
        return STATUS_FAILED;
    }
    int status;
    if (argc > 0 && compat_has(argv[0]))
        status = (int)compat_command(argc, argv);
    else if (argc > 1 && strcmp(argv[1], "run") == 0) /* its status is another command's */
        status = run_command(argc - 1, argv + 1);
    else
        status = (int)dispatch(argc, argv);
    if (status == STATUS_DONE && (fflush(stdout) != 0 || ferror(stdout))) {
        log_message("cannot write to standard output; check the disk, or what reads it");
        return STATUS_FAILED;
    }
    return status;
}
