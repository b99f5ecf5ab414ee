#include "daemon/drain.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#include "api/links.h"

#define SLICE_MIN MILLISECOND
#define SLICE_MAX (100 * MILLISECOND)

/* A kernel worker may close a socket a moment after its program has exited, as for io_uring. */
#define LATE_CLOSE_TIME (50 * MILLISECOND)

/* A guest that reads slowly cannot delay the exit for longer. */
#define TO_GUESTS_TIME_MAX (3 * SECOND)

/* For a link that takes no reset. Its guest is paused, and will find the link down. */
#define RESET_TIMEOUT (250 * MILLISECOND)

/* A longer wait for peers is explained to the user. */
#define SILENT_WAIT SECOND

/* The times are sums of slices, so that time in which this process was stopped does not count. */
struct progress {
    uint64_t value; /* any number that changes with progress */
    uint64_t idle_time;
    uint64_t total_time;
};

static bool has_stalled(const struct progress *progress, uint64_t value, uint64_t timeout)
{
    return value == progress->value && progress->idle_time >= timeout;
}

/* Returns false if the process has failed. */
static bool run_slice(struct gateway_process *process, struct progress *progress, uint64_t value)
{
    if (value != progress->value)
        progress->idle_time = 0;
    const uint64_t slice = MIN(SLICE_MIN + progress->total_time / 8, SLICE_MAX);
    const uint64_t deadline = sheaf_now() + slice;
    progress->value = value;
    progress->idle_time += slice;
    progress->total_time += slice;
    while (sheaf_now() < deadline) {
        if (!gateway_process_run(process, deadline))
            return false;
    }
    return true;
}

/* ---- From a namespace ---- */

/* A program that outlives the others may keep sending, so one queue's worth is enough. */
static bool take_last_frames(struct gateway_process *process, int tap)
{
    const struct sheaf_link *link = gateway_guest_link(process->gateway, 0);
    const struct link_status status = stack_link_status(link);
    const uint64_t limit = status.received.frames + status.inbound_frames;
    struct pollfd device = {.fd = tap, .events = POLLIN};
    bool goes_on = gateway_process_run(process, 0);
    while (goes_on && sheaf_link_is_up(link) && stack_link_status(link).received.frames <= limit &&
           poll(&device, 1, 0) > 0 && device.revents == POLLIN)
        goes_on = gateway_process_run(process, sheaf_now() + SLICE_MIN);
    return goes_on;
}

#define CLOSING_STATES (1U << TCP_FIN_WAIT1 | 1U << TCP_CLOSING | 1U << TCP_LAST_ACK)
#define OPEN_STATES (1U << TCP_ESTABLISHED | 1U << TCP_CLOSE_WAIT)

struct tcp_socket {
    uint16_t local_port;
    uint16_t remote_port;
    uint32_t is_closing; /* its program has ended the stream, and its FIN is not acknowledged */
    uint32_t unacknowledged;
};

/* What the guest's kernel says of the connections whose streams have not ended at the gateway. */
struct socket_dump {
    FILE *const *listings;
    bool is_read;
    struct tcp_socket *sockets; /* those that can still send, sorted */
    size_t count;
    size_t capacity;
    uint64_t closing_bytes;
    bool has_open_sockets;
};

static int compare_sockets(const void *one, const void *other)
{
    return memcmp(one, other, offsetof(struct tcp_socket, unacknowledged));
}

/* A line is like "0: 6402000A:9C40 016433C6:0050 04 00010001:00000000 ...", or the heading. */
static void add_socket(struct socket_dump *dump, char *line)
{
    char *at = strchr(line, ':');
    if (!at || !(at = strchr(at + 1, ':')))
        return;
    struct tcp_socket socket = {.local_port = (uint16_t)strtoul(at + 1, &at, 16)};
    if (!(at = strchr(at, ':')))
        return;
    socket.remote_port = (uint16_t)strtoul(at + 1, &at, 16);
    const unsigned state = 1U << strtoul(at, &at, 16) % 32;
    socket.is_closing = (state & CLOSING_STATES) != 0;
    socket.unacknowledged = (uint32_t)strtoul(at, NULL, 16);
    if (dump->count == dump->capacity) {
        struct tcp_socket *grown = reallocarray(dump->sockets, 2 * dump->count + 1, sizeof *grown);
        if (!grown)
            return;
        dump->sockets = grown;
        dump->capacity = 2 * dump->count + 1;
    }
    if (state & (CLOSING_STATES | OPEN_STATES))
        dump->sockets[dump->count++] = socket;
}

