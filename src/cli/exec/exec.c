/* sheaf exec checks its options and the command, and becomes that command with LD_PRELOAD set. */
#include "base/util.h"
#include "cli/commands.h"
#include "preload/launch/connection_state.h"
#include "preload/launch/environment.h"
#include "preload/launch/library_path.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "process/process.h"

_Static_assert(LINKS_MAX <= SETTINGS_LINKS_MAX, "the library takes every link");

static const char usage[] =
    "Usage: sheaf exec [--link SPEC]... [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run an unmodified program with faster sockets, by means of LD_PRELOAD.\n"
    "Without --link, TCP between local programs that both run this way moves through\n"
    "shared memory, and everything else works as usual. With --link, sockets on the\n"
    "links' addresses use Sheaf's own stack. The exit status is that of COMMAND.\n";

static bool preload(const char *library, struct sheaf_error *error)
{
    char path[PATH_MAX];
    return library_find(library, PRELOAD_FOLDER_FROM_COMMAND, path, error) &&
           environment_set_preload(path, error);
}

/* A program that ignores the library still gets it in LD_PRELOAD, for the programs it starts. */
static enum status prepare_local(const char *file, struct sheaf_error *error)
{
    const bool is_set = file && program_is_foreign(file) ? environment_set_preload("", error)
                                                         : preload(LOCAL_FILE, error);
    return is_set && environment_clear_settings(error) ? STATUS_DONE : STATUS_FAILED;
}

static enum status prepare_links(const char *file, const struct link_specs *links,
                                 const char *stats_path, struct sheaf_error *error)
{
    const enum status status =
        environment_set_settings(links->items, links->count, stats_path, error);
    if (status != STATUS_DONE)
        return status;
    if (file && program_check(file, error) < 0)
        return STATUS_CANNOT_RUN;
    return preload(PRELOAD_FILE, error) ? STATUS_DONE : STATUS_FAILED;
}

/* Returns only after a failure, or after --help. */
static enum status run(int count, char **words, struct sheaf_error *error)
{
    struct link_specs links = {0};
    const char *stats_path = NULL;
    const struct command_option table[] = {
        LINK_OPTION(&links),
        {0, "stats", "FILE", "With --link, write the stack's counters to FILE as JSON at the end.",
         .text = &stats_path},
    };
    struct command_line line = {usage, link_help, table, ARRAY_LENGTH(table), .runs_command = true};
    if (!options_parse(&line, count, words, error))
        return STATUS_USAGE;
    if (line.help)
        return STATUS_DONE;
    if (stats_path && !links.count) {
        fail_with(error, "--stats needs --link, since without one there is no stack to count; "
                         "use 'sheaf stat' while the program runs");
        return STATUS_USAGE;
    }
    if (!line.operand_count) {
        fail_with(error, "no command given; put one after '--'");
        return STATUS_USAGE;
    }
#ifndef __GLIBC__
    fail_with(error, "sheaf exec needs glibc, and this sheaf was built for another C library, such "
                     "as musl; use 'sheaf run', or a system with glibc");
    return STATUS_FAILED;
#endif
    char room[PATH_MAX];
    const char *file = program_find(line.operands[0], room);
    const enum status status =
        links.count ? prepare_links(file, &links, stats_path, error) : prepare_local(file, error);
    if (status != STATUS_DONE)
        return status;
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
