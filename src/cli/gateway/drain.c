/* Runs a gateway that is to end, for as long as that brings bytes nearer to their readers. */
#include "cli/gateway/drain.h"

#include <inttypes.h>
#include <poll.h>

#include "api/links.h"
#include "netns/tcp_sockets.h"

#define SLICE_MIN MILLISECOND
#define SLICE_MAX (100 * MILLISECOND)

/* A worker of the kernel's may close a socket a moment after its program's end, as for io_uring. */
#define CLOSE_TIME (50 * MILLISECOND)

/* A guest that reads slowly cannot put off the end for longer. */
#define TO_GUESTS_TIME_MAX (3 * SECOND)

/* For a link that takes no reset. Its guest is paused, and will find the link down. */
#define RESET_PATIENCE (250 * MILLISECOND)

/* Its times are sums of slices, so that a gateway that was stopped has not run out of them. */
struct wait {
    uint64_t figure; /* any that changes with progress */
    uint64_t idle_time;
    uint64_t total_time;
};

static int run_slice(struct service *service, struct wait *wait, uint64_t figure,
                     struct failure *failure)
{
    if (figure != wait->figure)
        wait->idle_time = 0;
    const uint64_t slice = MIN(SLICE_MIN + wait->total_time / 8, SLICE_MAX);
    const uint64_t deadline = sheaf_now() + slice;
    wait->figure = figure;
    wait->idle_time += slice;
    wait->total_time += slice;
    int work = 0;
    while (work >= 0 && sheaf_now() < deadline)
        work = service_run(service, deadline, failure);
    return MIN(work, 0);
}

/* A program that outlives the others may keep sending, so one queue's worth is enough. */
static int take_last_frames(struct service *service, int tap, struct failure *failure)
{
    const struct sheaf_link *link = gateway_guest_link(service->gateway, 0);
    const struct link_status status = stack_link_status(link);
    const uint64_t limit = status.received.frames + status.inbound_frames;
    struct pollfd device = {.fd = tap, .events = POLLIN};
    int work = service_run(service, 0, failure);
    while (work >= 0 && sheaf_link_is_up(link) &&
           stack_link_status(link).received.frames <= limit && poll(&device, 1, 0) > 0 &&
           device.revents == POLLIN)
        work = service_run(service, sheaf_now() + SLICE_MIN, failure);
    return MIN(work, 0);
}

/* The guest's ends of the connections whose streams have not ended here. */
struct survey {
    const struct descriptors *descriptors;
    struct socket_table table;
    bool is_read;
    uint64_t closing_bytes;
    bool has_open_sockets;
};

static bool is_closing(void *context, uint16_t guest_port, uint16_t peer_port)
{
    struct survey *survey = context;
    for (size_t i = 1; i < survey->descriptors->count && !survey->is_read; i++)
        socket_table_read(&survey->table, survey->descriptors->fds[i]);
    survey->is_read = true;
    struct socket_entry like = {.local_port = guest_port, .remote_port = peer_port};
    survey->has_open_sockets |= socket_table_find(&survey->table, &like) != NULL;
    like.is_closing = true;
    const struct socket_entry *entry = socket_table_find(&survey->table, &like);
    survey->closing_bytes += entry ? entry->unacknowledged : 0;
    return entry != NULL;
}

int drain_from_namespace(struct service *service, const struct guest_namespace *guest,
                         struct failure *failure)
{
    struct gateway *gateway = service->gateway;
    struct wait wait = {0};
    int result = 0;
    while (!result) {
        struct survey survey = {.descriptors = &guest->descriptors};
        result = take_last_frames(service, guest->descriptors.fds[0], failure);
        if (result < 0)
            break;
        gateway_drain_closing(gateway, is_closing, &survey);
        socket_table_free(&survey.table);
        const uint64_t left = survey.closing_bytes;
        if (left && left == wait.figure && wait.idle_time >= guest->patience) {
            service->has_lost_bytes = true;
            log_message("the guest's kernel did not send the last %" PRIu64
                        " bytes of its closed sockets; their connections were reset",
                        left);
            break;
        }
        if (!left &&
            !(guest->is_deserted && survey.has_open_sockets && wait.total_time < CLOSE_TIME))
            break;
        result = run_slice(service, &wait, left, failure);
    }
    return result;
}

static bool is_worth_waiting(const struct wait *wait, uint64_t figure, uint64_t patience)
{
    return wait->total_time < TO_GUESTS_TIME_MAX &&
           (figure != wait->figure || wait->idle_time < patience);
}

/* `left` is how much they have not taken in the time allowed. */
static int offer_received(struct service *service, uint64_t *left, struct failure *failure)
{
    struct gateway *gateway = service->gateway;
    struct wait wait = {0};
    int result = 0;
    *left = gateway_mark_received(gateway, false);
    while (!result && *left && is_worth_waiting(&wait, *left, DRAIN_PATIENCE)) {
        result = run_slice(service, &wait, *left, failure);
        *left = gateway_marked_bytes_left(gateway);
    }
    return result;
}

/* Sets `is_over` if the user gives up. */
static int await_marked(struct service *service, struct failure *failure)
{
    struct wait wait = {0};
    int result = 0;
    service->is_over = false;
    while (!result && !service->is_over && gateway_marked_bytes_left(service->gateway))
        result = run_slice(service, &wait, 0, failure);
    return result;
}

/* The sender of an unfinished stream learns of the failure from its reset. The others cannot. */
static int pass_received(struct service *service, bool awaits_ended, struct failure *failure)
{
    struct gateway *gateway = service->gateway;
    uint64_t left;
    int result = offer_received(service, &left, failure);
    for (bool is_first = true;
         !result && left && awaits_ended && gateway_mark_received(gateway, true);
         is_first = false) {
        if (is_first)
            log_message(
                "waiting for a guest to take its last bytes; another SIGINT or SIGTERM gives up");
        result = await_marked(service, failure);
        awaits_ended = !service->is_over;
        if (!result && awaits_ended)
            result = offer_received(service, &left, failure);
        else
            left = gateway_mark_received(gateway, false);
    }
    service->has_lost_bytes |= left > 0;
    if (left)
        log_message("a guest did not take the last %" PRIu64
                    " bytes that had come for it; its connections were reset",
                    left);
    return result;
}

/* A reset that the link had no room for would leave a guest's reader waiting for good. */
static int reset_connections(struct service *service, struct failure *failure)
{
    struct wait wait = {0};
    int result = 0;
    for (uint64_t sent; !result && (sent = gateway_reset_connections(service->gateway)) &&
                        is_worth_waiting(&wait, sent, RESET_PATIENCE);)
        result = run_slice(service, &wait, sent, failure);
    return result;
}

int drain_to_guests(struct service *service, bool awaits_ended, struct failure *failure)
{
    const int result = pass_received(service, awaits_ended, failure);
    return result < 0 ? result : reset_connections(service, failure);
}
