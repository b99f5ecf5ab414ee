/*
 * Ends a process whose own threads have all ended. After pthread_exit() in the main thread, a
 * process exits with its last thread, but our background thread would keep it alive and takes no
 * signals. So another thread then polls for that moment.
 */
#include <stdlib.h>
#include <time.h>

#include "preload/launch/settings.h"
#include "preload/process/proc_stat.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

#define POLL_INTERVAL (100 * MILLISECOND)

static pthread_key_t key;

static void *wait_for_last_thread(void *unused)
{
    (void)unused;
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
        preload_enter();
        /* The kernel still counts the main thread, beside this one and the background thread. */
        const unsigned long ours = process_stack ? 3 : 2;
        preload_leave();
        if (proc_stat_read(PROC_STAT_STATE) == 'Z' && proc_stat_read(PROC_STAT_THREADS) == ours)
            exit(0);
    }
}

static void on_main_thread_exit(void *unused)
{
    thread_start(NULL, wait_for_last_thread, unused);
}

/* The key's destructor runs when the thread that set it calls pthread_exit(). */
static void mark_main_thread(void)
{
    pthread_setspecific(key, &key);
}

__attribute__((constructor)) static void watch_main_thread(void)
{
    if (!settings_get()->spec_count || pthread_key_create(&key, on_main_thread_exit) != 0)
        return;
    mark_main_thread();
    pthread_atfork(NULL, NULL, mark_main_thread);
}
