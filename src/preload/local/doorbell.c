#include "preload/local/doorbell.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/entropy.h"
#include "preload/local/descriptors.h"

#define SLEEP_BITS (64 - DOORBELL_ID_BITS)
#define NAME_START "\0sheaf-local/"
#define NAME_DIGITS 10
#define NAME_LENGTH (offsetof(struct sockaddr_un, sun_path) + sizeof NAME_START - 1 + NAME_DIGITS)

/* The kernel lowers it to its limit. Each datagram that a peer has not yet taken uses some. */
#define SEND_BUFFER_SIZE (8 << 20)

struct doorbell mailbox;

/* The lowest bit of a word says that the doorbell has all the eventfds that it was sent. */
#define WORD_TAKES_EVENTFD UINT64_C(1)

#define RINGS_BEFORE_EVENTFD 16
#define SLEEPS_REMEMBERED 1024
#define TARGET_WAYS 4

/* The doorbells that this process rings most. */
static struct target {
    atomic_flag is_busy;
    bool has_eventfd;
    atomic_bool may_be_pending;
    int eventfd;
    _Atomic uint64_t id;
    unsigned score; /* rises with its rings, and falls with those of others that want its place */
} targets[32];

/* The latest word that was rung, by doorbell. Many channels may hold the same. */
static _Atomic uint64_t rung[256];

static struct sockaddr_un name_of(uint64_t id)
{
    struct sockaddr_un name = {AF_UNIX, NAME_START};
    for (unsigned i = 0; i < NAME_DIGITS; i++)
        name.sun_path[sizeof NAME_START - 1 + i] = (char)('a' + (id >> 4 * i & 0xf));
    return name;
}

static uint64_t id_of(const struct sockaddr_un *name, socklen_t length)
{
    uint64_t id = 0;
    for (unsigned i = 0; i < NAME_DIGITS; i++)
        id |= (uint64_t)((name->sun_path[sizeof NAME_START - 1 + i] - 'a') & 0xf) << 4 * i;
    const struct sockaddr_un expected = name_of(id);
    return length == NAME_LENGTH && memcmp(name, &expected, NAME_LENGTH) == 0 ? id : 0;
}

static int new_socket(void)
{
    return REAL(socket)(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int doorbell_open(struct doorbell *doorbell)
{
    uint64_t random = 0;
    if (doorbell_is_open(doorbell))
        return 0;
    const int fd = entropy_fill(&random, sizeof random) < 0 ? -1 : new_socket();
    if (fd < 0)
        return -errno;
    /* The top bit tells its words from DOORBELL_FUTEX. */
    const uint64_t id = (random | UINT64_C(1) << 63) >> SLEEP_BITS;
    const struct sockaddr_un name = name_of(id);
    if (bind(fd, (const struct sockaddr *)&name, NAME_LENGTH) < 0) {
        const int error = -errno;
        REAL(close)(fd);
        return error;
    }
    if (doorbell == &mailbox)
        REAL(setsockopt)(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_SIZE}, sizeof(int));
    *doorbell = (struct doorbell){.id = id, .sleeps = (uint32_t)random};
    descriptor_keep_private(fd, &doorbell->fd);
    return 0;
}

void doorbell_close(struct doorbell *doorbell)
{
    if (doorbell_is_open(doorbell))
        descriptor_close_private(&doorbell->fd);
}

uint64_t doorbell_next_word(struct doorbell *doorbell)
{
    const uint32_t sleeps = atomic_load_explicit(&doorbell->sleeps, memory_order_relaxed) + 1;
    atomic_store_explicit(&doorbell->sleeps, sleeps, memory_order_relaxed);
    return doorbell->id << SLEEP_BITS | (sleeps << 1) % (UINT32_C(1) << SLEEP_BITS) |
           (doorbell->has_lost_eventfd ? 0 : WORD_TAKES_EVENTFD);
}

bool doorbell_join(const struct doorbell *doorbell, int set_fd)
{
    struct epoll_event event = {EPOLLIN, {.u64 = tag_of(TAG_DOORBELL)}};
    return REAL(epoll_ctl)(set_fd, EPOLL_CTL_ADD, doorbell->fd, &event) == 0;
}

/*
 * An eventfd comes with a recent word, which only peers know. Here and below, bare system calls are
 * no cancellation points, so the caller may hold a lock.
 */
void doorbell_clear(struct doorbell *doorbell, int set_fd)
{
    uint64_t word = 0;
    uint64_t sender = 0;
    int fd = -1;
    if (doorbell_receive(doorbell, &word, sizeof word, &sender, &fd) == sizeof word) {
        const uint32_t age = (doorbell->sleeps - (uint32_t)(word >> 1)) % (1U << (SLEEP_BITS - 1));
        struct epoll_event event = {EPOLLIN | EPOLLET, {.u64 = tag_of(TAG_EVENTFD)}};
        if (age >= SLEEPS_REMEMBERED || REAL(epoll_ctl)(set_fd, EPOLL_CTL_ADD, fd, &event) < 0)
            doorbell->has_lost_eventfd = true;
    }
    if (fd >= 0)
        REAL(syscall)(SYS_close, fd);
}

/* Both halves of DOORBELL_FUTEX are the same, so byte order does not matter. */
void doorbell_wait(_Atomic uint64_t *word, uint64_t timeout)
{
    const struct timespec time = timespec_of(timeout);
    REAL(syscall)(SYS_futex, word, FUTEX_WAIT, (uint32_t)DOORBELL_FUTEX, &time);
}

static bool send_empty(int fd, uint64_t id)
{
    const struct sockaddr_un name = name_of(id);
    return REAL(syscall)(SYS_sendto, fd, NULL, 0, 0, &name, NAME_LENGTH) == 0 || errno != EAGAIN;
}

/* EAGAIN may mean that our send buffer is full. From a new socket it means that the bell rings. */
static void ring_by_datagram(uint64_t id)
{
    if (send_empty(mailbox.fd, id))
        return;
    const int fd = new_socket();
    send_empty(fd, id);
    REAL(syscall)(SYS_close, fd);
}

/* Closing an eventfd takes back a ring that the sleeper has not yet collected. */
static void repeat_ring(struct target *target)
{
    if (target->may_be_pending && atomic_exchange(&target->may_be_pending, false))
        ring_by_datagram(target->id);
}

void doorbells_flush(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(targets); i++)
        repeat_ring(&targets[i]);
}

