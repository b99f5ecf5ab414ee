/* The end of a program's connections. */
#include "preload/process/exit.h"

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/ending.h"
#include "preload/fd/call.h"
#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/frame/stack.h"
#include "preload/process/drain.h"
#include "preload/process/fork.h"
#include "preload/process/linger.h"
#include "preload/process/stats_file.h"
#include "preload/sockets/links.h"
#include "preload/thread/signals.h"
#include "preload/thread/thread.h"

/* How long the program waits by itself: for any progress, which a delayed ACK fits in, and in all.
 */
#define PROGRESS_TIMEOUT (100 * MILLISECOND)
#define TOTAL_TIMEOUT (500 * MILLISECOND)
/* For a program that a signal is ending, if it cannot fork. A timer has the last word. */
#define DYING_TIMEOUT (2 * SECOND)
#define DYING_SECONDS_MAX 3
#define SIGNAL_LOOK_INTERVAL (100 * MILLISECOND)
#define STOP_SIGNALS (1U << (SIGINT - 1) | 1U << (SIGTERM - 1))
#define EXEC_TRIES 8

static int exec_control = -1;

static bool is_asked_to_stop(void)
{
    return (this_thread.deferred & STOP_SIGNALS) != 0;
}

static bool deliver_at_once(void)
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

/* Where no other process can. Returns false if it gave up on data. */
static bool deliver_in_person(uint64_t deadline)
{
    uint64_t bytes = 0;
    while (drain_is_pending(&bytes) && sheaf_now() < deadline && !is_asked_to_stop())
        drain_run(sheaf_now() + SIGNAL_LOOK_INTERVAL);
    stats_file_update(links_stack());
    if (bytes)
        log_error(0,
                  "%" PRIu64 " bytes that were written were not delivered: a signal ended the "
                  "wait for the peer, which no other process could take over",
                  bytes);
    return !bytes;
}

static bool tell_losses(void)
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
    if (links_stack())
        return true;
    preload_leave();
    return false;
}

/* A handler that had to wait would stay blocked in the next program, so it runs first. */
bool exec_drain(void)
{
    if (!enter_if_open())
        return false;
    sockets_reset_abortive();
    const bool is_delivered = deliver_at_once();
    tell_losses();
    stats_file_write(links_stack());
    for (unsigned tries = 1; !is_delivered && (exec_control = linger_start()) >= 0; tries++) {
        if (!this_thread.deferred || tries == EXEC_TRIES)
            return true;
        exec_drain_cancel();
        preload_enter();
    }
    if (!is_delivered)
        deliver_in_person(NEVER);
    preload_leave();
    return false;
}

void exec_drain_cancel(void)
{
    linger_cancel(exec_control);
    preload_leave();
}

static void drain_before_fatal_signal(int signal_number);

static bool say_farewell(uint64_t deadline)
{
    if (!enter_if_open())
        return true;
    /* Or it would not hear a signal to give up. */
    if (getpid() == 1)
        signals_guard(drain_before_fatal_signal);
    drain_abandon_program();
    const bool is_delivered = deliver_at_once();
    stats_file_write(links_stack());
    const int control = is_delivered ? -1 : linger_start();
    bool lost_nothing = control >= 0 || is_delivered || deliver_in_person(deadline);
    lost_nothing &= !tell_losses();
    if (control >= 0) {
        linger_commit(control);
        links_forget();
    } else {
        links_close();
    }
    descriptors_disown();
    signals_guard(NULL);
    return lost_nothing;
}

bool exit_drain(void)
{
    return say_farewell(NEVER);
}

static void drain_before_fatal_signal(int signal_number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal_number};
    const struct itimerspec limit = {.it_value.tv_sec = DYING_SECONDS_MAX};
    timer_t timer = NULL;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
        timer_settime(timer, 0, &limit, NULL) == 0)
        say_farewell(sheaf_now() + DYING_TIMEOUT);
}

/* The first process of a namespace ignores such signals. */
void farewell_prepare_for(void)
{
    if (getpid() != 1)
        signals_guard(drain_before_fatal_signal);
}
