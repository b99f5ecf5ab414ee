/* Computes the figures of one interval from the totals at its ends, and prints them. */
#ifndef CLI_STAT_REPORT_H
#define CLI_STAT_REPORT_H

#include "stat/client.h"

struct stat_drop {
    const char *reason;
    uint64_t count;
    uint64_t total; /* since the process began */
};

struct stat_report {
    double seconds;
    struct link_traffic received;
    struct link_traffic sent;
    uint64_t errors;
    uint64_t retransmits;
    double copies_per_byte; /* negative if no byte moved, like the next */
    double placed_share;
    uint64_t connection_count;
    uint64_t memory;

    bool shows_drops;
    size_t drop_count;
    struct stat_drop drops[STAT_COUNTERS_MAX];
    const struct stat_counter *counters; /* NULL unless asked for, like the next two */
    const struct stat_list *links;
    const struct stat_list *connections;
};

/* The report borrows the names in `after`, and shows no details yet. */
void stat_report_between(struct stat_report *report, const struct stat_totals *before,
                         const struct stat_totals *after);

/* `number` counts the reports before this one. */
void stat_print_text(const struct stat_report *report, uint64_t number);

/* One line. False without memory. */
bool stat_print_json(const struct stat_report *report);

#endif
