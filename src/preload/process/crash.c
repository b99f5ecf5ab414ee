/*
 * Decides what a program does last when a signal is about to end it.
 *
 * After a crash it should do nothing more, so that its other threads stop and its core dump shows
 * the moment of the fault. It only takes the lock, which leaves the stack consistent for the
 * standby. After any other signal, or without a standby, it drains the stack itself.
 */
#include <sched.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/launch/settings.h"
#include "preload/process/drain.h"
#include "preload/process/handover.h"
#include "preload/process/standby.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

/* The limits for the drain. The second is enforced by a kernel timer. */
#define DRAIN_TIMEOUT (2 * SECOND)
#define SECONDS_MAX 3
#define STACK_SIZE (256 * KIB)

static int after_crash(void *unused)
{
    (void)unused;
    handover_at_exit();
    if (!drain_enter())
        return 0;
    if (standby_survives_crash()) {
        standby_expect_death();
        return 0;
    }
    preload_leave();
    return drain_and_end(sheaf_now() + DRAIN_TIMEOUT);
}

/* A crash may have left little stack. The new thread has our thread-local storage while we wait. */
static void run_on_new_stack(int (*run)(void *unused))
{
    const int flags = CLONE_VFORK | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM | CLONE_FILES |
                      CLONE_FS | CLONE_UNTRACED;
    uint8_t *stack =
        REAL(mmap)(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || clone(run, stack + STACK_SIZE, flags, NULL) < 0)
        run(NULL);
}

static void before_fatal_signal(int number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    const struct itimerspec limit = {.it_value.tv_sec = SECONDS_MAX};
    timer_t timer = NULL;
    if (preload_is_inside() || timer_create(CLOCK_MONOTONIC, &event, &timer) < 0 ||
        timer_settime(timer, 0, &limit, NULL) < 0)
        return;
    if (!signal_is_crash(number))
        drain_and_end(sheaf_now() + DRAIN_TIMEOUT);
    else if (process_stack)
        run_on_new_stack(after_crash);
}

/* Without a stack of its own, the handler could not run after the main thread's has overflowed. */
__attribute__((constructor)) static void prepare_for_crash(void)
{
    static alignas(max_align_t) uint8_t stack[STACK_SIZE];
    stack_t theirs;
    if (!settings_get()->spec_count)
        return;
    signals_set_fatal_hook(before_fatal_signal);
    if (sigaltstack(NULL, &theirs) == 0 && (theirs.ss_flags & SS_DISABLE))
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
}

/* ---- A program that kills itself can choose the moment ---- */

static void before_sending(int number, bool reaches_self)
{
    if (number == SIGKILL && reaches_self && getpid() != 1 && drain_enter())
        standby_expect_death();
}

EXPORT int kill(pid_t id, int number)
{
    before_sending(number,
                   number == SIGKILL && (!id || id == getpid() || id == -getpgrp()) && id != -1);
    return REAL(kill)(id, number);
}

EXPORT int raise(int number)
{
    before_sending(number, true);
    return REAL(raise)(number);
}
