/*
 * Sizes the receive windows of one guest's connections, each by what its host socket takes.
 *
 * A TAP device drops what does not fit its queue, and a guest without TSO sends a frame for each
 * segment. So the connections that are sending share half of the queue, counted in segments. The
 * rest is for acknowledgements, datagrams, and the small window that every other connection has.
 * Slow senders grow only into half of what is shared, and fast senders always have a quarter of it.
 */
#include "gateway/tcp/relay.h"

#include "api/links.h"

#define LEAST_SEGMENTS 4
#define INITIAL_SIZE (64 * KIB) /* into a smaller window than its MSS, Linux sends late */
#define BULK_LENGTH (512 * KIB)
#define FAR_SIZE_MAX (8 * MIB)
#define TOTAL_SIZE_MAX (64 * MIB)
#define FAST_LENGTH (256 * KIB) /* in a period */
#define PERIOD (100 * MILLISECOND)

/* After a pause this long, a sender starts again from a few segments (RFC 5681, section 4.1). */
#define IDLE_TIME (250 * MILLISECOND)

void windows_init(struct windows *windows, const struct sheaf_link *link)
{
    const struct link_status device = stack_link_status(link);
    *windows = (struct windows){
        .frames_max = device.inbound_frames ? device.inbound_frames / 2 : UINT32_MAX,
        .least_size = MIN(LEAST_SEGMENTS * (size_t)device.mtu, INITIAL_SIZE),
        .link_rtt = NEVER,
    };
    list_init(&windows->senders);
}

static void resize(struct window *window, size_t size)
{
    if (size != window->size)
        sheaf_set_option(window->socket, SHEAF_RECEIVE_BUFFER, size);
    window->size = (uint32_t)size;
}

void window_open(struct windows *windows, struct window *window, size_t near_size_max)
{
    window->near_size_max = (uint32_t)near_size_max;
    resize(window, windows->least_size);
}

void window_close(struct windows *windows, struct window *window)
{
    if (!list_is_linked(&window->node))
        return;
    list_remove(&window->node);
    windows->fast_count -= window->is_fast;
    windows->frames_advertised -= window->frames;
}

static bool is_far(const struct windows *windows)
{
    return windows->link_rtt >= FAR_RTT && windows->link_rtt != NEVER;
}

/* Over a long link, growing again would take many round trips. */
void window_restart(struct windows *windows, struct window *window)
{
    window_close(windows, window);
    window->passed = is_far(windows) ? window->passed / 2 : 0;
    window->is_bulk = window->passed > BULK_LENGTH;
    resize(window, windows->least_size);
}

static void remove_idle_senders(struct windows *windows, uint64_t now)
{
    LIST_EACH (node, &windows->senders) {
        struct window *window = CONTAINER_OF(node, struct window, node);
        if (now < window->used_at + IDLE_TIME)
            return;
        window_close(windows, window);
        resize(window, windows->least_size);
    }
}

/* Over a long link it keeps ahead of the guest's slow start. */
static size_t grown_size(const struct windows *windows, const struct window *window)
{
    if (is_far(windows))
        return MIN(INITIAL_SIZE + 2 * (size_t)window->passed, FAR_SIZE_MAX);
    return MIN(INITIAL_SIZE + (window->passed - MIN(window->passed, BULK_LENGTH)) / 2,
               window->near_size_max);
}

static void note_passed(const struct windows *windows, struct window *window, size_t passed,
                        uint64_t now)
{
    if (now >= window->period_at + PERIOD) {
        window->is_fast = window->passed_in_period >= FAST_LENGTH;
        window->period_at = now;
        window->passed_in_period = 0;
    }
    window->passed_in_period = (uint32_t)MIN(window->passed_in_period + passed, FAST_LENGTH);
    window->is_fast |= window->passed_in_period >= FAST_LENGTH || is_far(windows);
    window->passed = (uint32_t)MIN(window->passed + passed, 2 * FAR_SIZE_MAX);
    window->is_bulk = window->passed > BULK_LENGTH;
}

/*
 * A window cannot shrink, so a new sender grows only as fast as the others use theirs up. The
 * minimum windows of many slow senders can add up to all that is shared, so fast ones keep a part.
 */
static uint64_t frame_share(const struct windows *windows, bool is_fast)
{
    const size_t unadvertised =
        windows->frames_max - MIN(windows->frames_advertised, windows->frames_max);
    if (!is_fast)
        return (unadvertised - MIN(unadvertised, windows->frames_max / 2)) / 2;
    const size_t equal = windows->frames_max / windows->fast_count;
    return MAX(MIN(equal, unadvertised), equal / 4);
}

void window_use(struct windows *windows, struct window *window, size_t passed, size_t held,
                uint64_t now)
{
    if (!list_is_linked(&window->node) && passed < windows->least_size / (2 * LEAST_SEGMENTS))
        return;
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(window->socket, &info);
    if (info.min_rtt)
        windows->link_rtt = MIN(windows->link_rtt, info.min_rtt);
    window_close(windows, window);
    remove_idle_senders(windows, now);
    note_passed(windows, window, passed, now);
    windows->fast_count += window->is_fast;
    const uint64_t share = frame_share(windows, window->is_fast) * info.segment_size;
    const size_t most =
        MIN(grown_size(windows, window), TOTAL_SIZE_MAX / MAX(windows->fast_count, 1));
    resize(window, MAX((size_t)MIN(share, most), windows->least_size));
    const size_t advertised = MAX(window->size - MIN(held, window->size), info.receive_window);
    window->frames = (uint32_t)(advertised / info.segment_size);
    window->used_at = now;
    windows->frames_advertised += window->frames;
    list_append(&windows->senders, &window->node);
}
