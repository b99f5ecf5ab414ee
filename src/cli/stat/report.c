#include "cli/stat/report.h"

#define DROP_PREFIX "drop."

static uint64_t growth(const struct stat_totals *before, const struct stat_totals *after,
                       const char *name)
{
    for (size_t i = 0; i < STAT_COUNTERS_MAX; i++) {
        if (strcmp(after->counters[i].name, name) == 0)
            return after->counters[i].value - before->counters[i].value;
    }
    return 0;
}

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : -1;
}

void stat_report_between(struct stat_report *report, const struct stat_totals *before,
                         const struct stat_totals *after)
{
    const struct sheaf_stats *from = &before->stats;
    const struct sheaf_stats *to = &after->stats;
    *report = (struct stat_report){
        .seconds = (double)(after->time - before->time) / (double)SECOND,
        .received = {to->frames_received - from->frames_received,
                     growth(before, after, "frame_bytes_received")},
        .sent = {to->frames_sent - from->frames_sent, growth(before, after, "frame_bytes_sent")},
        .errors = to->frames_dropped - from->frames_dropped,
        .retransmits = growth(before, after, "tcp_retransmits"),
        .connection_count = after->connections,
        .memory = to->memory_used,
    };

    /* A switch has no payload of its own: what it copies is the frames that come in. */
    const uint64_t received = to->bytes_received - from->bytes_received;
    const uint64_t payload = received + to->bytes_sent - from->bytes_sent;
    const bool has_sockets = to->bytes_received > 0 || to->bytes_sent > 0;
    report->copies_per_byte = share(to->bytes_copied - from->bytes_copied,
                                    has_sockets ? payload : report->received.bytes);

    /* Bytes are placed before their read completes, possibly in the interval before. */
    report->placed_share = share(MIN(to->bytes_placed - from->bytes_placed, received), received);

    const size_t prefix = strlen(DROP_PREFIX);
    for (size_t i = 0; i < STAT_COUNTERS_MAX; i++) {
        const struct stat_counter *counter = &after->counters[i];
        if (counter->value > 0 && strncmp(counter->name, DROP_PREFIX, prefix) == 0)
            report->drops[report->drop_count++] = (struct stat_drop){
                counter->name + prefix, counter->value - before->counters[i].value, counter->value};
    }
}
