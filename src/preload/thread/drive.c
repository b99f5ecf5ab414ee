/* Polling the stack. */
#include "preload/thread/drive.h"

#include <stdatomic.h>

#include "event/loop.h"
#include "preload/frame/stack.h"
#include "preload/sleep.h"
#include "preload/sockets/links.h"

#define DRIVE_INTERVAL (100 * MICROSECOND)
#define BACKLOG_INTERVAL (400 * MICROSECOND) /* well short of the time that a loan may last */

static atomic_uint count;
static _Thread_local bool uncounted;
static uint64_t latest;
static bool had_work;

static bool note_turn(int work)
{
    /* The lock keeps other writers out, so this needs no atomic addition. */
    atomic_store_explicit(&count, drive_count() + !uncounted, memory_order_relaxed);
    latest = process_loop->now;
    had_work |= work > 0;
    return work > 0;
}

bool drive_stack(void)
{
    return process_loop && note_turn(loop_step(process_loop));
}

bool drive_with_kernel(void)
{
    return process_loop && note_turn(sheaf_loop_run(process_loop, 0));
}

static bool is_backlogged(void)
{
    const struct sheaf_stack *stack = links_stack();
    for (const struct sheaf_link *each = NULL; (each = stack_next_link(stack, each));) {
        const struct link_status link = stack_link_status(each);
        if (link.should_read_first) {
            stack_update_time(links_stack());
            return process_loop->now - latest < BACKLOG_INTERVAL;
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
    if (process_loop && process_loop->now - latest >= DRIVE_INTERVAL)
        drive_unless_backlogged();
}

unsigned drive_count(void)
{
    return atomic_load_explicit(&count, memory_order_relaxed);
}

void drive_uncounted(void)
{
    uncounted = true;
}

bool drive_take_news(void)
{
    const bool news = had_work;
    had_work = false;
    return news;
}

uint64_t drive_now(void)
{
    return process_loop ? process_loop->now : sheaf_now();
}
