#include "preload/thread/drive.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/libc.h"
#include "preload/thread/entry.h"
#include "preload/thread/resume.h"
#include "preload/thread/timeout.h"

#define DRIVE_INTERVAL (100 * MICROSECOND)
#define BACKLOG_INTERVAL (400 * MICROSECOND) /* far less than a ring's slots may stay borrowed */

struct sheaf_loop *process_loop;
struct sheaf_stack *process_stack;

static atomic_uint program_rounds; /* those that the program's own threads have run */
static _Thread_local bool is_background;
static _Atomic uint32_t is_parked; /* the background thread's futex */
static uint64_t latest_round;

static bool record_round(int work)
{
    /* The lock keeps other writers out, so this needs no atomic addition. */
    const unsigned rounds = atomic_load_explicit(&program_rounds, memory_order_relaxed);
    atomic_store_explicit(&program_rounds, rounds + !is_background, memory_order_relaxed);
    latest_round = loop_now(process_loop);
    return work > 0;
}

bool drive_stack(void)
{
    return process_loop && record_round(loop_step(process_loop));
}

bool drive_with_kernel(void)
{
    return process_loop && record_round(sheaf_loop_run(process_loop, 0));
}

bool drive_busy_poll(uint64_t deadline, busy_poll_check *check, void *context)
{
    return process_loop && record_round(loop_busy_poll(process_loop, deadline, check, context));
}

static bool is_backlogged(void)
{
    if (!stack_should_read_first(process_stack))
        return false;
    stack_update_time(process_stack);
    return loop_now(process_loop) - latest_round < BACKLOG_INTERVAL;
}

void drive_unless_backlogged(void)
{
    if (process_loop && !is_backlogged())
        drive_stack();
}

/*
 * ---- Sleeping ----
 *
 * A watcher sleeps in ppoll() on the loop's descriptor. A thread that waits for the kernel's
 * descriptors sleeps in ppoll() too, and each of these has an eventfd for the time, by which others
 * wake it. All other threads sleep on a futex, so a thousand blocked threads cost no descriptors.
 */

#define WATCHERS_MAX 2
#define SPARE_WAKE_FDS_MAX 16

/* A thread that cannot get an eventfd checks this often whether it was woken. */
#define NO_WAKE_FD_TIMEOUT MILLISECOND

static struct list sleepers = {{&sleepers.ends, &sleepers.ends}};
static struct thread *watchers[WATCHERS_MAX];
static size_t watcher_count;
static int spare_wake_fds[SPARE_WAKE_FDS_MAX];
static size_t spare_wake_fd_count;

/* A wake descriptor that its sleeper is to leave open and forget. */
static _Atomic uint32_t unwanted_wake_fd = UINT32_MAX;

