/*
 * Runs the drain when a program exits, calls exec(), or is ended by a signal. What the peers do not
 * take within a moment is left to a sheaf-linger process.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/log.h"
#include "preload/fd/stdio_streams.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/process/handover.h"
#include "preload/process/proc_stat.h"
#include "preload/process/stats_file.h"
#include "preload/sockets/links.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/thread.h"

/* The program itself waits this long for progress, which covers a delayed ACK, and in total. */
#define PROGRESS_TIMEOUT (100 * MILLISECOND)
#define TOTAL_TIMEOUT (500 * MILLISECOND)
/* The limits for a program that a signal is ending. The second is enforced by a kernel timer. */
#define FATAL_SIGNAL_TIMEOUT (2 * SECOND)
#define FATAL_SIGNAL_SECONDS_MAX 3
#define CHECK_INTERVAL (100 * MILLISECOND) /* for a signal, or for the last thread's end */
#define STOP_SIGNALS (1U << (SIGINT - 1) | 1U << (SIGTERM - 1))
#define EXEC_TRIES 8

static int exec_control = -1;
static pthread_key_t main_thread_key;

static bool is_asked_to_stop(void)
{
    return (this_thread.deferred & STOP_SIGNALS) != 0;
}

bool drain_briefly(void)
{
    const uint64_t end = sheaf_now() + TOTAL_TIMEOUT;
    uint64_t deadline = 0;
    uint64_t least_bytes = UINT64_MAX;
    uint64_t bytes = 0;
    sheaf_loop_run(process_loop, 0);
    while (drain_is_pending(&bytes)) {
        if (bytes < least_bytes)
            deadline = MIN(end, sheaf_now() + PROGRESS_TIMEOUT);
        least_bytes = MIN(least_bytes, bytes);
        if (sheaf_now() >= deadline || is_asked_to_stop())
            return false;
        drain_run(deadline);
    }
    return true;
}

/* Drains where no sheaf-linger process can be started. Returns false if it gave up on data. */
static bool drain_without_linger(uint64_t deadline)
{
    uint64_t bytes = 0;
    while (drain_is_pending(&bytes) && sheaf_now() < deadline && !is_asked_to_stop())
        drain_run(sheaf_now() + CHECK_INTERVAL);
    stats_file_update();
    if (bytes)
        log_error(0,
                  "%" PRIu64 " bytes that were written were not delivered: a signal ended the "
                  "wait for the peer, which no other process could take over",
                  bytes);
    return !bytes;
}

static bool report_losses(void)
{
    const uint64_t lost = links_take_losses();
    if (lost)
        log_error(0,
                  "%" PRIu64 " bytes that were written may not have arrived: the link's other "
                  "end is gone; keep it running",
                  lost);
    return lost > 0;
}

static bool enter_if_open(void)
{
    if (preload_is_inside() || !descriptors_end() || thread_is_vfork_child())
        return false;
    preload_enter();
    if (process_stack)
        return true;
    preload_leave();
    return false;
}

/* A deferred signal would stay blocked in the next program, so its handler runs first. */
bool exec_drain(void)
{
    if (!enter_if_open())
        return false;
    sockets_reset_abortive();
    const bool is_delivered = drain_briefly();
    report_losses();
    stats_file_write();
    for (unsigned tries = 1; !is_delivered && (exec_control = linger_start(-1, -1)) >= 0; tries++) {
        if (!this_thread.deferred || tries == EXEC_TRIES)
            return true;
        exec_drain_cancel();
        preload_enter();
    }
    if (!is_delivered)
        drain_without_linger(NEVER);
    preload_leave();
    return false;
}

void exec_drain_cancel(void)
{
    linger_finish(exec_control, false);
    preload_leave();
}

/* Other threads' calls never return afterwards. Returns false if data was lost, which it logs. */
static bool drain_and_end(uint64_t deadline)
{
    handover_at_exit();
    if (!enter_if_open())
        return true;
    /* The first process of a PID namespace must now hear the signals that tell it to give up. */
    if (getpid() == 1)
        signals_catch_fatal(true);
    drain_abandon_program();
    const bool is_delivered = drain_briefly();
    stats_file_write();
    const int control = is_delivered ? -1 : linger_start(-1, -1);
    bool lost_nothing = control >= 0 || is_delivered || drain_without_linger(deadline);
    lost_nothing &= !report_losses();
    if (control >= 0) {
        linger_finish(control, true);
        links_forget();
    } else {
        links_close();
    }
    descriptors_disown();
    signals_catch_fatal(false);
    return lost_nothing;
}

static void drain_before_fatal_signal(int signal_number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal_number};
    const struct itimerspec limit = {.it_value.tv_sec = FATAL_SIGNAL_SECONDS_MAX};
    timer_t timer = NULL;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
        timer_settime(timer, 0, &limit, NULL) == 0)
        drain_and_end(sheaf_now() + FATAL_SIGNAL_TIMEOUT);
}

/* glibc lets a handler call exit() again, which runs the remaining handlers with the new status. */
static void at_exit(int status, void *unused)
{
    (void)unused;
    stdio_flush();
    if (!drain_and_end(NEVER) && status == EXIT_SUCCESS)
        exit(EXIT_FAILURE);
}

static void at_quick_end(void)
{
    if (!drain_and_end(NEVER))
        REAL(_exit)(EXIT_FAILURE);
}

/*
 * After pthread_exit() in the main thread, a process exits with its last thread, but our background
 * thread would keep it alive and takes no signals. So another thread then polls for that moment.
 */
static void *wait_for_last_thread(void *unused)
{
    (void)unused;
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = CHECK_INTERVAL}, NULL);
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
    pthread_setspecific(main_thread_key, &main_thread_key);
}

__attribute__((constructor)) static void install_exit_handlers(void)
{
    if (!settings_get()->spec_count)
        return;
    /*
     * Registered this early and for no library, it runs after every destructor. With atexit() it
     * would run among them, and those that follow could no longer use their sockets.
     */
    on_exit(at_exit, NULL);
    at_quick_exit(at_quick_end);
    signals_set_fatal_hook(drain_before_fatal_signal);
    if (pthread_key_create(&main_thread_key, on_main_thread_exit) == 0) {
        mark_main_thread();
        pthread_atfork(NULL, NULL, mark_main_thread);
    }
}

EXPORT void _exit(int status)
{
    const bool lost_nothing = drain_and_end(NEVER);
    REAL(_exit)(lost_nothing || status != EXIT_SUCCESS ? status : EXIT_FAILURE);
    __builtin_unreachable();
}

EXPORT_ALIAS(_Exit, _exit);
