/*
 * What a wire-sized segment costs the sender's and the receiver's CPU, at a given window. Two
 * stacks share a virtual clock. The application keeps WINDOW bytes posted, and the path's delay
 * grows with that, so every window runs at the same virtual rate with the same batches.
 *
 * Each episode opens a connection and lets it fill the window. Without holes, it then times a
 * steady stretch. With them, it drops HOLES separate segments of one window, and times from the
 * first drop until the last is repaired. It reports the flight and the open holes reached.
 */
#include <malloc.h>
#include <string.h>

#include <sheaf/host.h>

#include "delay_line.h"
#include "program.h"

#define WINDOW_MAX (64 * MIB)
#define SEGMENT_SIZE 1448
#define SEGMENT_TIME MICROSECOND
#define TICK (8 * MICROSECOND)
#define WRITE_SIZE (16 * KIB)
#define READ_SIZE (64 * KIB)
#define STEADY_SEGMENTS 100000
#define WAIT_TIMEOUT (20 * SECOND) /* virtual */
#define PORT 9

struct side {
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    struct delay_line *outgoing;
    const struct episode *episode;
    uint64_t time; /* real, inside the stack's calls */
};

struct episode {
    uint64_t now;
    uint64_t delay;
    struct side sender;
    struct side receiver;
    uint64_t segments; /* with payload, delivered */
    bool has_sequence;
    uint32_t sequence_end; /* of what has reached the path's far end */
    size_t holes_to_make;
    size_t hole_spacing;
    size_t until_hole;
    size_t holes_open;
    size_t most_holes;
    uint64_t most_flight;
};

struct totals {
    uint64_t segments;
    uint64_t sender_time;
    uint64_t receiver_time;
    uint64_t flight; /* like the next, the least that an episode reached */
    size_t holes;
};

static uint64_t virtual_now(void *context)
{
    return ((const struct episode *)context)->now;
}

static int transmit(void *context, const struct sheaf_frame *frame)
{
    const struct side *side = context;
    delay_line_push(side->outgoing, frame, side->episode->now + side->episode->delay);
    return 0;
}

static struct sheaf_address open_side(struct episode *episode, struct side *side, const char *text)
{
    struct sheaf_stack_options stack = {
        .size = sizeof stack,
        .clock = virtual_now,
        .allocate = heap_allocate,
        .release = heap_release,
        .context = episode,
        .memory_limit = 16 * WINDOW_MAX,
    };
    const struct sheaf_link_options link = {
        .size = sizeof link, .transmit = transmit, .context = side, .flags = SHEAF_LINK_CHECKSUM};
    struct sheaf_address address;
    must(sheaf_address_parse(text, &address), "an address");
    memcpy(stack.entropy, address.bytes, sizeof address.bytes);
    side->episode = episode;
    side->outgoing->popped = side->outgoing->pushed;
    must(sheaf_stack_new(&stack, &side->stack), "making a stack");
    must(sheaf_link_new(side->stack, &link, &side->link), "making a link");
    must(sheaf_link_add_address(side->link, &address, 24), "adding an address");
    must(sheaf_socket_new(side->stack, SHEAF_TCP, &side->socket), "making a socket");
    /* Out of the way: the application alone sets the window. */
    must(sheaf_set_option(side->socket, SHEAF_SEND_BUFFER, 2 * WINDOW_MAX), "the send buffer");
    must(sheaf_set_option(side->socket, SHEAF_RECEIVE_BUFFER, 2 * WINDOW_MAX),
         "the receive buffer");
    return address;
}

static void close_side(struct side *side)
{
    side->socket = NULL;
    sheaf_stack_free(side->stack);
}

static void write_again(const struct sheaf_completion *completion, void *context)
{
    static const uint8_t zeros[WRITE_SIZE];
    const struct side *side = context;
    if (!side->socket)
        return;
    must(completion->result, "a write");
    must(sheaf_post_write(side->socket, zeros, WRITE_SIZE, write_again, context), "posting");
}

static void read_again(const struct sheaf_completion *completion, void *context)
{
    const struct side *side = context;
    if (!side->socket)
        return;
    must(completion->result, "a read");
    must(sheaf_post_read(side->socket, completion->buffer, READ_SIZE, read_again, context),
         "posting");
}

static void accept_stream(struct sheaf_socket *listener, unsigned events, void *context)
{
    (void)events;
    static uint8_t buffers[2][READ_SIZE];
    struct side *side = context;
    if (sheaf_accept(listener, &side->socket) < 0)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        read_again(&(struct sheaf_completion){.buffer = buffers[i]}, side);
}

/* Decides the fate of a segment with payload, and keeps count of the holes. */
static bool survives(struct episode *episode, const struct delayed_frame *frame)
{
    const bool is_new =
        !episode->has_sequence || (int32_t)(frame->sequence - episode->sequence_end) >= 0;
    if (is_new) {
        episode->has_sequence = true;
        episode->sequence_end = frame->sequence + frame->payload_length;
        if (episode->holes_to_make > 0 && episode->until_hole-- == 0) {
            episode->until_hole = episode->hole_spacing - 1;
            episode->holes_to_make--;
            episode->holes_open++;
            episode->most_holes = MAX(episode->most_holes, episode->holes_open);
            return false;
        }
    } else if (episode->holes_open > 0) {
        episode->holes_open--;
    }
    episode->segments++;
    return true;
}

