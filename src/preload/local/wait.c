#include "preload/local/wait.h"

#include <sys/resource.h>

#include "event/busy_poll.h"
#include "preload/local/descriptors.h"
#include "preload/thread/timeout.h"

/* While channels have events, the kernel is asked only this often, unless it has had some lately.
 */
#define KERNEL_INTERVAL (32 * MICROSECOND)
#define KERNEL_BUSY_TIME MILLISECOND

/*
 * Busy polling must not cost more CPU than the kernel's way would have. Each wait earns about what
 * a message and a sleep cost there. A thread that has spent it all rests until it has earned the
 * most.
 */
#define SPIN_EARNING ((int64_t)(8 * MICROSECOND))
#define SPIN_CREDIT_MAX ((int64_t)(2 * MILLISECOND))

/* A thread that is preempted in two such series of waits in a row leaves its core to the others. */
#define SERIES_LENGTH 64
#define CONTENDED_WAITS 512

static _Thread_local struct {
    unsigned waits;
    long preemptions;
    bool was_preempted;
    struct spin spin;
    int64_t spin_debt;
    bool rests;
    bool expects_answer;
    uint64_t next_kernel_poll;
    uint64_t kernel_busy_until;
} thread;

void wait_expect_answer(void)
{
    thread.expects_answer = true;
}

bool wait_may_restart(void)
{
    for (uint64_t handled = this_thread.handled; handled; handled &= handled - 1) {
        struct sigaction action;
        if (REAL(sigaction)((int)lowest_bit(handled) + 1, NULL, &action) == 0 &&
            !(action.sa_flags & SA_RESTART))
            return false;
    }
    return true;
}

static int ready_count(const struct wait *wait)
{
    return wait->channels_ready + wait->kernel_ready;
}

/* The kernel may have had news of a channel's socket. */
static int after_kernel(struct wait *wait, int error)
{
    wait->must_ask = false;
    thread.next_kernel_poll = wait->now + KERNEL_INTERVAL;
    if (wait->kernel_ready)
        thread.kernel_busy_until = wait->now + KERNEL_BUSY_TIME;
    if (!error && !wait->channels_ready)
        wait->operations->look(wait);
    return error;
}

/* As in the kernel, a signal that only the call's mask allows stays pending if there are events. */
static int ask_kernel(struct wait *wait)
{
    return after_kernel(wait,
                        wait->operations->ask_kernel(wait, ready_count(wait) ? NULL : wait->mask));
}

static bool kernel_is_due(const struct wait *wait)
{
    return wait->must_ask || wait->now >= thread.next_kernel_poll ||
           wait->now < thread.kernel_busy_until;
}

static int busy_poll(struct wait *wait, uint64_t deadline)
{
    const uint64_t start = wait->now;
    const uint64_t end = MIN(deadline, start + SPIN_TIME);
    int error = 0;
    while (!error && !ready_count(wait) && wait->now < end && !this_thread.handled) {
        spin_pause();
        wait->now = sheaf_now();
        if (kernel_is_due(wait))
            error = ask_kernel(wait);
        else
            wait->operations->look(wait);
    }
    thread.spin_debt += (int64_t)MIN(wait->now - start, SPIN_TIME);
    if (wait->channels_ready)
        spin_hit(&thread.spin, SPIN_MISS_DEBT);
    else if (wait->now < deadline)
        spin_missed(&thread.spin);
    return error;
}

static void check_contention(void)
{
    struct rusage usage;
    if (getrusage(RUSAGE_THREAD, &usage) < 0)
        return;
    const bool was_preempted = usage.ru_nivcsw != thread.preemptions;
    if (was_preempted && thread.was_preempted)
        thread.spin.waits_to_skip = CONTENDED_WAITS;
    thread.was_preempted = was_preempted;
    thread.preemptions = usage.ru_nivcsw;
}

static bool may_busy_poll(void)
{
    if (++thread.waits % SERIES_LENGTH == 0)
        check_contention();
    thread.spin_debt = MAX(thread.spin_debt - SPIN_EARNING, 0);
    thread.rests = thread.spin_debt > (thread.rests ? 0 : SPIN_CREDIT_MAX);
    return !thread.rests && spin_is_advised(&thread.spin);
}

static int wait_until(struct wait *wait, uint64_t deadline)
{
    int error = 0;
    if (thread.expects_answer && may_busy_poll())
        error = busy_poll(wait, deadline);
    thread.expects_answer = false;
    for (bool is_over = false; !error && !ready_count(wait) && !is_over;) {
        if (this_thread.handled)
            return -EINTR;
        error = wait->operations->sleep(wait, deadline);
        wait->now = sheaf_now();
        error = after_kernel(wait, error);
        is_over = wait->now >= deadline;
    }
    return error;
}

int wait_run(struct wait *wait, uint64_t *timeout)
{

    wait->now = sheaf_now();
    const uint64_t deadline = timeout_to_deadline(wait->now, *timeout);
    int error = 0;
    if (wait->kernel_first)
        error = ask_kernel(wait);
    else
        wait->operations->look(wait);
    if (!error && *timeout && !ready_count(wait))
        error = wait_until(wait, deadline);
    else if (!wait->kernel_first && (!*timeout || kernel_is_due(wait)))
        error = ask_kernel(wait);
    if (!error && wait->must_ask && !ready_count(wait))
        error = ask_kernel(wait);
    *timeout = timeout_left(wait->now, deadline);
    return ready_count(wait) ? ready_count(wait) : error;
}
