#include "preload/thread/drive.h"

#include <stdatomic.h>

#define DRIVE_INTERVAL (100 * MICROSECOND)
#define BACKLOG_INTERVAL (400 * MICROSECOND) /* far less than a ring's slots may stay borrowed */

struct sheaf_loop *process_loop;
struct sheaf_stack *process_stack;

static atomic_uint count;
static _Thread_local bool uncounted;
static uint64_t latest_round;

static bool record_round(int work)
{
    /* The lock keeps other writers out, so this needs no atomic addition. */
    atomic_store_explicit(&count, drive_count() + !uncounted, memory_order_relaxed);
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
    const struct sheaf_stack *stack = process_stack;
    for (const struct sheaf_link *each = NULL; (each = stack_next_link(stack, each));) {
        const struct link_status link = stack_link_status(each);
        if (link.should_read_first) {
            stack_update_time(process_stack);
            return loop_now(process_loop) - latest_round < BACKLOG_INTERVAL;
        }
    }
    return false;
}

void drive_unless_backlogged(void)
{
    if (process_loop && !is_backlogged())
        drive_stack();
}

void drive_if_overdue(void)
{
    if (process_loop && loop_now(process_loop) - latest_round >= DRIVE_INTERVAL)
        drive_unless_backlogged();
}

unsigned drive_count(void)
{
    return atomic_load_explicit(&count, memory_order_relaxed);
}

void drive_stop_counting(void)
{
    uncounted = true;
}
