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

/*
 * Leaves out the main thread, which the kernel still counts. Returns -1 until that one has ended.
 */
static long count_threads(void)
{
    struct proc_stat proc_stat;
    return proc_stat_read(&proc_stat) && proc_stat.state == 'Z' ? proc_stat.threads - 1 : -1;
}

static void *wait_for_last_thread(void *unused)
{
    (void)unused;
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
        preload_enter();
        const long ours = process_stack ? 2 : 1;
        preload_leave();
        if (count_threads() == ours)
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
