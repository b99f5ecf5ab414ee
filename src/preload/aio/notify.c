/* Telling a program that a request, or a list of them, has completed. */
#include "preload/aio/notify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/libc.h"
#include "preload/quiet_thread.h"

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
    const int error = start_quiet_thread(event->sigev_notify_attributes, run_function, copy);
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
                  "an AIO request completed unannounced: %s; check its aio_sigevent, and the "
                  "limits on threads and pending signals",
                  strerror(-error));
}
