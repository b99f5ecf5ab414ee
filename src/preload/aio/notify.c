/* Notifies the program that a request, or all requests of one lio_listio(), have completed. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/aio/request.h"
#include "preload/fd/file.h"
#include "preload/fd/log.h"
#include "preload/libc.h"
#include "preload/thread/thread.h"

static void *run_function(void *copy)
{
    const struct sigevent event = *(struct sigevent *)copy;
    free(copy);
    event.sigev_notify_function(event.sigev_value);
    return NULL;
}

static int notify_by_thread(const struct sigevent *event)
{
    struct sigevent *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = *event;
    const int error = thread_start(event->sigev_notify_attributes, run_function, copy);
    if (error)
        free(copy);
    return error;
}

static int notify_by_signal(const struct sigevent *event)
{
    siginfo_t info = {.si_signo = event->sigev_signo, .si_code = SI_ASYNCIO};
    info.si_pid = getpid();
    info.si_uid = getuid();
    info.si_value = event->sigev_value;
    return REAL(syscall)(SYS_rt_sigqueueinfo, info.si_pid, info.si_signo, &info) ? -errno : 0;
}

/* A zeroed event asks for signal 0. */
void notify(const struct sigevent *event)
{
    int error = 0;
    if (event->sigev_notify == SIGEV_THREAD)
        error = notify_by_thread(event);
    else if (event->sigev_notify == SIGEV_SIGNAL && event->sigev_signo)
        error = notify_by_signal(event);
    if (error)
        log_error(error,
                  "the notification of a completed AIO request failed: %s; check its aio_sigevent, "
                  "and the limits on threads and pending signals",
                  strerror(-error));
}

void group_leave(struct request_group *group, bool failed)
{
    group->failed |= failed;
    if (--group->members > 0)
        return;
    notify(&group->event);
    wait_queue_wake(&group->wait_queue, 0);
    if (!group->has_caller)
        free(group);
}