static int get_wake_fd(void)
{
    return spare_wake_fd_count ? spare_wake_fds[--spare_wake_fd_count]
                               : descriptor_hide(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void put_wake_fd(int wake_fd, bool was_woken)
{
    eventfd_t count = 0;
    if (wake_fd < 0)
        return;
    if ((uint32_t)wake_fd == unwanted_wake_fd) {
        unwanted_wake_fd = UINT32_MAX;
        futex_wake(&unwanted_wake_fd);
        return;
    }
    if (was_woken)
        eventfd_read(wake_fd, &count);
    if (spare_wake_fd_count < SPARE_WAKE_FDS_MAX)
        spare_wake_fds[spare_wake_fd_count++] = wake_fd;
    else
        close(wake_fd);
}

static void wake_step(void *thread)
{
    thread_wake(thread);
}

void sleeper_wake(struct thread *thread)
{
    if (atomic_load_explicit(&thread->asleep, memory_order_relaxed))
        resume_run_step(wake_step, thread);
}

static void unpark(void *unused)
{
    (void)unused;
    is_parked = 0;
    futex_wake(&is_parked);
}

void sleepers_hand_over(void)
{
    if (!process_loop)
        return;
    /* This is for calls that never wait, such as a series of writes. It does not read the clock. */
    if (loop_now(process_loop) - latest_round >= DRIVE_INTERVAL)
        drive_unless_backlogged();
    if (watcher_count) {
        /* This thread may have consumed the notification that the watcher asked the links for. */
        if (!loop_arm_descriptor(process_loop))
            sleeper_wake(watchers[0]);
    } else if (!list_is_empty(&sleepers)) {
        sleeper_wake(CONTAINER_OF(list_last(&sleepers), struct thread, node));
    } else if (atomic_load_explicit(&is_parked, memory_order_relaxed)) {
        resume_run_step(unpark, NULL);
    }
}

static uint64_t time_left(const struct sleep *sleep)
{
    return sleep->deadline == NEVER ? NEVER : timeout_left(sheaf_now(), sleep->deadline);
}

static int sleep_in_poll(const struct sleep *sleep, bool is_watcher, bool *is_loop_ready)
{
    struct pollfd spare[SLEEP_SPARE_FDS];
    struct pollfd *all = sleep->kernel ? sleep->kernel : spare;
    struct pollfd *ours = all + sleep->kernel_count;
    ours[0] = (struct pollfd){is_watcher ? sheaf_loop_fd(process_loop) : -1, POLLIN, 0};
    ours[1] = (struct pollfd){this_thread.wake_fd, POLLIN, 0};

    uint64_t left = time_left(sleep);
    if (this_thread.wake_fd < 0)
        left = MIN(left, NO_WAKE_FD_TIMEOUT);
    const struct timespec time = timespec_of(left);
    const int count =
        REAL(ppoll)(all, sleep->kernel_count + SLEEP_SPARE_FDS, left == NEVER ? NULL : &time, NULL);
    if (count < 0)
        return errno == EINTR ? 0 : -errno;
    *is_loop_ready = ours[0].revents != 0;
    return count - (ours[0].revents != 0) - (ours[1].revents != 0);
}

static int sleep_unlocked(const struct sleep *sleep, bool is_watcher)
{
    struct thread *self = &this_thread;
    const bool polls = is_watcher || sleep->kernel_count;
    self->id = pthread_self();
    self->wake_fd = polls ? get_wake_fd() : -1;
    list_append(&sleepers, &self->node);
    if (is_watcher)
        watchers[watcher_count++] = self;
    self->asleep = 1;
    lock_drop();

    int result = 0;
    bool is_loop_ready = false;
    /* A signal that comes after this test wakes us. */
    if (sleep->uninterruptible || !self->deferred) {
        if (polls)
            result = sleep_in_poll(sleep, is_watcher, &is_loop_ready);
        else
            futex_wait(&self->asleep, 1, time_left(sleep));
    }
    const bool was_woken = !atomic_exchange(&self->asleep, 0);

    lock_take();
    watcher_count -= is_watcher;
    if (is_watcher && watchers[0] == self)
        watchers[0] = watchers[watcher_count];
    list_remove(&self->node);
    put_wake_fd(self->wake_fd, was_woken);
    if (is_loop_ready)
        drive_with_kernel();
    return result;
}

int sleep_once(const struct sleep *sleep)
{
    if (!process_loop)
        return sleep_unlocked(sleep, false);
    if (loop_arm_descriptor(process_loop))
        return sleep_unlocked(sleep, !watcher_count ||
                                         (sleep->expects_event && watcher_count < WATCHERS_MAX));
    /* A busy stack must not starve others of the lock. The next thread to leave wakes a sleeper. */
    return lock_is_wanted() ? sleep_unlocked(sleep, false) : 0;
}

bool sleepers_use(int fd)
{
    LIST_EACH (node, &sleepers) {
        if (CONTAINER_OF(node, struct thread, node)->wake_fd == fd)
            return true;
    }
    for (size_t i = 0; i < spare_wake_fd_count; i++) {
        if (spare_wake_fds[i] == fd)
            return true;
    }
    return false;
}

void sleepers_give_up(int fd)
{
    for (;;) {
        for (size_t i = 0; i < spare_wake_fd_count; i++) {
            if (spare_wake_fds[i] == fd)
                spare_wake_fds[i] = spare_wake_fds[--spare_wake_fd_count];
        }
        if (!sleepers_use(fd))
            return;
        unwanted_wake_fd = (uint32_t)fd;
        LIST_EACH (node, &sleepers)
            thread_wake(CONTAINER_OF(node, struct thread, node));
        lock_drop();
        futex_wait(&unwanted_wake_fd, (uint32_t)fd, MILLISECOND);
        lock_take();
    }
}

void sleepers_abandon(void)
{
    LIST_EACH (node, &sleepers)
        CONTAINER_OF(node, struct thread, node)->asleep = 0;
    list_init(&sleepers);
    watcher_count = 0;
}

struct thread *sleepers_find(pthread_t id)
{
    LIST_EACH (node, &sleepers) {
        struct thread *sleeper = CONTAINER_OF(node, struct thread, node);
        if (pthread_equal(sleeper->id, id))
            return sleeper;
    }
    return NULL;
}

/*
 * ---- The background thread ----
 *
 * While the program drives the stack, this thread only wakes now and then to read one counter,
 * without the lock. If the counter has not moved and a thread of the program sleeps inside, that
 * one watches the loop, and this one parks until it leaves. Otherwise the program is busy
 * elsewhere, and this one drives until the program does so again. It never busy-polls.
 */

/* The interval between two checks doubles while the program keeps driving. */
#define CHECK_INTERVAL_MIN MILLISECOND
#define CHECK_INTERVAL_MAX (4 * MILLISECOND)
#define AIO_CHECK_INTERVAL_MIN (100 * MICROSECOND)
#define AIO_CHECK_INTERVAL_MAX MILLISECOND

static atomic_int requests;
static pthread_t background_thread;
static _Atomic uint32_t background; /* its thread ID, or 0. It ends once this is not its own. */
static _Thread_local uint32_t own_id;
static void (*start_hook)(void);

static bool must_stop(void)
{
    return background != own_id;
}

void background_count_requests(int change)
{
    atomic_store_explicit(&requests, requests + change, memory_order_relaxed);
}

static void wait_while_program_drives(void)
{
    uint64_t interval = requests ? AIO_CHECK_INTERVAL_MIN : CHECK_INTERVAL_MIN;
    for (;;) {
        const unsigned before = program_rounds;
        futex_wait(&is_parked, 0, interval);
        if (program_rounds == before || must_stop())
            return;
        interval = MIN(2 * interval, requests ? AIO_CHECK_INTERVAL_MAX : CHECK_INTERVAL_MAX);
    }
}

static void drive_until_program_does(void)
{
    const unsigned before = program_rounds;
    do {
        if (!drive_stack())
            sleep_once(&(struct sleep){.deadline = NEVER});
    } while (program_rounds == before && !lock_is_wanted() && !must_stop());
}

static void *run_background(void *unused)
{
    is_background = true;
    pthread_setname_np(pthread_self(), "sheaf");
    /* The thread that started this one holds the lock for it. */
    this_thread.inside = true;
    if (start_hook)
        start_hook();
    this_thread.inside = false;
    background_thread = pthread_self();
    own_id = (uint32_t)gettid();
    background = own_id;
    futex_wake(&background);
    while (!must_stop()) {
        wait_while_program_drives();
        preload_enter();
        if (!must_stop() && list_is_empty(&sleepers))
            drive_until_program_does();
        else if (!must_stop())
            is_parked = 1;
        preload_leave();
        while (is_parked && !must_stop())
            futex_wait(&is_parked, 1, NEVER);
    }
    return unused;
}

int background_start(void)
{
    const int result = thread_start(NULL, run_background, NULL);
    while (result == 0 && !background)
        futex_wait(&background, 0, NEVER);
    return result;
}

void background_stop(void)
{
    const pid_t id = (pid_t)atomic_exchange(&background, 0);
    if (!id)
        return;
    struct thread *sleeper = sleepers_find(background_thread);
    if (sleeper)
        thread_wake(sleeper);
    unpark(NULL);
    lock_drop();
    while (REAL(syscall)(SYS_tgkill, getpid(), id, 0) == 0)
        thread_wait_for_end(id);
    lock_take();
}

pid_t background_id(void)
{
    return (pid_t)background;
}

void background_set_start_hook(void (*hook)(void))
{
    start_hook = hook;
}

void drive_after_fork(void)
{
    list_init(&sleepers);
    watcher_count = 0;
    spare_wake_fd_count = 0;
    is_parked = 0;
    requests = 0;
    background = 0;
}
