#include "preload/local/poll.h"

#include <stdlib.h>

#include "preload/local/connection.h"
#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/wait.h"
#include "preload/thread/timeout.h"
#include "preload/wait/select_sets.h"

#define STACK_FDS 64 /* up to this many need no allocation */

/* A thread in a futex cannot see that its peer was killed, so it moves to the kernel after this. */
#define FUTEX_TIMEOUT (10 * MILLISECOND)

/* A sleeping thread borrows one of these. Past that, it closes its rings and uses the kernel. */
static struct poll_doorbell {
    struct doorbell doorbell;
    int set_fd; /* which holds it */
} doorbells[32];
static _Atomic uint32_t borrowed;

struct slot {
    struct connection *connection; /* NULL if the descriptor is the kernel's for this call */
    bool is_closed;                /* this sleep keeps its ring closed */
};

struct poll_call {
    struct wait wait;
    struct pollfd *fds;
    nfds_t count;
    struct slot *slots;
    struct pollfd *kernel; /* a copy of `fds`, with room for a doorbell */
};

void poll_after_fork(void)
{
    borrowed = 0;
}

static void open_doorbell(struct poll_doorbell *bell)
{
    const int fd = is_confined ? -1 : REAL(epoll_create1)(EPOLL_CLOEXEC);
    if (fd < 0)
        return;
    descriptor_keep_private(fd, &bell->set_fd);
    if (doorbell_open(&bell->doorbell) == 0 && doorbell_join(&bell->doorbell, bell->set_fd))
        return;
    doorbell_close(&bell->doorbell);
    descriptor_close_private(&bell->set_fd);
}

static struct poll_doorbell *borrow_doorbell(void)
{
    for (uint32_t taken = borrowed; taken != UINT32_MAX;) {
        const unsigned index = lowest_bit(~taken);
        if (!atomic_compare_exchange_weak(&borrowed, &taken, taken | 1U << index))
            continue;
        if (!doorbell_is_open(&doorbells[index].doorbell))
            WITH_TABLE(open_doorbell(&doorbells[index]));
        if (doorbell_is_open(&doorbells[index].doorbell))
            return &doorbells[index];
        borrowed &= ~(1U << index);
        break;
    }
    return NULL;
}

static void clear_doorbell(struct poll_doorbell *bell)
{
    struct epoll_event events[STACK_FDS];
    const int count = REAL(epoll_wait)(bell->set_fd, events, ARRAY_LENGTH(events), 0);
    for (int i = 0; i < count; i++) {
        if (tagged_fd(events[i].data.u64) == TAG_DOORBELL)
            doorbell_clear(&bell->doorbell, bell->set_fd);
    }
}

static struct poll_call *call_of(struct wait *wait)
{
    return CONTAINER_OF(wait, struct poll_call, wait);
}

static void look(struct wait *wait)
{
    const struct poll_call *call = call_of(wait);
    wait->channels_ready = 0;
    for (nfds_t i = 0; i < call->count; i++) {
        struct pollfd *fd = &call->fds[i];
        struct connection *connection = call->slots[i].connection;
        if (!connection)
            continue;
        const unsigned wanted = (unsigned short)fd->events | POLLERR | POLLHUP;
        fd->revents = (short)(connection_poll(connection, wanted) & wanted);
        /* While it busy-polls, a reader fetches the next bytes beside the tail, and not after it.
         */
        const struct reader *reader = &connection->reader;
        if (call->count == 1)
            PREFETCH(reader->data + (reader->head - reader->ring->base) % RING_SIZE);
        if (connection_is_unsettled(connection))
            connection_settle(connection);
        if (connection->fd != fd->fd) {
            call->slots[i].connection = NULL;
            fd->revents = 0;
            wait->must_ask = true;
        }
        wait->channels_ready += fd->revents != 0;
    }
}

static bool is_full(struct connection *connection)
{
    return connection_route(connection, connection->writer.ring->tail, RING_ROOM_MIN) == ROUTE_NONE;
}

/* There may be no more entries than the limit of descriptors, so a doorbell prefers an unused one.
 */
static int poll_kernel(struct poll_call *call, struct poll_doorbell *doorbell, uint64_t timeout,
                       const sigset_t *mask)
{
    nfds_t spare = call->count;
    for (nfds_t i = 0; i < call->count; i++) {
        struct connection *connection = call->slots[i].connection;
        call->kernel[i] = call->fds[i];
        spare = call->fds[i].fd < 0 ? i : spare;
        /* That its socket is writable says nothing, until the writer may overflow into it. */
        if (connection && (call->fds[i].events & WRITABLE) && is_full(connection)) {
            call->kernel[i].events &= ~WRITABLE;
            timeout = MIN(timeout, RING_FULL_TIMEOUT);
        }
    }
    const struct timespec time = timespec_of(timeout);
    call->kernel[spare] = (struct pollfd){doorbell ? doorbell->set_fd : -1, POLLIN, 0};
    const nfds_t count = call->count + (doorbell && spare == call->count);
    if (REAL(ppoll)(call->kernel, count, timeout == NEVER ? NULL : &time, mask) < 0)
        return -errno;
    if (doorbell && call->kernel[spare].revents)
        clear_doorbell(doorbell);
    call->kernel[spare].revents = 0;
    call->wait.kernel_ready = 0;
    for (nfds_t i = 0; i < call->count; i++) {
        const short events = call->kernel[i].revents;
        if (!call->slots[i].connection) {
            call->fds[i].revents = events;
            call->wait.kernel_ready += events != 0;
        } else if (events) {
            call->slots[i].connection->kernel_news++;
        }
    }
    return 0;
}

