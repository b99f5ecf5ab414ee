/* sheaf stat parses its options, chooses a process, and prints a report for each interval. */
#include <limits.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/stat/report.h"

static const char usage[] =
    "Usage: sheaf stat [PID] [-i SECONDS] [-c COUNT] [-d] [-k] [-l] [-t] [-J]\n"
    "Show live statistics of a running Sheaf process of yours: one line for each\n"
    "interval, until the process exits. PID is needed only if there are several.\n";

struct stat_options {
    uint64_t pid; /* 0 if none was given */
    uint64_t interval;
    uint64_t count;
    bool drops;
    bool counters;
    bool links;
    bool connections;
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

static enum status choose_process(uint64_t *pid)
{
    pid_t pids[STAT_LISTED_MAX];
    char title[160];
    const size_t count = stat_find_all(pids);
    if (count == 1) {
        *pid = (uint64_t)pids[0];
        return STATUS_DONE;
    }
    if (count == 0) {
        log_message(
            "no Sheaf of yours is running; start one, or give its PID if it has another name");
        return STATUS_FAILED;
    }
    log_message("%zu Sheafs of yours are running; give the PID of one:", count);
    for (size_t i = 0; i < MIN(count, STAT_LISTED_MAX); i++)
        fprintf(stderr, "%8d  %s\n", pids[i], stat_process_title(pids[i], title, sizeof title));
    return STATUS_USAGE;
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

static void follow(struct watcher *watcher, const struct stat_options *options)
{
    struct stat_client *client = &watcher->client;
    if (!stat_client_open(client, (pid_t)options->pid) ||
        !stat_client_totals(client, &watcher->totals[0]))
        return;
    uint64_t due = sheaf_now();
    do {
        /* After a pause, the intervals that were missed become one long one. */
        const uint64_t now = sheaf_now();
        due = due + options->interval > now ? due + options->interval : now + options->interval;
    } while (stat_client_sleep(client, due) && report_interval(watcher, options) &&
             watcher->reports < options->count);
}

enum status stat_command(int count, char **words)
{
    struct stat_options options;
    struct sheaf_error error = {0};
    if (!parse(count, words, &options, &error) || options.help)
        return options_exit_status(&error);
    const enum status status = options.pid ? STATUS_DONE : choose_process(&options.pid);
    if (status != STATUS_DONE)
        return status;
    struct watcher watcher = {0};
    struct stat_client *client = &watcher.client;
    follow(&watcher, &options);
    stat_client_close(client);
    free(watcher.links.items);
    free(watcher.connections.items);
    if (client->ended && watcher.reports == 0)
        fail_with(&client->error, "process %d ended before the first interval did", client->pid);
    if (!error_is_set(&client->error))
        return STATUS_DONE;
    log_message("%s", client->error.text);
    return STATUS_FAILED;
}
