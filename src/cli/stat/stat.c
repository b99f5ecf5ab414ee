/* sheaf stat parses its options, chooses a process, and prints a report for each interval. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/stat/local_report.h"
#include "cli/stat/report.h"
#include "stat/proc_path.h"

static const char usage[] =
    "Usage: sheaf stat [PID] [-i SECONDS] [-c COUNT] [-d] [-k] [-l] [-t] [-L] [-J]\n"
    "Show live statistics of a running Sheaf process of yours: one line for each\n"
    "interval, until the process exits. PID is needed only if there are several.\n"
    "For programs under 'sheaf exec' without a link, show which TCP connections are\n"
    "accelerated, and why the others are not: those of PID and its descendants, or\n"
    "of all such programs.\n";

struct stat_options {
    uint64_t pid; /* 0 if none was given */
    uint64_t interval;
    uint64_t count;
    bool drops;
    bool counters;
    bool links;
    bool connections;
    bool local;
    bool json;
    bool help;
};

struct watcher {
    struct stat_client client;
    struct stat_totals totals[2]; /* alternately, those at the start and the end of an interval */
    struct stat_list links;
    struct stat_list connections;
    uint64_t reports;
};

static bool parse(int count, char **words, struct stat_options *options, struct sheaf_error *error)
{
    static const struct number_rule pid = {"the PID", NUMBER_WHOLE, 1, INT_MAX,
                                           "the number of a process"};
    *options = (struct stat_options){.interval = SECOND, .count = UINT64_MAX};
    const struct command_option table[] = {
        {'i', "interval", "SECONDS", "Report this often. The default is 1.",
         .number = &options->interval,
         .rule = {NULL, NUMBER_SECONDS, 10 * MILLISECOND, 86400 * SECOND, "0.01 to 86400 seconds"}},
        {'c', "count", "COUNT", "Exit after this many reports.", .number = &options->count,
         .rule = {NULL, NUMBER_WHOLE, 1, INT_MAX, "a number of intervals, from 1"}},
        {'d', "drops", NULL, "Also show dropped packets by reason.", .given = &options->drops},
        {'k', "counters", NULL, "Also show the total of every counter that is not 0.",
         .given = &options->counters},
        {'l', "links", NULL, "Also list the links, with their use of rings and grants.",
         .given = &options->links},
        {'t', "connections", NULL,
         "Also list TCP connections, with their windows and round-trip times.",
         .given = &options->connections},
        {'L', "local", NULL, "Show programs under 'sheaf exec', even if a stack is running.",
         .given = &options->local},
        {'J', "json", NULL, "Write each report as one line of JSON.", .given = &options->json},
    };
    struct command_line line = {usage, .options = table, .option_count = ARRAY_LENGTH(table)};
    if (!options_parse(&line, count, words, error))
        return false;
    options->help = line.help;
    if (line.help)
        return true;
    if (line.operand_count > 1)
        return fail_with(error, "give one PID at most; an interval is written -i SECONDS");
    return !line.operand_count || number_read(line.operands[0], &pid, &options->pid, error);
}

/* Leaves `pid` at 0 if no process has a stack. */
static enum status choose_stack(uint64_t *pid)
{
    pid_t pids[STAT_LISTED_MAX];
    char title[160];
    const size_t count = stat_find_all(pids);
    if (count == 0)
        return STATUS_DONE;
    if (count == 1) {
        *pid = (uint64_t)pids[0];
    } else {
        log_message("%zu Sheafs of yours are running; give the PID of one:", count);
        for (size_t i = 0; i < MIN(count, STAT_LISTED_MAX); i++)
            fprintf(stderr, "%8d  %s\n", pids[i], stat_process_title(pids[i], title, sizeof title));
    }
    struct local_programs programs = {0};
    if (local_programs_find(&programs, 0) && programs.list.count > 0)
        log_message("programs run under 'sheaf exec' too; --local shows their connections");
    free(programs.list.items);
    return *pid ? STATUS_DONE : STATUS_USAGE;
}

/* After a pause, the intervals that were missed become one long one. */
static uint64_t next_report(uint64_t due, const struct stat_options *options)
{
    const uint64_t now = sheaf_now();
    return due + options->interval > now ? due + options->interval : now + options->interval;
}

static bool report_interval(struct watcher *watcher, const struct stat_options *options)
{
    struct stat_client *client = &watcher->client;
    const struct stat_totals *before = &watcher->totals[watcher->reports % 2];
    struct stat_totals *after = &watcher->totals[(watcher->reports + 1) % 2];
    if (!stat_client_totals(client, after) ||
        (options->links && !stat_client_links(client, &watcher->links)) ||
        (options->connections && !stat_client_connections(client, &watcher->connections)))
        return false;

    struct stat_report report;
    stat_report_between(&report, before, after);
    report.shows_drops = options->drops;
    report.counters = options->counters ? after->counters : NULL;
    report.links = options->links ? &watcher->links : NULL;
    report.connections = options->connections ? &watcher->connections : NULL;
    if (!options->json)
        stat_print_text(&report, watcher->reports);
    else if (!stat_print_json(&report))
        return fail_with(&client->error, "no memory for the report");
    watcher->reports++;
    return fflush(stdout) == 0 && !ferror(stdout);
}

