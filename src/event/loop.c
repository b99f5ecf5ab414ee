/* The event loop: it polls while there is work, spins a little when that pays, and else sleeps. */
#include "event/loop.h"

#include <errno.h>
#include <stdlib.h>

#include "os/clock.h"

/* How long a loop that is awake goes without a system call to look at its descriptors. */
#define LOOK_INTERVAL (64 * MICROSECOND)

/* Going to sleep and waking take longer than this. */
#define SLEEP_MIN (3 * MICROSECOND)

uint64_t sheaf_now(void)
{
    return clock_now();
}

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
    grant_table_init(&made->grants, GRANT_PAGES_MAX);
    list_init(&made->members);
    list_init(&made->watches);
    *loop = made;
    return 0;
}

static struct member *member_to_end(const struct sheaf_loop *loop)
{
    LIST_EACH (node, &loop->members) {
        struct member *member = CONTAINER_OF(node, struct member, node);
        if (!member->is_ending)
            return member;
    }
    return NULL;
}

/* From a handler it is called again, at the end of the run or of the stack that is being polled. */
void sheaf_loop_free(struct sheaf_loop *loop)
{
    if (!loop)
        return;
    loop->is_ending = true;
    if (loop->running)
        return;
    /* Stacks go first, since their last completions may still use a watch. */
    loop->running = true;
    for (struct member *member; (member = member_to_end(loop));) {
        member->is_ending = true;
        sheaf_stack_free(member->stack);
    }
    loop->running = false;
    if (!list_is_empty(&loop->members))
        return;
    loop_free_watches(loop);
    poller_free(loop->poller);
    free(loop);
}

int sheaf_loop_fd(const struct sheaf_loop *loop)
{
    return poller_fd(loop->poller);
}

uint64_t sheaf_loop_prepare(struct sheaf_loop *loop)
{
    uint64_t earliest = NEVER;
    LIST_EACH (node, &loop->members) {
        struct sheaf_stack *stack = member_stack(node);
        if (!stack_prepare_sleep(stack))
            return 0;
        const uint64_t deadline = sheaf_stack_deadline(stack);
        earliest = MIN(earliest, deadline);
    }
    return earliest;
}

/* Returns whether any stack had work, and leaves `now` fresh. */
static bool poll_stacks(struct sheaf_loop *loop)
{
    bool worked = false;
    loop->next_member = list_first(&loop->members);
    if (!loop->next_member)
        loop->now = clock_now();
    while (loop->next_member) {
        struct list_node *node = loop->next_member;
        loop->next_member = list_next(&loop->members, node);
        worked |= sheaf_stack_poll(member_stack(node)) > 0;
    }
    return worked;
}

/* Waits for descriptors until `deadline` and runs the ready ones. Returns how many, or an error. */
static int look(struct sheaf_loop *loop, uint64_t deadline)
{
    const int ready = poller_collect(loop->poller, deadline);
    if (ready <= 0) {
        loop->next_look = loop->now + LOOK_INTERVAL;
        return ready;
    }
    /* Drivers and the caller's handlers arm timers, which must not count from before a sleep. */
    LIST_EACH (node, &loop->members)
        stack_update_time(member_stack(node));
    loop->next_look = loop->now + LOOK_INTERVAL;
    return poller_dispatch(loop->poller);
}

/* A look at the descriptors, then the poll that does the work which they announced. */
static int look_and_poll(struct sheaf_loop *loop, uint64_t deadline)
{
    const int ran = look(loop, deadline);
    return ran < 0 ? ran : ran + poll_stacks(loop);
}

int loop_step(struct sheaf_loop *loop)
{
    const bool worked = poll_stacks(loop);
    if (loop->now < loop->next_look)
        return worked;
    const int ran = look(loop, 0);
    return ran > 0 ? ran + poll_stacks(loop) : MAX(ran, 0) + worked;
}

static bool expects_answer(const struct sheaf_loop *loop)
{
    return loop->now < loop->answer_due;
}

static bool worth_spinning(struct sheaf_loop *loop)
{
    if (expects_answer(loop))
        return true;
    LIST_EACH (node, &loop->members) {
        if (stack_worth_spinning(member_stack(node)))
            return true;
    }
    return false;
}

static int spin(struct sheaf_loop *loop, uint64_t deadline)
{
    const uint64_t end = loop->now + SPIN_TIME;
    const bool on_descriptors = expects_answer(loop);
    while (loop->now < deadline) {
        spin_pause();
        if (on_descriptors)
            loop->next_look = 0;
        const int work = loop_step(loop);
        if (work) {
            spin_hit(&loop->spin);
            return work;
        }
        if (loop->now >= end) {
            spin_missed(&loop->spin);
            break;
        }
    }
    return 0;
}

/* One sleep, until a descriptor, a stack's deadline or the caller's; then the work that is due. */
static int doze(struct sheaf_loop *loop, uint64_t deadline)
{
    const uint64_t due = sheaf_loop_prepare(loop);
    const uint64_t wake = MIN(due, deadline);
    if (wake <= loop->now + SLEEP_MIN)
        return loop_step(loop);
    return look_and_poll(loop, wake);
}

static int run(struct sheaf_loop *loop, uint64_t deadline)
{
    if (!deadline)
        return look_and_poll(loop, 0);
    int work = loop_step(loop);
    if (work || loop->now >= deadline)
        return work;
    if (loop->had_work && worth_spinning(loop) && spin_is_advised(&loop->spin))
        work = spin(loop, deadline);
    loop->had_work = false;
    while (!work && loop->now < deadline)
        work = doze(loop, deadline);
    return work;
}

int sheaf_loop_run(struct sheaf_loop *loop, uint64_t deadline)
{
    if (loop->running)
        return -EBUSY;
    loop->running = true;
    const int work = run(loop, deadline);
    loop->had_work |= work > 0;
    loop->running = false;
    if (loop->is_ending)
        sheaf_loop_free(loop);
    return work;
}
