/*
 * Moves bytes from the host's socket to the guest. The kernel copies them into buffers, which are
 * then posted as writes. Only what the guest's window takes is read, so a reader that pauses holds
 * none of the gateway's memory.
 */
#include <errno.h>

#include "gateway/tcp/relay.h"

#define READ_SIZE_MAX MIB /* the most that one relay reads in a round */
#define STREAMING_LENGTH (16 * KIB)
#define FRAME_SIZE (64 * KIB)
#define BUFFERS_PER_READ 16

/* What a connection's buffers may hold, as the budget fills. */
#define HELD_MAX (4 * MIB)
#define HELD_REDUCED (128 * KIB) /* two frames, since a guest delays the ACK for one */
#define HELD_MIN (16 * KIB)
#define GUEST_SHARES 11
#define HAS_READER_LENGTH (512 * KIB) /* more than the kernel of a stalled reader takes */

/* If the guest acknowledges nothing for this long, the read queue is bypassed for a while. */
#define WAIT_MAX (20 * MILLISECOND)
#define WAIT_PAUSE SECOND

/* A read's length is known only afterwards, so it is offered buffers of rising size. */
struct read_vector {
    struct buffer *buffers[BUFFERS_PER_READ];
    struct iovec vector[BUFFERS_PER_READ];
    size_t count;
    size_t length;
};

/* With several guests, each gets a part of what the others have left of a larger limit. */
static size_t guest_share(const struct relays *relays)
{
    const struct tcp_budget *budget = &relays->guest->shard->tcp_budget;
    if (!gateway_is_shared(relays->gateway))
        return budget->size / 2;
    const size_t limit = budget->size / 4 * GUEST_SHARES;
    const size_t others = budget->for_guests - relays->bytes_held;
    return MAX((limit - MIN(others, limit)) / GUEST_SHARES, HELD_REDUCED);
}

/* How much more the relay may hold. One with a reader does not count those without one. */
static size_t allowance(const struct relay *relay)
{
    const struct relays *relays = relay->relays;
    const struct tcp_budget *budget = &relays->guest->shard->tcp_budget;
    const size_t share = guest_share(relays);
    const size_t others =
        (relay->has_reader ? relays->bytes_held_for_readers : relays->bytes_held) -
        relay->bytes_held;
    size_t most = MIN(share - MIN(others, share), HELD_MAX);
    if (most < HELD_REDUCED) {
        const size_t limit = budget->size / 2 * 3;
        const bool has_room =
            budget->for_guests < (relay->has_reader ? tcp_budget_extended(budget, limit) : limit);
        most = has_room ? HELD_REDUCED : HELD_MIN;
    }
    return most - MIN(relay->bytes_held, most);
}

static bool must_wait(const struct relays *relays)
{
    return relays->bytes_held_for_readers + READ_SIZE_MAX > guest_share(relays) &&
           loop_now(relays->guest->loop) >= relays->read_queue_paused_until;
}

/*
 * Many fast connections queue for long reads, which cost far less than a short read for each. On a
 * long path more must be in flight than that would leave.
 */
static bool joins_read_queue(struct relay *relay)
{
    struct relays *relays = relay->relays;
    const bool is_first = relays->is_serving_read_queue || list_is_empty(&relays->read_queue);
    if (!relay->has_reader || !relay->streaming || (is_first && !must_wait(relays)))
        return false;
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(relay->socket, &info);
    if (info.min_rtt >= FAR_RTT)
        return false;
    if (list_is_empty(&relays->read_queue))
        guest_arm(relays->guest, &relays->read_queue_timer, WAIT_MAX);
    if (!list_is_linked(&relay->queued_work.node))
        list_append(&relays->read_queue, &relay->queued_work.node);
    return true;
}

void relays_serve_read_queue(struct deferred_work *work)
{
    struct relays *relays = CONTAINER_OF(work, struct relays, serve_read_queue);
    relays->is_serving_read_queue = true;
    while (!list_is_empty(&relays->read_queue) && !must_wait(relays)) {
        guest_arm(relays->guest, &relays->read_queue_timer, WAIT_MAX);
        if (!guest_run_next(relays->guest, &relays->read_queue)) {
            guest_defer(relays->guest, work);
            break;
        }
    }
    relays->is_serving_read_queue = false;
}

void relays_stop_waiting(struct timer *timer)
{
    struct relays *relays = CONTAINER_OF(timer, struct relays, read_queue_timer);
    if (list_is_empty(&relays->read_queue))
        return;
    if (must_wait(relays))
        relays->read_queue_paused_until = loop_now(relays->guest->loop) + WAIT_PAUSE;
    guest_arm(relays->guest, timer, WAIT_MAX);
    guest_defer(relays->guest, &relays->serve_read_queue);
}

static void set_held(struct relay *relay, size_t held)
{
    struct relays *relays = relay->relays;
    relays->bytes_held += held - relay->bytes_held;
    relays->guest->shard->tcp_budget.for_guests += held - relay->bytes_held;
    if (relay->has_reader)
        relays->bytes_held_for_readers -= relay->bytes_held;
    relay->bytes_held = held;
    relay->has_reader = relay->flow.bytes_in >= HAS_READER_LENGTH + held || relay->has_reader;
    if (relay->has_reader)
        relays->bytes_held_for_readers += held;
}

