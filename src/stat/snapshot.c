#include "stat/snapshot.h"

#include "api/links.h"
#include "api/stack.h"

_Static_assert(sizeof(struct counters) / sizeof(uint64_t) <= STAT_COUNTERS_MAX,
               "every counter is passed on");

static struct sheaf_stats stats_of(const struct sheaf_stack *stack)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(stack, &stats);
    return stats;
}

void stat_add_counts(struct stat_totals *totals, const struct sheaf_stack *stack)
{
    const struct sheaf_stats stats = stats_of(stack);
    totals->stats.bytes_sent += stats.bytes_sent;
    totals->stats.bytes_received += stats.bytes_received;
    totals->stats.bytes_copied += stats.bytes_copied;
    totals->stats.bytes_placed += stats.bytes_placed;
    totals->stats.frames_sent += stats.frames_sent;
    totals->stats.frames_received += stats.frames_received;
    totals->stats.frames_dropped += stats.frames_dropped;

    uint64_t value = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = sheaf_stack_counter(stack, i, &value)); i++) {
        struct stat_counter *counter = &totals->counters[i];
        if (!counter->name[0])
            memcpy(counter->name, name, strnlen(name, sizeof counter->name - 1));
        counter->value += value;
    }
}

static size_t answer_totals(const struct stat_sources *sources, struct stat_totals *totals)
{
    *totals = sources->removed;
    totals->time = sheaf_now();
    LIST_EACH (node, &sources->present) {
        const struct sheaf_stack *stack = CONTAINER_OF(node, struct stat_source, node)->stack;
        stat_add_counts(totals, stack);
        totals->stats.memory_used += stats_of(stack).memory_used;
        totals->connections += stack_connection_count(stack);
    }
    return sizeof *totals;
}

static struct stat_link describe_link(const struct sheaf_link *attached, uint32_t stack)
{
    const struct link_status link = stack_link_status(attached);
    struct stat_link record = {.stack = stack,
                               .index = sheaf_link_index(attached),
                               .mtu = link.mtu,
                               .up = link.up,
                               .received = link.received,
                               .sent = link.sent,
                               .queued = link.queued_frames,
                               .usage = stack_link_usage(attached)};
    memcpy(record.name, link.name, sizeof record.name);
    return record;
}

/* Like the next, this returns the bytes that it filled, and leaves `place` 0 after the last. */
static size_t list_links(const struct stat_source *source, uint32_t *position,
                         struct stat_link *records)
{
    const struct sheaf_link *link = stack_next_link(source->stack, NULL);
    for (uint32_t skipped = 0; link && skipped < *position; skipped++)
        link = stack_next_link(source->stack, link);
    uint32_t count = 0;
    for (; link && count < STAT_LINKS_AT_ONCE; link = stack_next_link(source->stack, link))
        records[count++] = describe_link(link, source->number);
    *position = link ? *position + count : 0;
    return count * sizeof *records;
}

static struct stat_connection describe_connection(const struct sheaf_socket *socket, uint32_t stack)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(socket, &info);
    struct stat_connection record = {.stack = stack,
                                     .send_window = (uint32_t)info.send_window,
                                     .receive_window = (uint32_t)info.receive_window,
                                     .congestion_window = (uint32_t)info.congestion_window,
                                     .round_trip = info.rtt,
                                     .bytes_acknowledged = info.bytes_acked,
                                     .bytes_received = info.bytes_received,
                                     .retransmits = info.retransmits};
    memcpy(record.state, info.state, strnlen(info.state, sizeof record.state - 1));
    sheaf_socket_endpoints(socket, &record.local, &record.remote);
    return record;
}

static size_t list_connections(const struct stat_source *source, uint32_t *position,
                               struct stat_connection *records)
{
    const struct sheaf_socket *sockets[STAT_CONNECTIONS_AT_ONCE];
    const size_t count =
        stack_list_connections(source->stack, position, sockets, ARRAY_LENGTH(sockets));
    for (size_t i = 0; i < count; i++)
        records[i] = describe_connection(sockets[i], source->number);
    return count * sizeof *records;
}

static size_t answer_list(const struct stat_sources *sources, const struct stat_request *request,
                          struct stat_answer *answer)
{
    LIST_EACH (node, &sources->present) {
        const struct stat_source *source = CONTAINER_OF(node, struct stat_source, node);
        if (source->number < request->from.stack)
            continue;
        uint32_t position = source->number == request->from.stack ? request->from.position : 0;
        const size_t size = request->subject == STAT_LINKS
                                ? list_links(source, &position, answer->links)
                                : list_connections(source, &position, answer->connections);
        answer->next =
            (struct stat_cursor){position ? source->number : source->number + 1, position};
        return size;
    }
    return 0;
}

size_t stat_answer(const struct stat_sources *sources, const struct stat_request *request,
                   struct stat_answer *answer)
{
    answer->next = (struct stat_cursor){0};
    switch (request->subject) {
    case STAT_TOTALS:
        return STAT_ANSWER_HEAD + answer_totals(sources, &answer->totals);
    case STAT_LINKS:
    case STAT_CONNECTIONS:
        return STAT_ANSWER_HEAD + answer_list(sources, request, answer);
    default:
        return 0;
    }
}
