/*
 * The threads that sleep inside.
 *
 * A lookout sleeps in ppoll() on the loop's descriptor, and so does whoever waits for descriptors
 * of the kernel's. Each of those borrows a bell. All others sleep on a futex, so a thousand blocked
 * threads cost no descriptors.
 */
#include "preload/thread/sleep.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/internal_fd.h"
#include "preload/frame/stack.h"
#include "preload/libc.h"
#include "preload/thread/background.h"
#include "preload/thread/drive.h"

#define LOOKOUTS_MAX 2
#define IDLE_BELLS_MAX 16

/* With no descriptor left for a bell, a sleeper looks this often whether it was woken. */
#define DEAF_SLEEP MILLISECOND

static struct list sleepers = {{&sleepers.ends, &sleepers.ends}};
static struct thread *lookouts[LOOKOUTS_MAX];
static size_t lookout_count;
static int idle_bells[IDLE_BELLS_MAX];
static size_t idle_bell_count;

static struct thread *sleeper_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct thread, node);
}

static int borrow_bell(void)
{
    return idle_bell_count ? idle_bells[--idle_bell_count]
                           : internal_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void return_bell(int bell, bool rung)
{
    eventfd_t count = 0;
    if (bell < 0)
        return;
    if (rung)
        eventfd_read(bell, &count);
    if (idle_bell_count < IDLE_BELLS_MAX)
        idle_bells[idle_bell_count++] = bell;
    else
        close(bell);
}

/* Has the loop's descriptor tell of the next frame or timer. False if there is work already. */
static bool arm_loop(void)
{
    const uint64_t due = sheaf_loop_prepare(process_loop);
    if (due <= process_loop->now)
        return false;
    poller_wake_by(process_loop->poller, due);
    return true;
}

void sleepers_hand_over(void)
{
    if (!process_loop)
        return;
    drive_if_overdue();
    if (lookout_count) {
        /* This thread may have used up the wake-up that the lookout had asked the links for. */
        if (!arm_loop())
            thread_wake(lookouts[0]);
    } else if (sleepers_exist()) {
        thread_wake(sleeper_at(list_last(&sleepers)));
    } else {
        background_unpark();
    }
}

static int sleep_in_poll(const struct doze *doze, bool is_lookout, bool *loop_stirred)
{
    struct pollfd spare[DOZE_SPARE_FDS];
    struct pollfd *all = doze->kernel ? doze->kernel : spare;
    struct pollfd *ours = all + doze->kernel_count;
    ours[0] = (struct pollfd){is_lookout ? sheaf_loop_fd(process_loop) : -1, POLLIN, 0};
    ours[1] = (struct pollfd){this_thread.bell, POLLIN, 0};

    uint64_t left = NEVER;
    if (doze->deadline != NEVER) {
        const uint64_t now = sheaf_now();
        left = doze->deadline - MIN(now, doze->deadline);
    }
    if (this_thread.bell < 0)
        left = MIN(left, DEAF_SLEEP);
    const struct timespec time = {(time_t)(left / SECOND), (long)(left % SECOND)};
    const int count =
        REAL(ppoll)(all, doze->kernel_count + DOZE_SPARE_FDS, left == NEVER ? NULL : &time, NULL);
    if (count < 0)
        return errno == EINTR ? 0 : -errno;
    *loop_stirred = ours[0].revents != 0;
    return count - (ours[0].revents != 0) - (ours[1].revents != 0);
}

static void stand_down(const struct thread *thread)
{
    lookout_count--;
    if (lookouts[0] == thread)
        lookouts[0] = lookouts[lookout_count];
}

static int sleep_unlocked(const struct doze *doze, bool is_lookout)
{
    struct thread *self = &this_thread;
    const bool polls = is_lookout || doze->kernel_count;
    self->id = pthread_self();
    self->bell = polls ? borrow_bell() : -1;
    list_append(&sleepers, &self->node);
    if (is_lookout)
        lookouts[lookout_count++] = self;
    self->asleep = 1;
    lock_drop();

    int result = 0;
    bool loop_stirred = false;
    /* A signal that comes after this test wakes us. */
    if (doze->unbroken || !self->deferred) {
        if (polls)
            result = sleep_in_poll(doze, is_lookout, &loop_stirred);
        else
            futex_wait(&self->asleep, 1, doze->deadline);
    }
    const bool rung = !atomic_exchange(&self->asleep, 0);

    lock_take();
    if (is_lookout)
        stand_down(self);
    list_remove(&self->node);
    return_bell(self->bell, rung);
    if (loop_stirred)
        drive_with_kernel();
    return result;
}

int sleepers_doze(const struct doze *doze)
{
    if (!process_loop)
        return sleep_unlocked(doze, false);
    if (arm_loop())
        return sleep_unlocked(doze,
                              !lookout_count || (doze->eager && lookout_count < LOOKOUTS_MAX));
    /* A busy stack must not keep the lock from others. The next to leave will wake a sleeper. */
    return lock_is_wanted() ? sleep_unlocked(doze, false) : 0;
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
    lookout_count = 0;
    idle_bell_count = 0;
}