static void written(const struct sheaf_completion *completion, void *context)
{
    struct buffer *buffer = context;
    struct relay *relay = buffer->holder;
    set_held(relay, relay->bytes_held - buffer->capacity);
    buffers_put(&relay->relays->buffers, buffer);
    if (!list_is_empty(&relay->relays->read_queue))
        guest_defer(relay->relays->guest, &relay->relays->serve_read_queue);
    if (completion->result < 0)
        relay->guest_missed_bytes = true;
    if (relay->phase == RELAY_CLOSED)
        relay_free_if_unused(relay);
    else if (relay->host_readable || relay->host_error)
        relay_wake(relay);
}

/* If there is no buffer at all, the relay waits for one. */
static bool take_buffers(struct relay *relay, size_t length, struct read_vector *target)
{
    struct buffers *buffers = &relay->relays->buffers;
    enum buffer_size size = BUFFER_SMALL;
    if (relay->streaming)
        size = length > HELD_MIN ? BUFFER_LARGE : BUFFER_MEDIUM;
    const size_t most_buffers = relay->streaming ? BUFFERS_PER_READ : BUFFER_SIZE_COUNT;
    target->length = 0;
    for (target->count = 0; length && target->count < most_buffers; target->count++) {
        struct buffer *buffer = buffers_take(buffers, size);
        if (!buffer)
            break;
        const size_t part = MIN(length, buffer->capacity);
        target->buffers[target->count] = buffer;
        target->vector[target->count] = (struct iovec){buffer->bytes, part};
        target->length += part;
        length -= part;
        size = size == BUFFER_SMALL ? BUFFER_MEDIUM : BUFFER_LARGE;
    }
    if (!target->count)
        buffers_await(buffers, size, &relay->queued_work);
    return target->count > 0;
}

/* Posts the buffers that `length` bytes have reached, and gives the others back. */
static void post_buffers(struct relay *relay, const struct read_vector *target, size_t length)
{
    size_t posted = 0;
    for (; length; posted++) {
        struct buffer *buffer = target->buffers[posted];
        const size_t part = MIN(length, target->vector[posted].iov_len);
        const int error = sheaf_post_write(relay->socket, buffer->bytes, part, written, buffer);
        if (error) {
            /* Bytes that were read are lost, so the stream must end in a reset. */
            relay->host_error = error;
            relay->host_drained = relay->guest_missed_bytes = true;
            break;
        }
        buffer->holder = relay;
        set_held(relay, relay->bytes_held + buffer->capacity);
        relay->flow.bytes_in += part;
        length -= part;
    }
    for (size_t i = target->count; i > posted; i--)
        buffers_put(&relay->relays->buffers, target->buffers[i - 1]);
}

/*
 * A socket reports its error once, and reads as ended from then on. Only EPIPE means that the
 * stream had really ended before the reset.
 */
static void take_end(struct relay *relay, int error)
{
    relay_note_host_error(relay, error);
    relay->host_drained = true;
    if (!relay->host_error || relay->host_error == -EPIPE)
        sheaf_shutdown(relay->socket);
}

/* Returns how many bytes it passed on. */
static size_t read_once(struct relay *relay, size_t room)
{
    struct read_vector target;
    if (!take_buffers(relay, room, &target))
        return 0;
    struct msghdr message = {.msg_iov = target.vector, .msg_iovlen = target.count};
    const ssize_t result = recvmsg(relay->fd, &message, 0);
    const int error = result < 0 ? -errno : 0;
    const size_t length = result < 0 ? 0 : (size_t)result;
    post_buffers(relay, &target, length);
    if (length) {
        relay_tune_receive_buffer(relay, length >= STREAMING_LENGTH);
        relay_note_passed(relay, false, length, relay->streaming);
        relay->streaming = length >= STREAMING_LENGTH;
    }
    relay->host_was_emptied =
        length ? length < target.length && !relay->host_reads_short : error == -EAGAIN;
    if (relay->host_was_emptied) {
        relay->host_readable = false;
        relay_raise_low_water(relay);
    } else if (!length) {
        take_end(relay, error);
    }
    return length;
}

void relay_to_guest(struct relay *relay)
{
    if (relay->guest_error)
        return;
    size_t done = 0;
    while (relay->host_readable && !relay->host_drained) {
        if (done >= READ_SIZE_MAX / 2) {
            relay_wake(relay);
            return;
        }
        const size_t most = MIN(allowance(relay), READ_SIZE_MAX);
        if (!most || (relay->streaming && relay->bytes_held && most < FRAME_SIZE))
            return;
        const size_t room = MIN(stack_peer_window_room(relay->socket, MAX(most, FRAME_SIZE)), most);
        /* Waiting would not lengthen a read that the guest's window limits. */
        if (!room || (most - room < FRAME_SIZE && joins_read_queue(relay)))
            return;
        const size_t length = read_once(relay, room);
        if (!length)
            return;
        done += MAX(length, STREAMING_LENGTH); /* short reads take time too */
    }
}
