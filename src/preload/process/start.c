/* The start and the end of a program. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/fd/stdio_streams.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/memory/own_ranges.h"
#include "preload/process/exit.h"
#include "preload/process/fork.h"
#include "preload/process/last_thread.h"

/* glibc lets a handler call exit() again, which goes on with the rest and the new status. */
static void at_exit(int status, void *unused)
{
    (void)unused;
    stdio_flush();
    if (!exit_drain() && status == EXIT_SUCCESS)
        exit(EXIT_FAILURE);
}

static void at_quick_end(void)
{
    if (!exit_drain())
        REAL(_exit)(EXIT_FAILURE);
}

__attribute__((constructor)) static void start(void)
{
    if (!settings_get()->spec_count)
        return;
    own_ranges_init();
    fork_prepare_for();
    last_thread_prepare_for();
    pthread_atfork(NULL, NULL, last_thread_prepare_for);
    descriptors_find_inherited();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        stdio_follow(fd);
    /*
     * Registered this early and for no library, it runs after every destructor. By atexit() it
     * would run among them, and those that follow could no longer use their sockets.
     */
    on_exit(at_exit, NULL);
    at_quick_exit(at_quick_end);
}

EXPORT void _exit(int status)
{
    const bool lost_nothing = exit_drain();
    REAL(_exit)(lost_nothing || status != EXIT_SUCCESS ? status : EXIT_FAILURE);
    __builtin_unreachable();
}

EXPORT void _Exit(int status)
{
    _exit(status);
}
