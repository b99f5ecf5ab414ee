/*
 * Runs the drain when a program exits, calls exec(), or is ended by a signal. What the peers do not
 * take within a moment is left to a sheaf-linger process.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/log.h"
#include "preload/fd/stdio_streams.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/process/handover.h"
#include "preload/process/standby.h"
#include "preload/process/stats_file.h"
#include "preload/sockets/links.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/thread.h"

/* The program itself waits this long for progress, which covers a delayed ACK, and in total. */
#define PROGRESS_TIMEOUT (100 * MILLISECOND)
#define TOTAL_TIMEOUT (500 * MILLISECOND)
#define CHECK_INTERVAL (100 * MILLISECOND) /* for a signal */
#define STOP_SIGNALS (1U << (SIGINT - 1) | 1U << (SIGTERM - 1))
#define EXEC_TRIES 8

static int exec_control = -1;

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

bool drain_enter(void)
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
    if (!drain_enter())
        return false;
    sockets_reset_abortive();
    const bool is_delivered = drain_briefly();
    report_losses();
    stats_file_write();
    standby_stop();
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

bool drain_and_end(uint64_t deadline)
{
    handover_at_exit();
    if (!drain_enter())
        return true;
    /* The first process of a PID namespace must now hear the signals that tell it to give up. */
    if (getpid() == 1)
        signals_catch_fatal(CATCH_ALL);
    drain_abandon_program();
    const bool is_delivered = drain_briefly();
    stats_file_write();
    standby_stop();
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
    signals_catch_fatal(CATCH_NONE);
    return lost_nothing;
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
}

EXPORT void _exit(int status)
{
    const bool lost_nothing = drain_and_end(NEVER);
    REAL(_exit)(lost_nothing || status != EXIT_SUCCESS ? status : EXIT_FAILURE);
    __builtin_unreachable();
}

EXPORT_ALIAS(_Exit, _exit);
