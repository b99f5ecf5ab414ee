/* Replaces the epoll calls, and waits on a set that has channels. */
#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/wait.h"
#include "preload/thread/timeout.h"

#include <limits.h>

/*
 * Looking at a channel costs each wait a few nanoseconds. In a set with more than ITEMS_FREE, each
 * use of a channel pays for WAITS_PER_USE waits, up to WAITS_MAX ahead.
 */
#define ITEMS_FREE 16
#define WAITS_PER_USE 256
#define WAITS_MAX 4096

#define CHORES_MAX 64

struct epoll_call {
    struct wait wait;
    int fd;
    struct epoll_event *events;
    int room;
    struct epoll_set *set;
    uint64_t deadline; /* the earliest of the channels' */
    /* Connections that need work, for which the set's lock has to be dropped. */
    struct connection *chores[CHORES_MAX];
    size_t chore_count;
};

static struct epoll_call *call_of(struct wait *wait)
{
    return CONTAINER_OF(wait, struct epoll_call, wait);
}

static int event_count(const struct epoll_call *call)
{
    return call->wait.channels_ready + call->wait.kernel_ready;
}

/* Returns the item's events. They count as reported if `reports` is set. */
static uint32_t item_events(struct connection *connection, bool reports)
{
    struct epoll_item *item = &connection->item;
    const uint64_t tail = connection->reader.ring->tail;
    uint32_t wanted = item->events;
    if (tail & TAIL_ENDED)
        connection_end(connection);
    if (!wanted)
        return 0;
    if (wanted & EPOLLET) {
        const bool has_edge =
            item->has_edge || ((wanted & READABLE) && tail_position(tail) != item->reported_tail);
        if (!has_edge && !((wanted & WRITABLE) && connection->was_blocked &&
                           (connection_poll(connection, WRITABLE) & WRITABLE)))
            return 0;
        if (reports && item->has_edge)
            item->has_edge = false;
        if (reports)
            item->reported_tail = tail_position(tail);
    }
    const bool was_blocked =
        reports && connection->was_blocked && atomic_exchange(&connection->was_blocked, false);
    const uint32_t events = connection_poll(connection, wanted) & wanted;
    if (was_blocked && !(events & WRITABLE))
        connection->was_blocked = true;
    if (events && reports && (wanted & EPOLLONESHOT))
        item->events = 0;
    return events;
}

static bool is_idle(const struct epoll_set *set, struct epoll_item *item)
{
    if (!item->idle_limit || set->item_count <= ITEMS_FREE)
        item->idle_limit = set->waits + WAITS_MAX;
    if (item->was_used) {
        atomic_store_explicit(&item->was_used, false, memory_order_relaxed);
        item->idle_limit = MIN(item->idle_limit + WAITS_PER_USE, set->waits + WAITS_MAX);
    }
    return set->waits > item->idle_limit;
}

/* With the set's lock. If the room runs out, the next call starts where this one stopped. */
static void collect(struct epoll_call *call)
{
    struct epoll_set *set = call->set;
    const uint64_t now = call->wait.now;
    LIST_EACH (node, &set->items) {
        struct connection *connection = CONTAINER_OF(node, struct connection, item.node);
        if (event_count(call) == call->room) {
            list_remove(&set->items.ends);
            list_insert_after(node->previous, &set->items.ends);
            return;
        }
        const uint32_t events = item_events(connection, true);
        if (is_idle(set, &connection->item) && !connection->has_ended) {
            connection->next_state = CONNECTION_IDLE;
            connection_end(connection);
        }
        if (events) {
            call->events[event_count(call)] = (struct epoll_event){events, connection->item.data};
            call->wait.channels_ready++;
        } else if (call->chore_count < CHORES_MAX &&
                   (connection_is_finished(connection) || connection_needs_trim(connection, now))) {
            call->chores[call->chore_count++] = connection;
            continue;
        }
        if (call->chore_count < CHORES_MAX && connection->has_ended &&
            connection->writer.ring->resend == RESEND_ASKED)
            call->chores[call->chore_count++] = connection;
    }
}

/* Returns whether there were any. */
static bool do_chores(struct epoll_call *call)
{
    const size_t count = call->chore_count;
    for (size_t i = 0; i < count; i++) {
        if (connection_is_unsettled(call->chores[i]))
            connection_settle(call->chores[i]);
        else
            connection_trim(call->chores[i]);
    }
    call->chore_count = 0;
    return count > 0;
}

static void look(struct wait *wait)
{
    struct epoll_call *call = call_of(wait);
    const bool was_inside = local_lock(&call->set->lock);
    collect(call);
    local_unlock(&call->set->lock, was_inside);
    /* The kernel may now report a socket that this call already has, so it is asked only if none.
     */
    if (!wait->channels_ready)
        wait->must_ask |= do_chores(call);
}

/* Acts on our own entries, and returns how many of the program's are left. */
static int filter(struct epoll_set *set, struct epoll_event *events, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const int fd = tagged_fd(events[i].data.u64);
        struct connection *connection = connection_of(fd);
        if (fd < 0) {
            events[kept++] = events[i];
        } else if (fd == TAG_DOORBELL) {
            doorbell_clear(&set->doorbell, set->fd);
        } else if (connection) {
            connection->kernel_news++;
            connection->item.has_edge = true;
        }
    }
    return kept;
}

static int fetch(struct epoll_call *call, uint64_t timeout, const sigset_t *mask)
{
    struct epoll_event *events = call->events + event_count(call);
    const int room = call->room - event_count(call);
    const uint64_t milliseconds = timeout / MILLISECOND + (timeout % MILLISECOND != 0);
    const int limit = timeout == NEVER ? -1 : (int)MIN(milliseconds, INT_MAX);
    const int count = !room  ? 0
                      : mask ? REAL(epoll_pwait)(call->fd, events, room, limit, mask)
                             : REAL(epoll_wait)(call->fd, events, room, limit);
    if (count < 0)
        return -errno;
    call->wait.kernel_ready += filter(call->set, events, count);
    return 0;
}

