/* Replaces aio_suspend(), for lists that may hold both Sheaf's requests and glibc's. */
#include <sheaf/host.h>

#include "base/util.h"
#include "preload/aio/request.h"
#include "preload/thread/entry.h"
#include "preload/thread/timeout.h"
#include "preload/wait/wait.h"

/*
 * glibc cannot wake us, so its requests in a mixed list are polled. The interval is an eighth of
 * the wait so far, within these bounds.
 */
#define POLL_INTERVAL_MIN (50 * MICROSECOND)
#define POLL_INTERVAL_MAX (10 * MILLISECOND)

struct suspension {
    struct list_node node;
    struct list wait_queue;
    const struct aiocb *const *list;
    int count;
    bool has_complete;
    bool has_glibcs;
};

static struct list suspended = {{&suspended.ends, &suspended.ends}};

void suspend_wake(const struct aiocb *block)
{
    LIST_EACH (node, &suspended) {
        struct suspension *suspension = CONTAINER_OF(node, struct suspension, node);
        for (int i = 0; i < suspension->count && !suspension->has_complete; i++) {
            suspension->has_complete = suspension->list[i] == block;
            if (suspension->has_complete)
                wait_queue_wake(&suspension->wait_queue, 0);
        }
    }
}

void suspend_forget_waiters(void)
{
    list_init(&suspended);
}

static void scan(struct suspension *suspension)
{
    for (int i = 0; i < suspension->count && !suspension->has_complete; i++) {
        const struct aiocb *block = suspension->list[i];
        suspension->has_glibcs |= block && !block_is_ours(block);
        suspension->has_complete = block && aio_error(block) != EINPROGRESS;
    }
}

/* A completion counts even if another thread has since used the block again. */
static int wait_inside(const struct aiocb *const list[], int count, uint64_t deadline)
{
    struct suspension suspension = {.list = list, .count = count};
    const uint64_t start = sheaf_now();
    const enum wait_kind kind = deadline == NEVER ? WAIT_RESTARTABLE : WAIT_INTERRUPTIBLE;
    list_init(&suspension.wait_queue);
    list_append(&suspended, &suspension.node);
    scan(&suspension);
    int result = 0;
    while (!suspension.has_complete && !result) {
        uint64_t until = deadline;
        if (suspension.has_glibcs) {
            const uint64_t now = sheaf_now();
            until = MIN(deadline,
                        now + MIN(MAX((now - start) / 8, POLL_INTERVAL_MIN), POLL_INTERVAL_MAX));
        }
        result = wait_on(&suspension.wait_queue, until, kind);
        if (result == -ETIMEDOUT)
            result = until == deadline ? -EAGAIN : 0;
        if (suspension.has_glibcs)
            scan(&suspension);
    }
    list_remove(&suspension.node);
    return suspension.has_complete ? 0 : result;
}

EXPORT int aio_suspend(const struct aiocb *const list[], int count, const struct timespec *time)
{
    bool has_ours = false;
    for (int i = 0; i < count && !has_ours; i++)
        has_ours = list[i] && block_is_ours(list[i]);
    if (!has_ours)
        return REAL(aio_suspend)(list, count, time);
    uint64_t deadline = NEVER;
    uint64_t timeout = 0;
    /* An invalid time counts as passed. */
    if (time)
        deadline =
            timeout_from_timespec(time, &timeout) ? timeout_to_deadline(sheaf_now(), timeout) : 0;
    return (int)libc_result(RUN_INSIDE_RESTARTING(wait_inside(list, count, deadline)));
}

EXPORT_ALIAS(aio_suspend64, aio_suspend);
