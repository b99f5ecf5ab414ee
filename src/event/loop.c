/* The loop polls while there is work, busy-polls a little when that pays, and otherwise sleeps. */
#include "event/loop.h"

#include <errno.h>
#include <stdlib.h>

/* How long a loop that is awake goes without the system call that polls its descriptors. */
#define DESCRIPTOR_POLL_INTERVAL (64 * MICROSECOND)

/* The same while it busy-polls for a caller that has descriptors of its own. */
#define CHECK_INTERVAL (10 * MICROSECOND)

/* Going to sleep and waking take longer than this. */
#define SLEEP_MIN (3 * MICROSECOND)

#define QUIET_PAUSES 32

int sheaf_loop_new(struct sheaf_loop **loop)
{
    struct sheaf_loop *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    const int result = poller_new(&made->poller);
    if (result < 0) {
        free(made);
        return result;
    }
    made->runner = made;
    list_init(&made->stacks);
    list_init(&made->handles);
    list_init(&made->deferred);
    made->now = sheaf_now();
    timer_wheel_init(&made->timers, made->now);
    *loop = made;
    return 0;
}

static struct sheaf_stack *stack_of_node(struct list_node *node)
{
    return CONTAINER_OF(node, struct loop_stack, node)->stack;
}

static struct loop_stack *stack_to_free(const struct sheaf_loop *loop)
{
    LIST_EACH (node, &loop->stacks) {
        struct loop_stack *entry = CONTAINER_OF(node, struct loop_stack, node);
        if (!entry->is_ending)
            return entry;
    }
    return NULL;
}

/* If a handler calls this, it is called again when the run or the poll of that stack ends. */
void sheaf_loop_free(struct sheaf_loop *loop)
{
    if (!loop)
        return;
    loop->is_ending = true;
    if (loop->running)
        return;
    /* Stacks go first, since their last completions may still use a watch. */
    loop->running = true;
    for (struct loop_stack *entry; (entry = stack_to_free(loop));) {
        entry->is_ending = true;
        sheaf_stack_free(entry->stack);
    }
    loop->running = false;
    if (!list_is_empty(&loop->stacks))
        return;
    for (struct loop_handle *last; (last = LIST_LAST_OF(&loop->handles, struct loop_handle, node));)
        last->free(last);
    poller_free(loop->poller);
    free(loop);
}

int sheaf_loop_fd(const struct sheaf_loop *loop)
{
    return poller_fd(loop->poller);
}

/* Has every link ask for a wake-up. Returns when the loop must run next if none comes. */
static uint64_t prepare_sleep(struct sheaf_loop *loop)
{
    uint64_t earliest = NEVER;
    LIST_EACH (node, &loop->stacks) {
        struct sheaf_stack *stack = stack_of_node(node);
        if (!stack_prepare_sleep(stack))
            return 0;
        const uint64_t deadline = sheaf_stack_deadline(stack);
        earliest = MIN(earliest, deadline);
    }
    return list_is_empty(&loop->deferred) ? MIN(earliest, loop->timers.next) : 0;
}

uint64_t sheaf_loop_prepare(struct sheaf_loop *loop)
{
    poller_wake_by(loop->poller, loop->timers.next);
    return prepare_sleep(loop);
}

bool loop_arm_descriptor(struct sheaf_loop *loop)
{
    const uint64_t due = prepare_sleep(loop);
    if (due <= loop->now)
        return false;
    poller_wake_by(loop->poller, due);
    return true;
}

/* Returns whether any stack had work, and leaves `now` fresh. */
static bool poll_stacks(struct sheaf_loop *loop)
{
    bool worked = false;
    loop->next_stack = list_first(&loop->stacks);
    if (!loop->next_stack)
        loop->now = sheaf_now();
    while (loop->next_stack) {
        struct list_node *node = loop->next_stack;
        loop->next_stack = list_next(&loop->stacks, node);
        worked |= sheaf_stack_poll(stack_of_node(node)) > 0;
    }
    return worked;
}

/* Waits for descriptors until `deadline` and runs the ready ones. Returns how many, or an error. */
static int poll_descriptors(struct sheaf_loop *loop, uint64_t deadline)
{
    const int ready = poller_collect(loop->poller, deadline);
    /* Handlers arm timers, which must not count from before the sleep. */
    if (deadline || ready > 0) {
        if (list_is_empty(&loop->stacks))
            loop->now = sheaf_now();
        LIST_EACH (node, &loop->stacks)
            stack_update_time(stack_of_node(node));
    }
    loop->next_descriptor_poll = loop->now + DESCRIPTOR_POLL_INTERVAL;
    return ready > 0 ? poller_dispatch(loop->poller) : ready;
}

int loop_run_deferred(struct sheaf_loop *loop)
{
    struct list_node last;
    int count = 0;
    list_append(&loop->deferred, &last);
    for (struct list_node *node; (node = list_pop(&loop->deferred)) != &last; count++) {
        struct deferred_work *work = CONTAINER_OF(node, struct deferred_work, node);
        work->run(work);
    }
    return count;
}

/* `io` is the work that stacks and descriptors had in this round. Returns all of its work. */
static int finish_round(struct sheaf_loop *loop, int io)
{
    int work = io;
    loop->had_io |= io > 0;
    if (loop->now >= loop->timers.next)
        work += (int)timer_wheel_run(&loop->timers, loop->now);
    if (!list_is_empty(&loop->deferred))
        work += loop_run_deferred(loop);
    return work;
}

