/*
 * After pthread_exit() in the main thread, a process exits with its last thread. The background
 * thread would keep it alive, and deaf to signals. So another thread then looks out for that
 * moment.
 */
#include "preload/process/last_thread.h"

#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "preload/fd/call.h"
#include "preload/process/proc_stat.h"
#include "preload/quiet_thread.h"
#include "preload/sockets/links.h"

#define LOOK_INTERVAL (100 * MILLISECOND)

/* Beside the main one, which the kernel goes on counting. -1 until that one has ended. */
static long count_threads(void)
{
    struct proc_stat proc_stat;
    return proc_stat_read(&proc_stat) && proc_stat.state == 'Z' ? proc_stat.threads - 1 : -1;
}

static void *await_last_thread(void *unused)
{
    (void)unused;
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = LOOK_INTERVAL}, NULL);
        preload_enter();
        const long ours = links_stack() ? 2 : 1;
        preload_leave();
        if (count_threads() == ours)
            exit(0);
    }
}

static void on_main_threads_end(void *unused)
{
    start_quiet_thread(NULL, await_last_thread, unused);
}

void last_thread_prepare_for(void)
{
    static pthread_key_t key;
    static bool has_key;
    has_key = has_key || pthread_key_create(&key, on_main_threads_end) == 0;
    if (has_key)
        pthread_setspecific(key, &key);
}