static void drop_eventfd(struct target *target)
{
    repeat_ring(target);
    if (target->has_eventfd && target->eventfd >= 0)
        descriptor_close_private(&target->eventfd);
    target->has_eventfd = false;
}

/* Adding 0 wakes an edge-triggered set, and cannot block, whatever the peer does to the eventfd. */
static bool ring_target(struct target *target, uint64_t word)
{
    const uint64_t id = word >> SLEEP_BITS;
    if (target->id != id && target->score) {
        target->score--;
        return false;
    }
    if (target->id != id)
        drop_eventfd(target);
    atomic_store_explicit(&target->id, id, memory_order_relaxed);
    target->score = MIN(target->score + 2, 2 * RINGS_BEFORE_EVENTFD);
    atomic_store_explicit(&target->may_be_pending, target->has_eventfd, memory_order_relaxed);
    if (target->has_eventfd)
        return REAL(syscall)(SYS_write, target->eventfd, &(uint64_t){0}, sizeof(uint64_t)) > 0;
    const int fd = target->score < 2 * RINGS_BEFORE_EVENTFD ? -1 : eventfd(1, EFD_CLOEXEC);
    if (fd < 0)
        return false;
    descriptor_keep_private(fd, &target->eventfd);
    target->has_eventfd = true;
    if (doorbell_send(id, &word, sizeof word, target->eventfd) == 0)
        return true;
    drop_eventfd(target);
    target->score = 0;
    return false;
}

static bool ring_by_eventfd(uint64_t word)
{
    const uint64_t id = word >> SLEEP_BITS;
    struct target *ways = &targets[id % (ARRAY_LENGTH(targets) / TARGET_WAYS) * TARGET_WAYS];
    struct target *target = ways;
    for (size_t i = 1; i < TARGET_WAYS && target->id != id; i++)
        target = ways[i].id == id || ways[i].score < target->score ? &ways[i] : target;
    if (atomic_flag_test_and_set_explicit(&target->is_busy, memory_order_acquire))
        return false;
    const bool has_rung = ring_target(target, word);
    atomic_flag_clear_explicit(&target->is_busy, memory_order_release);
    return has_rung;
}

void doorbell_ring(uint64_t word)
{
    const uint64_t id = word >> SLEEP_BITS;
    _Atomic uint64_t *latest = &rung[id % ARRAY_LENGTH(rung)];
    if (atomic_load_explicit(latest, memory_order_relaxed) == word)
        return;
    if (!(word & WORD_TAKES_EVENTFD) || !ring_by_eventfd(word))
        ring_by_datagram(id);
    atomic_store_explicit(latest, word, memory_order_relaxed);
}

/* table_after_fork() has closed the eventfds. */
void doorbells_after_fork(void)
{
    memset(targets, 0, sizeof targets);
}

void doorbell_wake_sleepers(struct sleepers *sleepers)
{
    const uint64_t call = atomic_load(&sleepers->call) ? atomic_exchange(&sleepers->call, 0) : 0;
    const uint64_t epoll = atomic_load(&sleepers->epoll);
    if (call == DOORBELL_FUTEX)
        REAL(syscall)(SYS_futex, &sleepers->call, FUTEX_WAKE, 1);
    else if (call)
        doorbell_ring(call);
    if (epoll)
        doorbell_ring(epoll);
}

union one_descriptor {
    struct cmsghdr header;
    uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

int doorbell_send(uint64_t id, const void *data, size_t length, int fd)
{
    struct sockaddr_un name = name_of(id);
    struct iovec piece = {(void *)data, length};
    union one_descriptor control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    const struct msghdr message = {.msg_name = &name,
                                   .msg_namelen = NAME_LENGTH,
                                   .msg_iov = &piece,
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = fd < 0 ? 0 : sizeof control};
    return REAL(syscall)(SYS_sendmsg, mailbox.fd, &message, 0) < 0 ? -errno : 0;
}

/* There is room for exactly one descriptor, and the kernel closes the others. */
ssize_t doorbell_receive(const struct doorbell *doorbell, void *data, size_t size, uint64_t *sender,
                         int *fd)
{
    struct sockaddr_un name = {0};
    struct iovec piece = {data, size};
    union one_descriptor control = {0};
    struct msghdr message = {.msg_name = &name,
                             .msg_namelen = sizeof name,
                             .msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    const ssize_t length =
        REAL(syscall)(SYS_recvmsg, doorbell->fd, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    *fd = -1;
    if (length < 0)
        return -errno;
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    *sender = id_of(&name, message.msg_namelen);
    return length;
}