/* A round that starts with the descriptors, so that the stacks do the work which those announce. */
static int wait_and_step(struct sheaf_loop *loop, uint64_t deadline)
{
    const int ran = poll_descriptors(loop, deadline);
    return ran < 0 ? ran : finish_round(loop, ran + poll_stacks(loop));
}

int loop_step(struct sheaf_loop *loop)
{
    int io = poll_stacks(loop);
    if (loop->now >= loop->next_descriptor_poll) {
        const int ran = poll_descriptors(loop, 0);
        if (ran > 0)
            io = ran + poll_stacks(loop);
    }
    return finish_round(loop, io);
}

/* Returns whether any stack is worth busy polling, and notes whether those have sent data. */
static bool review_stacks(struct sheaf_loop *loop)
{
    bool is_worth_it = false;
    uint64_t bytes_sent = 0;
    LIST_EACH (node, &loop->stacks) {
        if (stack_wants_busy_poll(stack_of_node(node))) {
            is_worth_it = true;
            bytes_sent += stack_bytes_sent(stack_of_node(node));
        }
    }
    if (bytes_sent != loop->bytes_sent)
        loop->sent_until = loop->now + 2 * SPIN_TIME;
    loop->bytes_sent = bytes_sent;
    return is_worth_it;
}

/* How long this wait may spin. */
static uint64_t choose_spin_time(struct sheaf_loop *loop)
{
    const bool has_links = review_stacks(loop);
    if (loop->now < MAX(loop->answer_due, loop->sent_until) && spin_is_advised(&loop->spin))
        return SPIN_TIME;
    return has_links && spin_is_advised(&loop->brief_spin) ? SLEEP_COST : 0;
}

/* A spin that a timer of our own has ended is a miss too, since a sleep would have done. */
static void judge_spin(struct sheaf_loop *loop, uint64_t start, uint64_t limit, bool is_hit)
{
    const uint64_t spent = loop->now - start;
    if (is_hit && spent < SLEEP_COST) {
        spin_hit(&loop->brief_spin, SPIN_MISS_DEBT);
        loop->brief_spin.waits_to_skip = 0;
    } else if (spent >= SLEEP_COST && limit == SLEEP_COST) {
        spin_missed(&loop->brief_spin);
    }
    if (limit == SLEEP_COST)
        return;
    if (is_hit)
        spin_hit(&loop->spin, start < loop->answer_due ? SPIN_MISS_DEBT : 1);
    else if (spent >= SLEEP_COST)
        spin_missed(&loop->spin);
}

void loop_pause_while_quiet(const struct sheaf_loop *loop)
{
    for (unsigned checks = 0; checks < QUIET_PAUSES && !list_is_empty(&loop->stacks);) {
        spin_pause();
        LIST_EACH (node, &loop->stacks) {
            if (!stack_is_quiet(stack_of_node(node)))
                return;
            checks++;
        }
    }
}

int loop_busy_poll(struct sheaf_loop *loop, uint64_t deadline, busy_poll_check *check,
                   void *context)
{
    const uint64_t limit = loop->had_io ? choose_spin_time(loop) : 0;
    loop->had_io = false;
    if (!limit)
        return 0;
    const uint64_t start = loop->now;
    const bool expects_answer = start < loop->answer_due;
    uint64_t next_check = check ? start + CHECK_INTERVAL : NEVER;
    int ready = 0;
    int work = 0;
    while (!ready && !work && loop->now < MIN(deadline, start + limit)) {
        const bool asks_kernel = expects_answer || loop->now >= next_check;
        if (check)
            ready = check(context, asks_kernel);
        else if (!asks_kernel)
            loop_pause_while_quiet(loop);
        if (ready < 0)
            return 0;
        if (asks_kernel)
            loop->next_descriptor_poll = 0;
        const uint64_t before = loop->now;
        work = loop_step(loop);
        /* An empty round that took longer has lost its CPU meanwhile. */
        loop->spin_time += work ? 0 : MIN(loop->now - before, SLEEP_COST);
        if (loop->now >= next_check && asks_kernel)
            next_check = loop->now + CHECK_INTERVAL;
    }
    judge_spin(loop, start, limit, ready || loop->had_io);
    return work;
}

static int sleep_and_step(struct sheaf_loop *loop, uint64_t deadline)
{
    const uint64_t due = prepare_sleep(loop);
    const uint64_t wake = MIN(due, deadline);
    return wake <= loop->now + SLEEP_MIN ? loop_step(loop) : wait_and_step(loop, wake);
}

static int run(struct sheaf_loop *loop, uint64_t deadline)
{
    const bool may_wait = deadline && list_is_empty(&loop->deferred);
    int work = may_wait ? loop_step(loop) : wait_and_step(loop, 0);
    if (!work && loop->now < deadline)
        work = loop_busy_poll(loop, deadline, NULL, NULL);
    while (!work && loop->now < deadline)
        work = sleep_and_step(loop, deadline);
    return work;
}

int sheaf_loop_run(struct sheaf_loop *loop, uint64_t deadline)
{
    if (loop->running)
        return -EBUSY;
    loop->running = true;
    const int work = run(loop, deadline);
    loop->running = false;
    if (loop->is_ending)
        sheaf_loop_free(loop);
    return work;
}
