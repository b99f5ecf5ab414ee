#include "preload/wait/wait.h"

#include "preload/libc.h"
#include "preload/thread/resume.h"
#include "preload/thread/thread.h"
#include "preload/thread/timeout.h"

/* While Sheaf has events or work, the kernel's descriptors are polled only this often. */
#define KERNEL_POLL_INTERVAL (64 * MICROSECOND)

static void wake_waiter(struct wait_entry *entry, unsigned events)
{
    const struct waiter *waiter = CONTAINER_OF(entry, struct waiter, entry);
    if (waiter->events && !(waiter->events & events))
        return;
    waiter->wait->woken = true;
    sleeper_wake(waiter->wait->thread);
}

static void add_waiters(struct wait *wait)
{
    wait->thread = &this_thread;
    for (size_t i = 0; i < wait->waiter_count; i++) {
        struct waiter *waiter = &wait->waiters[i];
        waiter->wait = wait;
        waiter->entry = (struct wait_entry){.wake = wake_waiter};
        if (waiter->queue)
            list_append(waiter->queue, &waiter->entry.node);
    }
}

static void remove_waiters(const struct wait *wait)
{
    for (size_t i = 0; i < wait->waiter_count; i++)
        list_remove(&wait->waiters[i].entry.node);
}

/* Returns how many of the kernel's descriptors are ready now, or -errno. */
static int poll_kernel(const struct wait *wait)
{
    const struct sleep *sleep = &wait->sleep;
    const int count =
        sleep->kernel_count ? or_errno(REAL(poll)(sleep->kernel, sleep->kernel_count, 0)) : 0;
    return count == -EINTR ? 0 : count;
}

static int interruption(const struct wait *wait)
{
    if (wait->kind == WAIT_UNINTERRUPTIBLE)
        return 0;
    if (this_thread.cancel_requested)
        return -ERESTART;
    if (!this_thread.deferred)
        return 0;
    this_thread.temporary.interrupted = true;
    return wait->kind == WAIT_RESTARTABLE && !this_thread.forbids_restart ? -ERESTART : -EINTR;
}

/* Unlike a round of the loop, this changes nothing, so a thread that is killed here can resume. */
static void spin_while_quiet(void *unused)
{
    (void)unused;
    loop_pause_while_quiet(process_loop);
}

static int check_while_busy_polling(void *context, bool ask_kernel)
{
    struct wait *wait = context;
    if (!ask_kernel)
        resume_run_step(spin_while_quiet, NULL);
    if (lock_is_wanted() || this_thread.deferred)
        return -1;
    wait->kernel_ready = ask_kernel ? poll_kernel(wait) : 0;
    return wait->kernel_ready != 0;
}

/* Returns 0 once a waiter is woken, how many of the kernel's descriptors are ready, or -errno. */
static int wait_once(struct wait *wait)
{
    uint64_t next_kernel_poll = 0;
    wait->woken = false;
    wait->kernel_ready = 0;
    wait->sleep.expects_event = true;
    wait->sleep.uninterruptible = wait->kind == WAIT_UNINTERRUPTIBLE;
    signals_use_mask(wait->mask);
    while (!wait->woken) {
        bool worked = drive_stack();
        if (wait->woken)
            break;
        int result = interruption(wait);
        const uint64_t now = drive_now();
        if (!result && now >= wait->sleep.deadline)
            result = -ETIMEDOUT;
        /* A stack that is busy for other threads must not hide the kernel's descriptors. */
        if (!result && next_kernel_poll && now >= next_kernel_poll)
            result = poll_kernel(wait);
        if (now >= next_kernel_poll)
            next_kernel_poll = now + KERNEL_POLL_INTERVAL;
        if (!result && !worked) {
            worked = drive_busy_poll(wait->sleep.deadline, check_while_busy_polling, wait);
            result = wait->kernel_ready;
        }
        if (!result && (!worked || lock_is_wanted()) && !wait->woken) {
            result = sleep_once(&wait->sleep);
            wait->sleep.expects_event = false;
        }
        if (result)
            return result;
    }
    return 0;
}

int wait_on(struct list *queue, uint64_t deadline, enum wait_kind kind)
{
    struct waiter waiter = {.queue = queue};
    struct wait wait = {&waiter, 1, .sleep.deadline = deadline, .kind = kind};
    add_waiters(&wait);
    const int result = wait_once(&wait);
    remove_waiters(&wait);
    return result;
}

int wait_for_kernel(int fd, short events)
{
    struct pollfd polled[1 + SLEEP_SPARE_FDS] = {{fd, events, 0}};
    struct wait wait = {.sleep = {NEVER, polled, .kernel_count = 1}, .kind = WAIT_RESTARTABLE};
    add_waiters(&wait);
    const int result = wait_once(&wait);
    return MIN(result, 0);
}

static int wait_and_collect(struct wait *wait, wait_collector *collect)
{
    int result = 0;
    add_waiters(wait);
    while (result == 0 && (result = wait_once(wait)) >= 0) {
        if (result > 0)
            this_thread.next_kernel_poll = 0;
        result = collect(wait);
    }
    remove_waiters(wait);
    if (result != -ETIMEDOUT)
        return result;
    drive_with_kernel();
    /* `next_kernel_poll` stays, or a poll() that always follows this would never ask the kernel. */
    result = poll_kernel(wait);
    return result < 0 ? result : collect(wait);
}

int wait_for_events(struct wait *wait, uint64_t *timeout, wait_collector *collect)
{
    if (*timeout)
        drive_unless_backlogged();
    else
        drive_with_kernel();
    const uint64_t start = drive_now();
    int result = collect(wait);
    if (wait->sleep.kernel_count &&
        (!result || !*timeout || start >= this_thread.next_kernel_poll)) {
        result = poll_kernel(wait);
        this_thread.next_kernel_poll = result ? 0 : start + KERNEL_POLL_INTERVAL;
        result = result < 0 ? result : collect(wait);
    }
    if (result || (!*timeout && !wait->mask))
        return result;

    wait->sleep.deadline = timeout_to_deadline(start, *timeout);
    result = wait_and_collect(wait, collect);
    *timeout = timeout_left(drive_now(), wait->sleep.deadline);
    return result;
}
