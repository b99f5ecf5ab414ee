/* Waiting for any of several requests, which may be Sheaf's or glibc's. */
#include "preload/aio/suspend.h"

#include <sheaf/host.h>

#include "base/util.h"
#include "preload/aio/control_block.h"
#include "preload/fd/call.h"
#include "preload/sleep.h"
#include "preload/wait/wait.h"

/*
 * glibc cannot wake us, so its requests in a mixed list are looked at from time to time: after an
 * eighth of the wait so far, within these bounds.
 */
#define LOOK_MIN (50 * MICROSECOND)
#define LOOK_MAX (10 * MILLISECOND)

struct suspension {
    struct list_node node;
    struct file file;
    const struct aiocb *const *list;
    int count;
    bool woken;
};

struct survey {
    bool has_glibcs;
    bool has_complete;
};

static struct list suspended = {{&suspended.ends, &suspended.ends}};

void suspend_wake(const struct aiocb *block)
{
    LIST_EACH (node, &suspended) {
        struct suspension *suspension = CONTAINER_OF(node, struct suspension, node);
        for (int i = 0; i < suspension->count && !suspension->woken; i++) {
            suspension->woken = suspension->list[i] == block;
            if (suspension->woken)
                file_changed(&suspension->file, 0);
        }
    }
}

void suspend_forget_waiters(void)
{
    list_init(&suspended);
}

static struct survey survey_list(const struct aiocb *const list[], int count)
{
    struct survey survey = {0};
    for (int i = 0; i < count && !survey.has_complete; i++) {
        if (!list[i])
            continue;
        const bool is_ours = block_is_ours(list[i]);
        survey.has_glibcs |= !is_ours;
        survey.has_complete =
            (is_ours ? block_error(list[i]) : REAL(aio_error)(list[i])) != EINPROGRESS;
    }
    return survey;
}

/* A completion counts even if another thread has since used the block again. */
static int wait_inside(const struct aiocb *const list[], int count, uint64_t deadline)
{
    struct suspension suspension = {.list = list, .count = count};
    const uint64_t start = sheaf_now();
    const enum sleep_kind kind = deadline == NEVER ? SLEEP_RESTARTABLE : SLEEP_INTERRUPTIBLE;
    file_init(&suspension.file, NULL);
    list_append(&suspended, &suspension.node);
    struct survey survey = survey_list(list, count);
    int result = 0;
    while (!suspension.woken && !survey.has_complete && !result) {
        uint64_t until = deadline;
        if (survey.has_glibcs) {
            const uint64_t now = sheaf_now();
            until = MIN(deadline, now + MIN(MAX((now - start) / 8, LOOK_MIN), LOOK_MAX));
        }
        result = sleep_on(&suspension.file, until, kind);
        if (result == -ETIMEDOUT)
            result = until == deadline ? -EAGAIN : 0;
        if (survey.has_glibcs)
            survey = survey_list(list, count);
    }
    list_remove(&suspension.node);
    return suspension.woken || survey.has_complete ? 0 : result;
}

/* A time that makes no sense has passed. */
static uint64_t deadline_of(const struct timespec *timeout)
{
    uint64_t length = NEVER;
    if (!timeout)
        return NEVER;
    return wait_read_timeout(timeout, &length) ? wait_deadline(sheaf_now(), length) : 0;
}

int suspend(const struct aiocb *const list[], int count, const struct timespec *timeout)
{
    bool has_ours = false;
    for (int i = 0; i < count && !has_ours; i++)
        has_ours = list[i] && block_is_ours(list[i]);
    if (!has_ours)
        return REAL(aio_suspend)(list, count, timeout);
    const uint64_t deadline = deadline_of(timeout);
    int result = -ERESTART;
    while (result == -ERESTART) {
        preload_enter_cancellable();
        result = wait_inside(list, count, deadline);
        preload_leave();
    }
    return (int)libc_result(result);
}
