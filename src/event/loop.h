/*
 * The event loop polls stacks and descriptors, and runs timers and deferred work. This header adds
 * to <sheaf/host.h> what the project's own code needs: timers and deferred work that are embedded
 * in their owner and so cannot fail, and the steps of a run for callers that wait by themselves.
 *
 * One round polls the stacks and descriptors, then fires the timers that are due, then runs the
 * deferred work. Timers and deferred work run outside every stack, so they may free one.
 */
#ifndef EVENT_LOOP_H
#define EVENT_LOOP_H

#include <sheaf/host.h>

#include "api/links.h"
#include "api/stack.h"
#include "base/timer_wheel.h"
#include "event/busy_poll.h"
#include "os/heap.h"
#include "os/poller.h"

/* Something that sheaf_loop_free() frees if its owner has not. `free` removes it from the list. */
struct loop_handle {
    struct list_node node;
    void (*free)(struct loop_handle *handle);
};

/* A stack in a loop. It is the context of the stack's clock and allocator. */
struct loop_stack {
    struct stack_owner owner;
    struct list_node node;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct allocator allocator; /* the caller's, or else the heap */
    struct heap heap;
    bool is_ending;
};

/* Work that runs once at the end of a round, so that a batch of frames shares it. Set `run`. */
struct deferred_work {
    struct list_node node;
    void (*run)(struct deferred_work *work);
};

/* Serialises the threads that use a loop while its own thread sleeps. See workers/workers.h. */
struct loop_lock {
    void (*acquire)(struct loop_lock *lock);
    void (*release)(struct loop_lock *lock);
};

struct sheaf_loop {
    struct sheaf_loop *runner; /* itself, unless it is a subloop */
    struct poller *poller;
    struct list stacks;
    struct list handles;
    struct list deferred;
    struct list_node *next_stack;  /* of the round under way, since a handler may free any */
    uint64_t now;                  /* the latest reading of the clock, by us or by a stack */
    uint64_t next_descriptor_poll; /* when a loop that is awake next makes that system call */
    uint64_t answer_due;           /* until then, a descriptor is likely to be ready soon */
    uint64_t bytes_sent;           /* by the stacks that are worth busy polling, at the last wait */
    uint64_t sent_until;           /* until then, their peers are likely to answer soon */
    struct spin brief_spin;        /* for up to SLEEP_COST */
    struct spin spin;              /* for up to SPIN_TIME */
    uint64_t spin_time;            /* spent busy-polling without work, in all */
    struct loop_handle *link_state; /* belongs to config/link_open.c */
    bool had_io; /* a stack or a descriptor has had work since the last chance to busy-poll */
    bool running;
    bool is_ending;          /* sheaf_loop_free() was called, and waits for a handler to return */
    struct loop_lock *lock;  /* NULL while no other thread runs */
    struct timer next_timer; /* these two stand for a subloop's timers and work in its runner */
    struct deferred_work all_deferred;
    struct timer_wheel timers;
};

/* NULL for a stack that no loop made. */
struct sheaf_loop *loop_of_stack(const struct sheaf_stack *stack);

/* sheaf_now() as of the current round, without reading the clock. */
static inline uint64_t loop_now(const struct sheaf_loop *loop)
{
    return loop->runner->now;
}

static inline void loop_follow_timers(struct sheaf_loop *loop)
{
    if (loop->runner != loop && loop->next_timer.deadline != loop->timers.next)
        timer_arm(&loop->runner->timers, &loop->next_timer, loop->timers.next);
}

/* Starts or moves a timer. `deadline` is a time of sheaf_now(), and NEVER cancels. */
static inline void loop_arm_timer(struct sheaf_loop *loop, struct timer *timer, uint64_t deadline)
{
    timer_arm(&loop->timers, timer, deadline);
    loop_follow_timers(loop);
}

static inline void loop_cancel_timer(struct sheaf_loop *loop, struct timer *timer)
{
    timer_cancel(&loop->timers, timer);
    loop_follow_timers(loop);
}

/*
 * Does nothing to work that is queued already. Work that is deferred by deferred work runs in the
 * next round, which polls the descriptors and does not sleep.
 */
static inline void loop_defer(struct sheaf_loop *loop, struct deferred_work *work)
{
    if (!list_is_linked(&work->node))
        list_append(&loop->deferred, &work->node);
    if (loop->runner != loop && !list_is_linked(&loop->all_deferred.node))
        list_append(&loop->runner->deferred, &loop->all_deferred.node);
}

static inline void deferred_work_cancel(struct deferred_work *work)
{
    list_remove(&work->node);
}

/*
 * Says that a short message has just left through a descriptor, and that a program on this machine
 * may answer it at once. For a moment the loop then busy-polls its descriptors, if that has paid.
 */
static inline void loop_expect_answer(struct sheaf_loop *loop)
{
    loop->runner->answer_due = loop_now(loop) + 2 * SPIN_TIME;
}

/* Runs the work that is deferred by now. Returns how much there was. */
int loop_run_deferred(struct sheaf_loop *loop);

/* Code that may run on a worker thread holds this while it uses what belongs to `loop`. It nests.
 */
static inline void loop_lock(const struct sheaf_loop *loop)
{
    if (loop->lock)
        loop->lock->acquire(loop->lock);
}

static inline void loop_unlock(const struct sheaf_loop *loop)
{
    if (loop->lock)
        loop->lock->release(loop->lock);
}

/*
 * ---- Subloops ----
 *
 * A subloop takes stacks, watches, timers and deferred work like any loop, but is never run itself:
 * they are part of the rounds of its runner, and cost no further descriptor or system call. It
 * knows which they are, so all of them can move to the loop of another thread.
 */

/* NULL without memory. */
struct sheaf_loop *subloop_new(struct sheaf_loop *runner);

/* Its stacks must be freed first. Neither this nor the next may be called from its own handlers. */
void subloop_free(struct sheaf_loop *subloop);

/* Neither runner may be running. After a failure nothing has moved. */
int subloop_move(struct sheaf_loop *subloop, struct sheaf_loop *runner);

/* ---- For a caller that sleeps by itself, as the threads of the preload library do ---- */

/* One round without a wait, and as a rule without a system call. More than 0 if it found work. */
int loop_step(struct sheaf_loop *loop);

/*
 * Checks what else a busy-polling caller waits for, before each round. It may make a system call
 * only if `ask_kernel` is set, and otherwise pauses with loop_pause_while_quiet(). Returns more
 * than 0 if something is ready, less than 0 to give up.
 */
typedef int busy_poll_check(void *context, bool ask_kernel);

/*
 * Returns as soon as a link has work, or after a microsecond or two. It sees a frame sooner than a
 * series of rounds would, and changes nothing.
 */
void loop_pause_while_quiet(const struct sheaf_loop *loop);

/*
 * Call it after a round without work and before a sleep. If busy polling is likely to pay, it runs
 * rounds for a short time, until one has work, `check` is not 0, or `deadline` comes. Returns more
 * than 0 if a round had work. `check` may be NULL.
 */
int loop_busy_poll(struct sheaf_loop *loop, uint64_t deadline, busy_poll_check *check,
                   void *context);

/* Makes sheaf_loop_fd() readable at the next frame or timer. False if there is work already. */
bool loop_arm_descriptor(struct sheaf_loop *loop);

#endif
