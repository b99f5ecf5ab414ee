/*
 * Lists the TCP connections of programs under `sheaf exec` without --link, and says for each
 * whether it is accelerated. All of it comes from /proc, so the programs are not disturbed.
 */
#ifndef CLI_STAT_LOCAL_REPORT_H
#define CLI_STAT_LOCAL_REPORT_H

#include "cli/stat/local_programs.h"
#include "cli/stat/proc_lines.h"

/* One more than the library's states: its program does not use the library. */
#define LOCAL_REASON_COUNT (CONNECTION_STATE_COUNT + 1)

struct local_reason {
    const char *name;
    const char *meaning;
};

/* By enum connection_state. */
extern const struct local_reason local_reasons[LOCAL_REASON_COUNT];

struct local_connection {
    struct kernel_socket socket;
    const struct local_program *program; /* the first of those that hold it */
    int fd;
    unsigned reason; /* in local_reasons */
};

/* Zeroed, it is empty. */
struct local_report {
    struct local_programs programs;
    struct stat_list connections;      /* of struct local_connection, by program and descriptor */
    size_t counts[LOCAL_REASON_COUNT]; /* of the connections */
};

/* Finds the connections of the report's programs. False without memory. */
bool local_report_fill(struct local_report *report);
void local_report_release(struct local_report *report);

/* Unless it `lists_all`, text has only the first connections, and JSON none. */
void local_print_text(const struct local_report *report, bool lists_all, uint64_t number);
bool local_print_json(const struct local_report *report, bool lists_all);

#endif
