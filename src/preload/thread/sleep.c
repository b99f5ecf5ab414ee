/*
 * A watcher sleeps in ppoll() on the loop's descriptor. A thread that waits for the kernel's
 * descriptors sleeps in ppoll() too, and each of these has an eventfd for the time, by which others
 * wake it. All other threads sleep on a futex, so a thousand blocked threads cost no descriptors.
 */
#include "preload/thread/sleep.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/internal_fd.h"
#include "preload/libc.h"
#include "preload/thread/background.h"
#include "preload/thread/drive.h"
#include "preload/thread/lock.h"
#include "preload/thread/timeout.h"

#define WATCHERS_MAX 2
#define SPARE_WAKE_FDS_MAX 16

/* A thread that cannot get an eventfd checks this often whether it was woken. */
#define NO_WAKE_FD_TIMEOUT MILLISECOND

static struct list sleepers = {{&sleepers.ends, &sleepers.ends}};
static struct thread *watchers[WATCHERS_MAX];
static size_t watcher_count;
static int spare_wake_fds[SPARE_WAKE_FDS_MAX];
static size_t spare_wake_fd_count;

static struct thread *sleeper_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct thread, node);
}

static int get_wake_fd(void)
{
    return spare_wake_fd_count ? spare_wake_fds[--spare_wake_fd_count]
                               : internal_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void put_wake_fd(int wake_fd, bool was_woken)
{
    eventfd_t count = 0;
    if (wake_fd < 0)
        return;
    if (was_woken)
        eventfd_read(wake_fd, &count);
    if (spare_wake_fd_count < SPARE_WAKE_FDS_MAX)
        spare_wake_fds[spare_wake_fd_count++] = wake_fd;
    else
        close(wake_fd);
}

void sleepers_hand_over(void)
{
    if (!process_loop)
        return;
    drive_if_overdue();
    if (watcher_count) {
        /* This thread may have consumed the notification that the watcher asked the links for. */
        if (!loop_arm_descriptor(process_loop))
            thread_wake(watchers[0]);
    } else if (sleepers_exist()) {
        thread_wake(sleeper_at(list_last(&sleepers)));
    } else {
        background_unpark();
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

static void remove_watcher(const struct thread *thread)
{
    watcher_count--;
    if (watchers[0] == thread)
        watchers[0] = watchers[watcher_count];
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
    if (is_watcher)
        remove_watcher(self);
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

bool sleepers_exist(void)
{
    return !list_is_empty(&sleepers);
}

struct thread *sleepers_find(pthread_t id)
{
    LIST_EACH (node, &sleepers) {
        if (pthread_equal(sleeper_at(node)->id, id))
            return sleeper_at(node);
    }
    return NULL;
}

void sleepers_after_fork(void)
{
    list_init(&sleepers);
    watcher_count = 0;
    spare_wake_fd_count = 0;
}