static int ask_kernel(struct wait *wait, const sigset_t *mask)
{
    return poll_kernel(call_of(wait), NULL, 0, mask);
}

static _Atomic uint64_t *word_of(const struct connection *connection, enum direction direction)
{
    struct ring *ring = direction == READING ? connection->reader.ring : connection->writer.ring;
    return &ring->sleepers[direction].call;
}

/* A ring has room for one sleeper. A second writer wakes at RING_FULL_TIMEOUT. */
static void arm(struct slot *slot, unsigned wanted, uint64_t word)
{
    struct connection *connection = slot->connection;
    if (wanted & WRITABLE)
        atomic_compare_exchange_strong(word_of(connection, WRITING), &(uint64_t){0}, word);
    if (!(wanted & READABLE) || (word && atomic_compare_exchange_strong(
                                             word_of(connection, READING), &(uint64_t){0}, word)))
        return;
    slot->is_closed = true;
    connection->kernel_sleepers++;
    ring_close(connection->reader.ring);
}

static void disarm(struct slot *slot, uint64_t word)
{
    for (enum direction direction = READING; direction <= WRITING; direction++) {
        _Atomic uint64_t *place = word_of(slot->connection, direction);
        if (*place == word)
            atomic_compare_exchange_strong(place, &(uint64_t){word}, 0);
    }
    /* The count is 0 if the connection has been used again meanwhile. */
    if (slot->is_closed && slot->connection->kernel_sleepers)
        slot->connection->kernel_sleepers--;
    slot->is_closed = false;
}

/* Returns the word that a lone wait for a ring can sleep on, which is cheaper than a doorbell. */
static _Atomic uint64_t *futex_of(const struct poll_call *call)
{
    struct connection *connection = call->slots[0].connection;
    if (call->fds[0].events & WRITABLE)
        return is_full(connection) ? word_of(connection, WRITING) : NULL;
    const struct unread unread = reader_unread(&connection->reader, connection->reader.head);
    return (call->fds[0].events & READABLE) && tail_is_open(unread.tail) && !unread.in_kernel &&
                   !connection->sleeps_long
               ? word_of(connection, READING)
               : NULL;
}

static bool is_lone_wait(const struct poll_call *call)
{
    const short events = call->fds[0].events;
    return call->count == 1 && call->slots[0].connection && !call->wait.mask &&
           !((events & READABLE) && (events & WRITABLE));
}

static uint64_t arm_all(struct poll_call *call, uint64_t word, uint64_t deadline)
{
    for (nfds_t i = 0; i < call->count; i++) {
        struct connection *connection = call->slots[i].connection;
        const unsigned wanted = (unsigned short)call->fds[i].events;
        if (!connection)
            continue;
        if (connection_needs_trim(connection, call->wait.now))
            connection_trim(connection);
        arm(&call->slots[i], wanted, word);
        deadline = MIN(deadline, connection_deadline(connection, 0, call->wait.now));
    }
    return deadline;
}

static int sleep_once(struct wait *wait, uint64_t deadline)
{
    struct poll_call *call = call_of(wait);
    struct connection *lone = is_lone_wait(call) ? call->slots[0].connection : NULL;
    _Atomic uint64_t *futex = lone ? futex_of(call) : NULL;
    struct poll_doorbell *doorbell = lone ? NULL : borrow_doorbell();
    const uint64_t word = futex      ? DOORBELL_FUTEX
                          : doorbell ? doorbell_next_word(&doorbell->doorbell)
                                     : 0;
    const uint64_t timeout = timeout_left(wait->now, arm_all(call, word, deadline));
    int error = 0;
    wait->must_ask = false;
    look(wait);
    if (wait->must_ask) {
        error = ask_kernel(wait, NULL);
    } else if (!wait->channels_ready && futex && !call->slots[0].is_closed) {
        if (futex == futex_of(call))
            doorbell_wait(futex, MIN(timeout, FUTEX_TIMEOUT));
        if (*futex == DOORBELL_FUTEX)
            lone->kernel_news++;
    } else if (!wait->channels_ready) {
        error = poll_kernel(call, doorbell, timeout, wait->mask);
    }
    for (nfds_t i = 0; i < call->count; i++) {
        if (call->slots[i].connection)
            disarm(&call->slots[i], word);
    }
    if (doorbell)
        borrowed &= ~(1U << (doorbell - doorbells));
    if (lone && (call->fds[0].events & READABLE))
        lone->sleeps_long = sheaf_now() - wait->now >= FUTEX_TIMEOUT;
    return error;
}

