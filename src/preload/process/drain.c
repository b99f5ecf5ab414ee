#include "preload/process/drain.h"

#include <string.h>

#include "api/links.h"
#include "api/stack.h"
#include "base/util.h"
#include "preload/aio/request.h"
#include "preload/memory/heap.h"
#include "preload/shared/rendezvous.h"
#include "preload/thread/drive.h"

/* How long a busy stack runs between two scans of all its connections. */
#define RUN_TIME MILLISECOND
#define RUN_TIME_PER_CONNECTION (2 * MICROSECOND)
#define QUIET_TIME (50 * MICROSECOND)

struct backlog {
    uint64_t bytes;      /* not yet acknowledged */
    size_t unacked_fins; /* connections whose FIN is not acknowledged */
};

static bool is_abandoned;

void drain_abandon_program(void)
{
    is_abandoned = true;
    /* A process that comes now waits until the links are free. */
    rendezvous_set_handler(NULL);
    heap_avoid_libc();
    requests_abandon();
    sockets_abandon();
}

/*
 * A peer that is stuck in a write of its own would never read, so its data is discarded. Once it
 * has everything, its data is answered with a reset, as on Linux.
 */
static void end_connection(struct sheaf_socket *socket, struct backlog *backlog)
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
    backlog->bytes += info.bytes_queued;
    backlog->unacked_fins += strncmp(info.state, "SYN-", strlen("SYN-")) != 0;
    if (unread)
        sheaf_consume(socket, unread);
}

/* Ends every connection, in order or by a reset, and returns what is left to deliver. */
static struct backlog end_connections(bool resets)
{
    struct backlog backlog = {0};
    uint32_t cursor = 0;
    /* Sending could free a connection that is on the list. */
    stack_hold_output(process_stack);
    do {
        const struct sheaf_socket *sockets[256];
        const size_t count =
            stack_list_connections(process_stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        for (size_t i = 0; i < count; i++) {
            if (resets)
                sheaf_abort((struct sheaf_socket *)sockets[i]);
            else
                end_connection((struct sheaf_socket *)sockets[i], &backlog);
        }
    } while (cursor);
    stack_release_output(process_stack);
    return backlog;
}

static bool any_link_is_up(void)
{
    for (const struct sheaf_link *link = NULL; (link = stack_next_link(process_stack, link));) {
        if (sheaf_link_is_up(link))
            return true;
    }
    return false;
}

/* A connection outlives its link only if the peer may come back. Datagrams need a working link. */
bool drain_is_pending(uint64_t *bytes)
{
    const struct backlog backlog = end_connections(false);
    *bytes = backlog.bytes;
    return backlog.bytes || backlog.unacked_fins ||
           (sheaf_stack_lingering(process_stack) && any_link_is_up());
}

void drain_run(uint64_t deadline)
{
    if (sheaf_loop_run(process_loop, deadline) <= 0)
        return;
    const uint64_t extra = stack_connection_count(process_stack) * RUN_TIME_PER_CONNECTION;
    const uint64_t end = sheaf_now() + RUN_TIME + extra;
    while (sheaf_now() < end &&
           sheaf_loop_run(process_loop, MIN(end, sheaf_now() + QUIET_TIME + extra)) > 0)
        continue;
}

void drain_give_up(void)
{
    end_connections(true);
}