static void run_side(struct episode *episode, struct side *side, struct delay_line *incoming)
{
    struct frame_batch batch;
    do {
        const struct delayed_frame *frame;
        batch.count = 0;
        while (batch.count < DELAY_LINE_BATCH && (frame = delay_line_pop(incoming, episode->now))) {
            if (frame->payload_length == 0 || survives(episode, frame))
                frame_batch_add(&batch, frame);
        }
        if (batch.count == 0 && sheaf_stack_deadline(side->stack) > episode->now)
            return;
        const uint64_t start = sheaf_now();
        if (batch.count > 0 && (size_t)must(sheaf_link_input(side->link, batch.frames, batch.count),
                                            "input") != batch.count)
            fail("a stack refused frames");
        if (sheaf_stack_deadline(side->stack) <= episode->now)
            sheaf_stack_poll(side->stack);
        side->time += sheaf_now() - start;
    } while (batch.count == DELAY_LINE_BATCH);
}

static struct sheaf_tcp_info tick(struct episode *episode)
{
    episode->now += TICK;
    if (episode->now > WAIT_TIMEOUT)
        fail("the connection never filled its window, or stalled");
    run_side(episode, &episode->receiver, episode->sender.outgoing);
    run_side(episode, &episode->sender, episode->receiver.outgoing);
    struct sheaf_tcp_info info = {.size = sizeof info};
    must(sheaf_tcp_info(episode->sender.socket, &info), "reading the connection's figures");
    episode->most_flight = MAX(episode->most_flight, info.bytes_in_flight);
    return info;
}

static void fill_window(struct episode *episode, size_t window)
{
    const struct sheaf_endpoint server = {
        .address = open_side(episode, &episode->receiver, "192.0.2.1"), .port = PORT};
    must(sheaf_bind(episode->receiver.socket, &server), "bind");
    must(sheaf_listen(episode->receiver.socket, 1), "listen");
    sheaf_socket_watch(episode->receiver.socket, accept_stream, &episode->receiver);
    open_side(episode, &episode->sender, "192.0.2.2");
    must(sheaf_connect(episode->sender.socket, &server), "connect");
    for (size_t posted = 0; posted < window; posted += WRITE_SIZE)
        write_again(&(struct sheaf_completion){0}, &episode->sender);
    while (episode->most_flight < window - window / 8)
        tick(episode);
    for (const uint64_t settled = episode->now + 4 * episode->delay; episode->now < settled;)
        tick(episode);
}

static void time_episode(struct episode *episode, size_t window, size_t holes)
{
    episode->segments = episode->most_flight = 0;
    episode->sender.time = episode->receiver.time = 0;
    if (holes == 0) {
        while (episode->segments < STEADY_SEGMENTS)
            tick(episode);
        return;
    }
    episode->holes_to_make = holes;
    episode->hole_spacing = window / SEGMENT_SIZE * 3 / 4 / holes;
    if (episode->hole_spacing < 2)
        fail("that many holes do not fit the window");
    while (episode->holes_to_make > 0)
        tick(episode);
    /* Once this much is acknowledged, so is every hole. */
    const struct sheaf_tcp_info info = tick(episode);
    while (tick(episode).bytes_acked < info.bytes_acked + info.bytes_queued)
        continue;
}

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS WINDOW HOLES");
    const uint64_t deadline = sheaf_now() + argument_duration(argv[1]);
    const size_t window = argument_number(argv[2], WINDOW_MAX);
    const size_t holes = argument_number(argv[3], WINDOW_MAX);
    /* Otherwise each episode would fault the same heap in again, which times the kernel. */
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    struct delay_line *lines = map_private(2 * sizeof *lines);
    struct totals totals = {.flight = UINT64_MAX, .holes = holes};
    do {
        struct episode episode = {
            .delay = window / SEGMENT_SIZE * SEGMENT_TIME / 2,
            .sender.outgoing = &lines[0],
            .receiver.outgoing = &lines[1],
        };
        fill_window(&episode, window);
        time_episode(&episode, window, holes);
        totals.segments += episode.segments;
        totals.sender_time += episode.sender.time;
        totals.receiver_time += episode.receiver.time;
        totals.flight = MIN(totals.flight, episode.most_flight);
        totals.holes = MIN(totals.holes, episode.most_holes);
        close_side(&episode.sender);
        close_side(&episode.receiver);
    } while (sheaf_now() < deadline);
    const double segments = (double)totals.segments;
    report("cost", (double)(totals.sender_time + totals.receiver_time) / segments);
    report("sender_cost", (double)totals.sender_time / segments);
    report("receiver_cost", (double)totals.receiver_time / segments);
    report("flight", (double)totals.flight);
    report("holes", (double)totals.holes);
    return 0;
}
