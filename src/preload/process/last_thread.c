/*
 * Ends the process with its last thread, after pthread_exit() in the main thread. Our background
 * thread would otherwise keep it alive, and takes no signals.
 */
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/launch/settings.h"
#include "preload/process/proc_stat.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

static pthread_key_t main_thread_key;

/* Returns a thread of the program's other than the main one, 0 if none was found, or -1. */
static pid_t find_thread(pid_t background)
{
    DIR *folder = opendir("/proc/self/task");
    pid_t found = folder ? 0 : -1;
    for (const struct dirent *entry; !found && (entry = readdir(folder));) {
        const pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id != getpid() && id != gettid() && id != background)
            found = id;
    }
    if (folder)
        closedir(folder);
    return found;
}

static void *wait_for_last_thread(void *unused)
{
    for (pid_t next = getpid();;) {
        thread_wait_for_end(next);
        preload_enter();
        const pid_t background = background_id();
        /* The kernel still counts the main thread, beside this one. */
        const bool is_alone = proc_stat_read(PROC_STAT_STATE) == 'Z' &&
                              proc_stat_read(PROC_STAT_THREADS) == (background ? 3 : 2);
        preload_leave();
        if (is_alone)
            exit(0);
        next = find_thread(background);
    }
    return unused;
}

static void on_main_thread_exit(void *unused)
{
    thread_start(NULL, wait_for_last_thread, unused);
}

/* The key's destructor runs when the thread that set it calls pthread_exit(). */
static void mark_main_thread(void)
{
    pthread_setspecific(main_thread_key, &main_thread_key);
}

__attribute__((constructor)) static void watch_main_thread(void)
{
    if (settings_get()->spec_count &&
        pthread_key_create(&main_thread_key, on_main_thread_exit) == 0) {
        mark_main_thread();
        pthread_atfork(NULL, NULL, mark_main_thread);
    }
}