static int ask_kernel(struct wait *wait, const sigset_t *mask)
{
    (void)mask; /* an epoll_pwait() that does not wait ignores it */
    return fetch(call_of(wait), 0, NULL);
}

/* With the set's lock. Returns when the sleep has to end. */
static uint64_t arm(struct epoll_set *set, uint64_t now)
{
    uint64_t deadline = NEVER;
    set->word = doorbell_next_word(&set->doorbell);
    LIST_EACH (node, &set->items) {
        const struct connection *connection = CONTAINER_OF(node, struct connection, item.node);
        epoll_item_arm(connection, set->word);
        deadline = MIN(deadline, connection_deadline(connection, connection->item.events, now));
    }
    atomic_thread_fence(memory_order_seq_cst);
    return deadline;
}

static int sleep_once(struct wait *wait, uint64_t deadline)
{
    struct epoll_call *call = call_of(wait);
    struct epoll_set *set = call->set;
    const bool was_inside = local_lock(&set->lock);
    set->sleepers++;
    const uint64_t channels_deadline = arm(set, wait->now);
    collect(call);
    const bool sleeps = !wait->channels_ready && !call->chore_count;
    set->sleepers -= !sleeps;
    local_unlock(&set->lock, was_inside);
    if (!sleeps)
        return !wait->channels_ready && do_chores(call) ? fetch(call, 0, NULL) : 0;
    const int error =
        fetch(call, timeout_left(wait->now, MIN(deadline, channels_deadline)), wait->mask);
    set->sleepers--;
    return error;
}

/* This thread may have used up the doorbell's one ring, while others sleep on. */
static void pass_on(struct epoll_set *set, uint64_t now)
{
    const bool was_inside = local_lock(&set->lock);
    bool rings = set->item_count && arm(set, now) <= now + RING_FULL_TIMEOUT;
    LIST_EACH (node, &set->items)
        rings = rings || item_events(CONTAINER_OF(node, struct connection, item.node), false);
    if (rings)
        doorbell_ring(set->word);
    local_unlock(&set->lock, was_inside);
}

static int wait_with_channels(struct epoll_set *set, int fd, struct epoll_event *events, int room,
                              uint64_t timeout, const sigset_t *mask)
{
    static const struct wait_operations operations = {look, ask_kernel, sleep_once};
    struct epoll_call call;
    call.wait =
        (struct wait){&operations, timeout ? mask : NULL, .kernel_first = set->kernel_first};
    call.fd = fd;
    call.events = events;
    call.room = room;
    call.set = set;
    call.chore_count = 0;
    const int saved_errno = errno;
    wait_forget_signals();
    set->waits++;
    const int result = wait_run(&call.wait, &timeout);
    set->kernel_first = result == room && !call.wait.kernel_ready;
    do_chores(&call);
    if (set->sleepers)
        pass_on(set, call.wait.now);
    errno = saved_errno;
    return (int)libc_result(result);
}

/*
 * Defines the body of a waiting call, of which `real_call` is libc's. A thread may be asleep there
 * when its set gains a channel. It then wakes to our entries, and starts its time-out anew.
 */
#define WAIT(timeout, mask, real_call)                                  \
    if (descriptor_kind(fd) != KIND_EPOLL || !events || room <= 0 ||    \
        (size_t)room > INT_MAX / sizeof *events)                        \
        return real_call;                                               \
    struct epoll_set *set = descriptors[fd].set;                        \
    set->sleepers++;                                                    \
    const int count = set->item_count ? INT_MAX : (real_call);          \
    set->sleepers--;                                                    \
    const int kept = count == INT_MAX ? 0 : filter(set, events, count); \
    if (kept && set->item_count && set->sleepers)                       \
        pass_on(set, sheaf_now());                                      \
    return count <= 0 ? count                                           \
           : kept     ? kept                                            \
                      : wait_with_channels(set, fd, events, room, timeout, mask)

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int milliseconds)
{
    WAIT(timeout_from_milliseconds(milliseconds), NULL,
         REAL(epoll_wait)(fd, events, room, milliseconds));
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int milliseconds,
                       const sigset_t *mask)
{
    WAIT(timeout_from_milliseconds(milliseconds), mask,
         REAL(epoll_pwait)(fd, events, room, milliseconds, mask));
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                        const sigset_t *mask)
{
    uint64_t timeout = 0;
    if (!timeout_from_timespec(time, &timeout))
        return REAL(epoll_pwait2)(fd, events, room, time, mask);
    WAIT(timeout, mask, REAL(epoll_pwait2)(fd, events, room, time, mask));
}

EXPORT int epoll_ctl(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (descriptor_is_tcp(fd))
        return (int)libc_result(epoll_set_control(set_fd, operation, fd, event));
    if (descriptor_kind(fd) == KIND_EPOLL && operation == EPOLL_CTL_ADD)
        epoll_set_make_plain(descriptors[fd].set);
    return REAL(epoll_ctl)(set_fd, operation, fd, event);
}

static int record_set(int fd)
{
    if (fd >= 0 && !is_confined)
        WITH_TABLE(descriptor_forget(fd); epoll_set_open(fd));
    return fd;
}

EXPORT int epoll_create(int size)
{
    return record_set(REAL(epoll_create)(size));
}

EXPORT int epoll_create1(int flags)
{
    return record_set(REAL(epoll_create1)(flags));
}
