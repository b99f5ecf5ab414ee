/* Replaces lio_listio(). It starts our requests one by one, and the rest as a list of glibc's. */
#include <sched.h>
#include <stdlib.h>

#include "preload/aio/request.h"
#include "preload/wait/wait.h"

#define NOT_STARTED (-1) /* differs from every errno */

/* The requests of a list that are not on Sheaf's sockets. */
struct glibc_list {
    struct request_group *group;
    int count;
    struct aiocb *blocks[];
};

static bool is_request(const struct aiocb *block)
{
    return block && block->aio_lio_opcode != LIO_NOP;
}

static void leave(struct request_group *group)
{
    preload_enter();
    group_leave(group, false);
    preload_leave();
}

static void *run_glibc_list(void *argument)
{
    struct glibc_list *list = argument;
    REAL(lio_listio)(LIO_WAIT, list->blocks, list->count, NULL);
    leave(list->group);
    free(list);
    return NULL;
}

/*
 * A thread of ours starts these requests and waits for them. glibc's own notifying thread will not
 * do: it unblocks every signal, and would take those that the program means to wait for.
 */
static int start_glibc_list_in_group(struct glibc_list *list)
{
    struct aiocb *last = list->blocks[list->count - 1];
    last->__error_code = NOT_STARTED;
    preload_enter();
    list->group->members++;
    preload_leave();
    if (thread_start(NULL, run_glibc_list, list) < 0) {
        for (int i = 0; i < list->count; i++)
            list->blocks[i]->__error_code = EAGAIN;
        leave(list->group);
        free(list);
        return -EAGAIN;
    }
    while (REAL(aio_error)(last) == NOT_STARTED)
        sched_yield();
    return 0;
}

/* Takes `list` over. */
static int start_glibc_list(struct glibc_list *list, int mode)
{
    if (list->count > 0 && list->group->event.sigev_notify != SIGEV_NONE)
        return start_glibc_list_in_group(list);
    const int result = REAL(lio_listio)(mode, list->blocks, list->count, NULL) ? -errno : 0;
    free(list);
    return result;
}

/* Gives the group up, after waiting for its members if `waits`. */
static int finish(struct request_group *group, bool waits)
{
    int result = -ERESTART;
    while (result == -ERESTART) {
        preload_enter();
        for (result = 0; waits && group->members > 0 && !result;)
            result = wait_on(&group->wait_queue, NEVER, WAIT_RESTARTABLE);
        if (waits && group->members == 0)
            result = group->failed ? -EIO : 0;
        group->has_caller = result == -ERESTART;
        if (group->members == 0)
            free(group);
        preload_leave();
    }
    return result;
}

static int run_list(int mode, struct aiocb *const list[], int count, const struct sigevent *event)
{
    struct glibc_list *others = malloc(sizeof *others + (size_t)count * sizeof(struct aiocb *));
    struct request_group *group = others ? malloc(sizeof *group) : NULL;
    if (!group) {
        free(others);
        return -EAGAIN;
    }
    /* This call is a member too, so that the group does not end before all have started. */
    *group =
        (struct request_group){.event.sigev_notify = SIGEV_NONE, .members = 1, .has_caller = true};
    list_init(&group->wait_queue);
    if (event && mode == LIO_NOWAIT)
        group->event = *event;
    *others = (struct glibc_list){.group = group};
    int start_error = 0;
    for (int i = 0; i < count; i++) {
        const int result =
            is_request(list[i]) ? request_start(list[i], list[i]->aio_lio_opcode, group) : 0;
        if (result == REQUEST_NOT_OURS)
            others->blocks[others->count++] = list[i];
        else if (result < 0)
            start_error = errno == EAGAIN ? -EAGAIN : -EIO;
    }
    const int glibc_result = start_glibc_list(others, mode);
    leave(group);
    const int ours = finish(group, mode == LIO_WAIT && glibc_result != -EINTR);
    if (ours == -EINTR || glibc_result == -EINTR)
        return -EINTR;
    if (start_error)
        return start_error;
    return glibc_result ? glibc_result : ours;
}

EXPORT int lio_listio(int mode, struct aiocb *const list[], int count, struct sigevent *event)
{
    for (int i = 0; i < count && (mode == LIO_WAIT || mode == LIO_NOWAIT); i++) {
        if (is_request(list[i]) && (descriptor_is_socket(list[i]->aio_fildes) ||
                                    descriptor_is_shared(list[i]->aio_fildes)))
            return (int)libc_result(run_list(mode, list, count, event));
    }
    return REAL(lio_listio)(mode, list, count, event);
}

EXPORT_ALIAS(lio_listio64, lio_listio);
