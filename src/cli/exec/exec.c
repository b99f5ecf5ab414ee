/* sheaf exec checks its options and the command, and becomes that command with LD_PRELOAD set. */
#include "base/util.h"
#include "cli/commands.h"
#include "preload/launch/environment.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "process/process.h"

_Static_assert(LINKS_MAX <= SETTINGS_LINKS_MAX, "the library takes every link");

static const char usage[] =
    "Usage: sheaf exec --link SPEC... [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run an unmodified program with its sockets and POSIX AIO on Sheaf, by means of\n"
    "LD_PRELOAD. Addresses that the links do not route stay with the kernel.\n"
    "The exit status is that of COMMAND.\n";

/* Returns only after a failure, or after --help. */
static enum status run(int count, char **words, struct sheaf_error *error)
{
    struct link_specs links = {0};
    const char *stats_path = NULL;
    const struct command_option table[] = {
        LINK_OPTION(&links),
        {0, "stats", "FILE", "Write the stack's counters to FILE as JSON when the program ends.",
         .text = &stats_path},
    };
    struct command_line line = {usage, link_help, table, ARRAY_LENGTH(table), .runs_command = true};
    if (!options_parse(&line, count, words, error))
        return STATUS_USAGE;
    if (line.help)
        return STATUS_DONE;
    if (!link_specs_require(&links, error))
        return STATUS_USAGE;
    if (!line.operand_count) {
        fail_with(error, "no command given; put one after '--'");
        return STATUS_USAGE;
    }
#ifndef __GLIBC__
    fail_with(error, "sheaf exec needs glibc, and this sheaf was built for another C library, such "
                     "as musl; use 'sheaf run', or a system with glibc");
    return STATUS_FAILED;
#endif
    const enum status status =
        environment_set_settings(links.items, links.count, stats_path, error);
    if (status != STATUS_DONE)
        return status;
    char room[PATH_MAX];
    const char *file = program_find(line.operands[0], room);
    if (file && program_check(file, error) < 0)
        return STATUS_CANNOT_RUN;
    if (!environment_set_preload(PRELOAD_FOLDER_FROM_COMMAND, error))
        return STATUS_FAILED;
    exec_or_exit(line.operands);
}

enum status exec_command(int count, char **words)
{
    struct sheaf_error error = {0};
    const enum status status = run(count, words, &error);
    if (status != STATUS_DONE)
        log_message("%s", error.text);
    return status;
}