static void follow_stack(struct watcher *watcher, const struct stat_options *options)
{
    struct stat_client *client = &watcher->client;
    if (!stat_client_totals(client, &watcher->totals[0]))
        return;
    uint64_t due = sheaf_now();
    do
        due = next_report(due, options);
    while (stat_client_sleep(client, due) && report_interval(watcher, options) &&
           watcher->reports < options->count);
}

/* Returns false if the process has no stack that we may read. `error` then says so. */
static bool watch_stack(const struct stat_options *options, struct sheaf_error *error)
{
    struct watcher watcher = {0};
    struct stat_client *client = &watcher.client;
    if (stat_client_open(client, (pid_t)options->pid))
        follow_stack(&watcher, options);
    stat_client_close(client);
    free(watcher.links.items);
    free(watcher.connections.items);
    if (client->ended && watcher.reports == 0)
        fail_with(&client->error, "process %d ended before the first interval did", client->pid);
    *error = client->error;
    return client->fd != -ENOENT && client->fd != -EACCES;
}

static bool report_programs(struct local_report *report, const struct stat_options *options,
                            uint64_t number)
{
    if (!local_report_fill(report))
        return false;
    if (options->json)
        return local_print_json(report, options->connections);
    local_print_text(report, options->connections, number);
    return true;
}

/* There are no rates to compute, so the first report comes at once. False without memory. */
static bool follow_programs(struct local_report *report, const struct stat_options *options)
{
    const pid_t root = (pid_t)options->pid;
    const int root_fd = root ? (int)syscall(SYS_pidfd_open, root, 0U) : -1;
    uint64_t due = sheaf_now();
    bool fits = true;
    for (uint64_t number = 0; fits && (root_fd >= 0 || report->programs.list.count > 0);) {
        fits = report_programs(report, options, number++);
        due = next_report(due, options);
        if (!fits || fflush(stdout) != 0 || number == options->count ||
            stat_is_readable_by(root_fd, due))
            break;
        fits = local_programs_find(&report->programs, root);
    }
    if (root_fd >= 0)
        close(root_fd);
    return fits;
}

/* `error` may already say that the process has no stack, or is another user's. */
static void explain_absence(const struct local_programs *programs, pid_t pid,
                            struct sheaf_error *error)
{
    struct stat owner;
    if (!pid)
        fail_with(error, "no Sheaf of yours is running; start one%s",
                  programs->hidden ? ", or be root to see what others run under 'sheaf exec'" : "");
    else if (programs->hidden && stat(proc_path(pid, "").text, &owner) == 0 &&
             (owner.st_uid == geteuid() || !error_is_set(error)))
        error_set(error, -EACCES,
                  "you may not inspect process %d or its children; run 'sheaf stat' as root", pid);
    else
        fail_with(error,
                  "process %d does not run under 'sheaf exec'; leave out the PID to see those "
                  "that do",
                  pid);
}

static enum status watch_programs(const struct stat_options *options, struct sheaf_error *error)
{
    const pid_t pid = (pid_t)options->pid;
    struct local_report report = {0};
    enum status status = STATUS_FAILED;
    bool fits = local_programs_find(&report.programs, pid);
    if (fits && report.programs.list.count == 0) {
        explain_absence(&report.programs, pid, error);
    } else if (fits && (options->drops || options->counters || options->links)) {
        status = STATUS_USAGE;
        error_set(error, -EINVAL,
                  "without --link, a program has no drops, counters or links; "
                  "leave out -d, -k and -l");
    } else if (fits) {
        if (pid && report.programs.hidden)
            log_message("you may not inspect %zu of these processes; run 'sheaf stat' as root to "
                        "see their connections too",
                        report.programs.hidden);
        fits = follow_programs(&report, options);
        status = fits ? STATUS_DONE : STATUS_FAILED;
    }
    if (!fits)
        error_set(error, -ENOMEM, "no memory for the report");
    local_report_release(&report);
    return status;
}

enum status stat_command(int count, char **words)
{
    struct stat_options options;
    struct sheaf_error error = {0};
    if (!parse(count, words, &options, &error) || options.help)
        return options_exit_status(&error);
    enum status status = options.pid || options.local ? STATUS_DONE : choose_stack(&options.pid);
    if (status != STATUS_DONE)
        return status;
    if (options.pid && !options.local && watch_stack(&options, &error))
        status = error_is_set(&error) ? STATUS_FAILED : STATUS_DONE;
    else
        status = watch_programs(&options, &error);
    if (status != STATUS_DONE)
        log_message("%s", error.text);
    return status;
}
