/* One wait: it drives the stack, spins while that pays, as the loop does, and then sleeps. */
#include "preload/wait/wait.h"

#include <errno.h>

#include "event/loop.h"
#include "preload/frame/stack.h"
#include "preload/libc.h"
#include "preload/sockets/links.h"
#include "preload/thread/drive.h"
#include "preload/thread/signals.h"

/* How long a spin goes without asking the kernel. */
#define ASK_INTERVAL (10 * MICROSECOND)

static void on_change(struct observer *observer, unsigned events)
{
    const struct waiter *waiter = CONTAINER_OF(observer, struct waiter, observer);
    if (waiter->events && !(waiter->events & events))
        return;
    waiter->wait->woken = true;
    thread_wake(waiter->wait->thread);
}

void waiter_start(struct waiter *waiter, struct wait *wait, struct file *file, unsigned events)
{
    *waiter = (struct waiter){.observer.changed = on_change, .wait = wait, .events = events};
    wait->thread = &this_thread;
    list_append(&file->observers, &waiter->observer.node);
}

int wait_ask_kernel(const struct wait *wait)
{
    const int count = wait->kernel_count ? REAL(poll)(wait->kernel, wait->kernel_count, 0) : 0;
    if (count >= 0)
        return count;
    return errno == EINTR ? 0 : -errno;
}

static int interruption(const struct wait *wait)
{
    if (wait->kind == SLEEP_UNBROKEN)
        return 0;
    if (this_thread.cancel_asked)
        return -ERESTART;
    if (!this_thread.deferred)
        return 0;
    this_thread.borrowed.interrupted = true;
    return wait->kind == SLEEP_RESTARTABLE && !this_thread.forbids_restart ? -ERESTART : -EINTR;
}

static bool expects_kernel(void)
{
    return process_loop->now < process_loop->answer_due;
}

static bool should_spin(void)
{
    return process_loop && drive_take_news() && stack_wants_busy_poll(links_stack()) &&
           spin_is_advised(&process_loop->spin);
}

/* Until the stack has work. Returns as wait_ask_kernel() does. */
static int spin(const struct wait *wait, bool *worked)
{
    struct sheaf_loop *loop = process_loop;
    const uint64_t end = loop->now + SPIN_TIME;
    uint64_t next_ask = loop->now + ASK_INTERVAL;
    while (loop->now < wait->deadline && !lock_is_wanted() && !this_thread.deferred) {
        spin_pause();
        const bool asks = loop->now >= next_ask || expects_kernel();
        const int ready = asks ? wait_ask_kernel(wait) : 0;
        *worked = asks ? drive_with_kernel() : drive_stack();
        if (ready || *worked) {
            spin_hit(&loop->spin);
            return ready;
        }
        if (asks)
            next_ask = loop->now + ASK_INTERVAL;
        if (loop->now >= end) {
            spin_missed(&loop->spin);
            break;
        }
    }
    return 0;
}

int wait_run(struct wait *wait)
{
    struct doze doze = {.deadline = wait->deadline,
                        .kernel = wait->kernel,
                        .kernel_count = wait->kernel_count,
                        .eager = true,
                        .unbroken = wait->kind == SLEEP_UNBROKEN};
    uint64_t next_ask = 0;
    wait->woken = false;
    signals_borrow_mask(wait->mask);
    while (!wait->woken) {
        bool worked = drive_stack();
        if (wait->woken)
            break;
        int result = interruption(wait);
        const uint64_t now = drive_now();
        if (!result && now >= wait->deadline)
            result = -ETIMEDOUT;
        /* A stack that is busy for others must not hide the kernel's descriptors. */
        if (!result && next_ask && now >= next_ask)
            result = wait_ask_kernel(wait);
        if (now >= next_ask)
            next_ask = now + SPIN_TIME;
        if (!result && !worked && should_spin())
            result = spin(wait, &worked);
        if (!result && (!worked || lock_is_wanted()) && !wait->woken) {
            result = sleepers_doze(&doze);
            doze.eager = false;
        }
        if (result)
            return result;
    }
    return 0;
}

int sleep_on(struct file *file, uint64_t deadline, enum sleep_kind kind)
{
    struct wait wait = {.deadline = deadline, .kind = kind};
    struct waiter waiter;
    waiter_start(&waiter, &wait, file, 0);
    const int result = wait_run(&wait);
    waiter_stop(&waiter);
    return result;
}

bool wait_read_timeout(const struct timespec *time, uint64_t *timeout)
{
    *timeout = NEVER;
    if (!time)
        return true;
    if (time->tv_sec < 0 || (uint64_t)time->tv_nsec >= SECOND)
        return false;
    if ((uint64_t)time->tv_sec < NEVER / SECOND)
        *timeout = (uint64_t)time->tv_sec * SECOND + (uint64_t)time->tv_nsec;
    return true;
}

uint64_t wait_milliseconds(int timeout)
{
    return timeout < 0 ? NEVER : (uint64_t)timeout * MILLISECOND;
}

uint64_t wait_deadline(uint64_t now, uint64_t timeout)
{
    return now + MIN(timeout, NEVER - now);
}
