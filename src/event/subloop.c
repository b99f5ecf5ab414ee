/* Implements subloops. One timer and one piece of work stand for each in its runner. */
#include <stdlib.h>

#include "event/loop.h"

static void run_timers(struct timer *timer)
{
    struct sheaf_loop *subloop = CONTAINER_OF(timer, struct sheaf_loop, next_timer);
    timer_wheel_run(&subloop->timers, loop_now(subloop));
    timer_arm(&subloop->runner->timers, timer, subloop->timers.next);
}

static void run_deferred(struct deferred_work *work)
{
    loop_run_deferred(CONTAINER_OF(work, struct sheaf_loop, all_deferred));
}

struct sheaf_loop *subloop_new(struct sheaf_loop *runner)
{
    struct sheaf_loop *made = calloc(1, sizeof *made);
    if (!made || !(made->poller = poller_new_sub(runner->poller))) {
        free(made);
        return NULL;
    }
    made->runner = runner;
    made->next_timer = (struct timer){.deadline = NEVER, .fire = run_timers};
    made->all_deferred.run = run_deferred;
    list_init(&made->handles);
    list_init(&made->deferred);
    timer_wheel_init(&made->timers, runner->now);
    return made;
}

void subloop_free(struct sheaf_loop *subloop)
{
    for (struct loop_handle *last;
         (last = LIST_LAST_OF(&subloop->handles, struct loop_handle, node));)
        last->free(last);
    loop_cancel_timer(subloop->runner, &subloop->next_timer);
    deferred_work_cancel(&subloop->all_deferred);
    poller_free(subloop->poller);
    free(subloop);
}

int subloop_move(struct sheaf_loop *subloop, struct sheaf_loop *runner)
{
    struct sheaf_loop *old = subloop->runner;
    const int result = runner == old ? 0 : poller_move(subloop->poller, runner->poller);
    if (result < 0 || runner == old)
        return result;
    LIST_EACH (node, &old->stacks) {
        if (CONTAINER_OF(node, struct loop_stack, node)->loop == subloop) {
            list_remove(node);
            list_append(&runner->stacks, node);
        }
    }
    loop_cancel_timer(old, &subloop->next_timer);
    loop_arm_timer(runner, &subloop->next_timer, subloop->timers.next);
    deferred_work_cancel(&subloop->all_deferred);
    loop_defer(runner, &subloop->all_deferred);
    runner->now = MAX(runner->now, old->now);
    subloop->runner = runner;
    return 0;
}
