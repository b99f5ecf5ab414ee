/* The start and the end of a program. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/frame/farewell.h"
#include "preload/frame/fork.h"
#include "preload/frame/last_thread.h"
#include "preload/frame/settings.h"
#include "preload/frame/streams.h"
#include "preload/frame/table.h"
#include "preload/own_memory.h"
#include "preload/real.h"

/* glibc lets a handler call exit() again, which goes on with the rest and the new status. */
static void at_exit(int status, void *unused)
{
    (void)unused;
    streams_flush();
    if (!farewell_before_exit() && status == EXIT_SUCCESS)
        exit(EXIT_FAILURE);
}

static void at_quick_end(void)
{
    if (!farewell_before_exit())
        REAL(_exit)(EXIT_FAILURE);
}

__attribute__((constructor)) static void start(void)
{
    if (!settings_get()->spec_count)
        return;
    own_memory_prepare_for();
    fork_prepare_for();
    last_thread_prepare_for();
    pthread_atfork(NULL, NULL, last_thread_prepare_for);
    table_find_orphans();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        streams_follow(fd);
    /*
     * Registered this early and for no library, it runs after every destructor. By atexit() it
     * would run among them, and those that follow could no longer use their sockets.
     */
    on_exit(at_exit, NULL);
    at_quick_exit(at_quick_end);
}

EXPORT void _exit(int status)
{
    const bool lost_nothing = farewell_before_exit();
    REAL(_exit)(lost_nothing || status != EXIT_SUCCESS ? status : EXIT_FAILURE);
    __builtin_unreachable();
}

EXPORT void _Exit(int status)
{
    _exit(status);
}