/* Returns whether any has a channel. end_poll() must follow. */
static bool begin_poll(const struct pollfd *fds, nfds_t count)
{
    bool has_channel = false;
    for (nfds_t i = 0; i < count; i++) {
        const int fd = fds[i].fd;
        if (fds[i].events & READABLE)
            descriptor_count_call(fd, READING, 1);
        const enum descriptor_kind kind = descriptor_kind(fd);
        if (kind == KIND_EPOLL)
            epoll_set_make_plain(descriptors[fd].set);
        else if (kind >= KIND_CANDIDATE)
            descriptor_record_poll(fd, (unsigned short)fds[i].events);
        has_channel |= kind == KIND_CHANNEL;
    }
    return has_channel;
}

static int end_poll(const struct pollfd *fds, nfds_t count, int result)
{
    for (nfds_t i = 0; i < count && !__libc_single_threaded; i++) {
        if (fds[i].events & READABLE)
            descriptor_count_call(fds[i].fd, READING, -1);
    }
    return result;
}

static int wait_for_fds(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    static const struct wait_operations operations = {look, ask_kernel, sleep_once};
    struct slot slots[STACK_FDS];
    struct pollfd kernel[STACK_FDS + 1];
    struct poll_call call = {{&operations, .mask = mask}, fds, count, slots, kernel};
    if (count > STACK_FDS) {
        call.slots = malloc(count * sizeof *slots + (count + 1) * sizeof *kernel);
        if (!call.slots)
            return -ENOMEM;
        call.kernel = (struct pollfd *)(call.slots + count);
    }
    for (nfds_t i = 0; i < count; i++) {
        call.slots[i] = (struct slot){connection_of(fds[i].fd), false};
        fds[i].revents = 0;
    }
    const int saved_errno = errno;
    const int result = wait_run(&call.wait, timeout);
    if (count > STACK_FDS)
        free(call.slots);
    errno = saved_errno;
    return result;
}

int poll_within_call(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    if (begin_poll(fds, count))
        return end_poll(fds, count, wait_for_fds(fds, count, timeout, mask));
    const uint64_t deadline = timeout_to_deadline(sheaf_now(), *timeout);
    const struct timespec time = timespec_of(*timeout);
    const int result = or_errno(REAL(ppoll)(fds, count, *timeout == NEVER ? NULL : &time, mask));
    *timeout = timeout_left(sheaf_now(), deadline);
    return end_poll(fds, count, result);
}

/* glibc declares that these only write to `fds`, so GCC takes it for uninitialised. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
    uint64_t timeout = timeout_from_milliseconds(milliseconds);
    if (!descriptors_end() || !fds)
        return REAL(poll)(fds, count, milliseconds);
    wait_forget_signals();
    return end_poll(fds, count,
                    begin_poll(fds, count)
                        ? (int)libc_result(wait_for_fds(fds, count, &timeout, NULL))
                        : REAL(poll)(fds, count, milliseconds));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *time,
                 const sigset_t *mask)
{
    uint64_t timeout = 0;
    if (!descriptors_end() || !fds || !timeout_from_timespec(time, &timeout))
        return REAL(ppoll)(fds, count, time, mask);
    wait_forget_signals();
    return end_poll(fds, count,
                    begin_poll(fds, count)
                        ? (int)libc_result(wait_for_fds(fds, count, &timeout, mask))
                        : REAL(ppoll)(fds, count, time, mask));
}

static int poll_for_select(struct pollfd *fds, nfds_t count, uint64_t *timeout,
                           const sigset_t *mask)
{
    wait_forget_signals();
    return poll_within_call(fds, count, timeout, mask);
}

static bool is_tracked(int fd)
{
    return descriptor_kind(fd) >= KIND_EPOLL;
}

EXPORT int select(int end, fd_set *read, fd_set *write, fd_set *except, struct timeval *time)
{
    struct select_sets sets = select_sets_of(end, read, write, except, descriptors_end());
    return select_sets_have(&sets, is_tracked) ? select_by_poll(&sets, time, poll_for_select)
                                               : REAL(select)(end, read, write, except, time);
}

EXPORT int pselect(int end, fd_set *read, fd_set *write, fd_set *except,
                   const struct timespec *time, const sigset_t *mask)
{
    struct select_sets sets = select_sets_of(end, read, write, except, descriptors_end());
    return select_sets_have(&sets, is_tracked)
               ? pselect_by_poll(&sets, time, mask, poll_for_select)
               : REAL(pselect)(end, read, write, except, time, mask);
}