static const struct tcp_socket *find_socket(struct socket_dump *dump, struct tcp_socket key)
{
    /* Reading takes milliseconds, so an exit without open connections is spared it. */
    for (size_t i = 0; !dump->is_read && i < FAMILY_COUNT && dump->listings[i]; i++) {
        rewind(dump->listings[i]);
        for (char line[256]; fgets(line, sizeof line, dump->listings[i]);)
            add_socket(dump, line);
        if (dump->count)
            qsort(dump->sockets, dump->count, sizeof key, compare_sockets);
    }
    dump->is_read = true;
    return dump->count ? bsearch(&key, dump->sockets, dump->count, sizeof key, compare_sockets)
                       : NULL;
}

static bool is_closing(void *context, uint16_t guest_port, uint16_t peer_port)
{
    struct socket_dump *dump = context;
    struct tcp_socket key = {.local_port = guest_port, .remote_port = peer_port};
    dump->has_open_sockets |= find_socket(dump, key) != NULL;
    key.is_closing = true;
    const struct tcp_socket *socket = find_socket(dump, key);
    dump->closing_bytes += socket ? socket->unacknowledged : 0;
    return socket != NULL;
}

void drain_namespace(struct gateway_process *process, const struct namespace_drain *guest)
{
    struct progress progress = {0};
    while (take_last_frames(process, guest->tap)) {
        struct socket_dump dump = {.listings = guest->listings};
        gateway_drain_closing(process->gateway, is_closing, &dump);
        free(dump.sockets);
        const uint64_t left = dump.closing_bytes;
        const bool may_close_late = guest->has_no_processes && dump.has_open_sockets &&
                                    progress.total_time < LATE_CLOSE_TIME;
        if (!left && !may_close_late)
            return;
        if (left && has_stalled(&progress, left, guest->timeout)) {
            process->has_lost_bytes = true;
            log_message("the guest's kernel did not send the last %" PRIu64
                        " bytes of its closed sockets; their connections were reset",
                        left);
            return;
        }
        run_slice(process, &progress, left);
    }
}

/* ---- To the guests ---- */

/* Runs one slice if the time and the progress so far allow. Returns whether it did. */
static bool wait_longer(struct gateway_process *process, struct progress *progress, uint64_t value,
                        uint64_t timeout)
{
    return progress->total_time < TO_GUESTS_TIME_MAX && !has_stalled(progress, value, timeout) &&
           run_slice(process, progress, value);
}

/* Returns how many of the bytes received by now the guests have not taken in the time allowed. */
static uint64_t offer_received(struct gateway_process *process)
{
    struct progress progress = {0};
    uint64_t left = gateway_mark_received(process->gateway, false);
    while (left && wait_longer(process, &progress, left, DRAIN_TIMEOUT))
        left = gateway_marked_bytes_left(process->gateway);
    return left;
}

void drain_to_guests(struct gateway_process *process, bool awaits_ended)
{
    struct gateway *gateway = process->gateway;
    uint64_t left = offer_received(process);
    awaits_ended &= !error_is_set(&process->failure);
    /* A reset tells the sender of an unfinished stream of the loss. Others cannot learn of it. */
    for (bool is_first = true; left && awaits_ended && gateway_mark_received(gateway, true);
         is_first = false) {
        if (is_first)
            log_message(
                "waiting for a guest to take its last bytes; another SIGINT or SIGTERM gives up");
        struct progress progress = {0};
        process->must_stop = false;
        while (awaits_ended && gateway_marked_bytes_left(gateway))
            awaits_ended = run_slice(process, &progress, 0) && !process->must_stop;
        left = awaits_ended ? offer_received(process) : gateway_mark_received(gateway, false);
    }
    process->has_lost_bytes |= left > 0;
    if (left)
        log_message("a guest did not take the last %" PRIu64
                    " bytes that had come for it; its connections were reset",
                    left);
    /* A reset that the link had no room for would leave a guest's reader waiting for good. */
    struct progress progress = {0};
    for (uint64_t sent; (sent = gateway_reset_connections(gateway)) &&
                        wait_longer(process, &progress, sent, RESET_TIMEOUT);)
        continue;
}

/* ---- To the peers ---- */

static bool must_deliver_itself(const struct gateway_process *process)
{
    const enum gateway_lingering lingering = gateway_lingering(process->gateway);
    return process->ends_pid_namespace
               ? lingering != GATEWAY_LINGERING_NONE
               : process->is_inside_run && lingering == GATEWAY_LINGERING_IN_PROCESS;
}

void drain_lingering(struct gateway_process *process)
{
    if (!process->gateway)
        return;
    gateway_stop(process->gateway);
    uint64_t explain_at = sheaf_now() + SILENT_WAIT;
    process->must_stop = false;
    for (int work = 0;
         !process->must_stop && must_deliver_itself(process) && (work >= 0 || work == -EINTR);) {
        if (sheaf_now() >= explain_at) {
            log_message("waiting for a peer to take its last bytes, since no process can stay "
                        "behind here; SIGINT or SIGTERM gives up");
            explain_at = NEVER;
        }
        work = sheaf_loop_run(process->loop, explain_at);
    }
}
