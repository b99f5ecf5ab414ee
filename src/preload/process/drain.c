/* Delivering what a program wrote before its end. */
#include "preload/process/drain.h"

#include "api/links.h"
#include "api/sockets.h"
#include "api/stack.h"
#include "preload/ending.h"
#include "preload/fd/file.h"
#include "preload/frame/stack.h"
#include "preload/memory/heap.h"
#include "preload/sockets/links.h"

/* How long a busy stack runs between two looks at all of its connections. */
#define RUN_TIME MILLISECOND
#define RUN_TIME_PER_CONNECTION (2 * MICROSECOND)
#define QUIET_TIME (50 * MICROSECOND)

struct census {
    uint64_t bytes; /* not yet acknowledged */
    size_t unended; /* connections whose FIN is not */
};

static bool is_abandoned;

void drain_abandon_program(void)
{
    is_abandoned = true;
    heap_avoid();
    requests_abandon();
    sockets_abandon();
    files_stop_sharing();
}

static void for_each_connection(void (*visit)(struct sheaf_socket *socket, struct census *census),
                                struct census *census)
{
    struct sheaf_stack *stack = links_stack();
    uint32_t cursor = 0;
    /* Sending could free a connection that is on the list. */
    stack_hold_output(stack);
    do {
        const struct sheaf_socket *sockets[256];
        const size_t count = stack_list_connections(stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        for (size_t i = 0; i < count; i++)
            visit((struct sheaf_socket *)sockets[i], census);
    } while (cursor);
    stack_release_output(stack);
}

/*
 * A peer that is stuck in a write of its own would never read, so its data is discarded. Once it
 * has everything, its data is answered with a reset, as on Linux.
 */
static void end_connection(struct sheaf_socket *socket, struct census *census)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_shutdown(socket);
    sheaf_tcp_info(socket, &info);
    const size_t unread = stack_status(socket).readable;
    if (strcmp(info.state, "FIN-WAIT-2") == 0) {
        if (unread && is_abandoned)
            sheaf_close(socket);
        return;
    }
    census->bytes += info.bytes_queued;
    census->unended += strncmp(info.state, "SYN-", strlen("SYN-")) != 0;
    if (unread)
        sheaf_consume(socket, unread);
}

static bool any_link_is_up(const struct sheaf_stack *stack)
{
    for (const struct sheaf_link *link = NULL; (link = stack_next_link(stack, link));) {
        if (sheaf_link_is_up(link))
            return true;
    }
    return false;
}

/* A connection outlives its link's outage only if the peer may come back. Datagrams do not wait. */
bool drain_is_pending(uint64_t *bytes)
{
    struct census census = {0};
    for_each_connection(end_connection, &census);
    *bytes = census.bytes;
    return census.bytes || census.unended ||
           (sheaf_stack_lingering(links_stack()) && any_link_is_up(links_stack()));
}

void drain_run(uint64_t deadline)
{
    if (sheaf_loop_run(process_loop, deadline) <= 0)
        return;
    const uint64_t extra = stack_connection_count(links_stack()) * RUN_TIME_PER_CONNECTION;
    const uint64_t end = sheaf_now() + RUN_TIME + extra;
    while (sheaf_now() < end &&
           sheaf_loop_run(process_loop, MIN(end, sheaf_now() + QUIET_TIME + extra)) > 0)
        continue;
}

static void reset_connection(struct sheaf_socket *socket, struct census *census)
{
    (void)census;
    sheaf_abort(socket);
}

void drain_give_up(void)
{
    for_each_connection(reset_connection, NULL);
}
