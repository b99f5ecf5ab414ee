/* Starting a list of requests: ours one by one, and the rest as a list of glibc's. */
#include "preload/aio/listio.h"

#include <sched.h>
#include <stdlib.h>

#include "base/util.h"
#include "preload/aio/group.h"
#include "preload/aio/request.h"
#include "preload/fd/call.h"
#include "preload/quiet_thread.h"
#include "preload/sleep.h"

#define NOT_STARTED (-1) /* no errno */

/* glibc's part of a list. */
struct rest {
    struct group *group;
    int count;
    struct aiocb *blocks[];
};

static bool is_request(const struct aiocb *block)
{
    return block && block->aio_lio_opcode != LIO_NOP;
}

static void join(struct group *group)
{
    preload_enter();
    group_join(group);
    preload_leave();
}

static void leave(struct group *group)
{
    preload_enter();
    group_leave(group, false);
    preload_leave();
}

static void *await_rest(void *argument)
{
    struct rest *rest = argument;
    REAL(lio_listio)(LIO_WAIT, rest->blocks, rest->count, NULL);
    leave(rest->group);
    free(rest);
    return NULL;
}

/*
 * A thread of ours starts these requests and waits for them. glibc's own notifying thread will not
 * do: it unblocks every signal, and would take those that the program means to wait for.
 */
static int start_rest_in_group(struct rest *rest)
{
    struct aiocb *last = rest->blocks[rest->count - 1];
    last->__error_code = NOT_STARTED;
    join(rest->group);
    if (start_quiet_thread(NULL, await_rest, rest) < 0) {
        for (int i = 0; i < rest->count; i++)
            rest->blocks[i]->__error_code = EAGAIN;
        leave(rest->group);
        free(rest);
        return -EAGAIN;
    }
    while (REAL(aio_error)(last) == NOT_STARTED)
        sched_yield();
    return 0;
}

/* Takes `rest` over. */
static int start_rest(struct rest *rest, int mode)
{
    if (rest->count > 0 && rest->group->event.sigev_notify != SIGEV_NONE)
        return start_rest_in_group(rest);
    const int result = REAL(lio_listio)(mode, rest->blocks, rest->count, NULL) ? -errno : 0;
    free(rest);
    return result;
}

/* Gives up the caller's reference, after waiting for the members if it is to. */
static int finish(struct group *group, bool waits)
{
    int result = -ERESTART;
    while (result == -ERESTART) {
        preload_enter();
        for (result = 0; waits && group->members > 0 && !result;)
            result = sleep_on(&group->file, NEVER, SLEEP_RESTARTABLE);
        if (waits && group->members == 0)
            result = group->failed ? -EIO : 0;
        if (result != -ERESTART)
            file_release(&group->file);
        preload_leave();
    }
    return result;
}

static int run_list(int mode, struct aiocb *const list[], int count, const struct sigevent *event)
{
    struct rest *rest = malloc(sizeof *rest + (size_t)count * sizeof(struct aiocb *));
    struct group *group = rest ? group_new(mode == LIO_NOWAIT ? event : NULL) : NULL;
    if (!group) {
        free(rest);
        return -EAGAIN;
    }
    *rest = (struct rest){.group = group};
    int refusal = 0;
    join(group); /* so that it does not end before the last request has started */
    for (int i = 0; i < count; i++) {
        const int result =
            is_request(list[i]) ? request_start(list[i], list[i]->aio_lio_opcode, group) : 0;
        if (result == REQUEST_NOT_OURS)
            rest->blocks[rest->count++] = list[i];
        else if (result < 0)
            refusal = errno == EAGAIN ? -EAGAIN : -EIO;
    }
    const int glibcs = start_rest(rest, mode);
    leave(group);
    const int ours = finish(group, mode == LIO_WAIT && glibcs != -EINTR);
    if (ours == -EINTR || glibcs == -EINTR)
        return -EINTR;
    if (refusal)
        return refusal;
    return glibcs ? glibcs : ours;
}

int listio(int mode, struct aiocb *const list[], int count, struct sigevent *event)
{
    for (int i = 0; i < count && (mode == LIO_WAIT || mode == LIO_NOWAIT); i++) {
        if (is_request(list[i]) && descriptor_is_socket(list[i]->aio_fildes))
            return (int)libc_result(run_list(mode, list, count, event));
    }
    return REAL(lio_listio)(mode, list, count, event);
}
