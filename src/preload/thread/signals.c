/*
 * Defers the program's signal handlers while their thread is inside, and catches fatal signals.
 *
 * Blocking signals would cost each call two system calls. Instead, every handler of the program is
 * wrapped in ours, which as a rule just calls it. Inside, ours blocks the signal and sends it again
 * with the same siginfo. Leaving unblocks it, and the kernel then delivers it as the program asked.
 *
 * While the links are open, another handler replaces the default action of the signals that
 * end a program. The program still sees SIG_DFL for them.
 */
#include <errno.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/libc.h"
#include "preload/thread/thread.h"

#define SIGNALS_MAX 64

typedef void full_handler(int number, siginfo_t *info, void *context);
typedef sighandler_t installer(int number, sighandler_t handler);

/* A handler that takes only the number is called with all three arguments, as the kernel does. */
static full_handler *_Atomic handlers[SIGNALS_MAX + 1];
static atomic_int handler_flags[SIGNALS_MAX + 1];

static void (*_Atomic fatal_hook)(int number);
static _Atomic enum fatal_signals caught;

static uint64_t bit_of(int number)
{
    return UINT64_C(1) << (number - 1);
}

bool signal_is_crash(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGTRAP || number == SIGSYS || number == SIGABRT;
}

static full_handler on_signal;
static void update_fatal_handler(int number);

static bool block_and_resend(int number, siginfo_t *info)
{
    sigset_t just_this;
    sigemptyset(&just_this);
    sigaddset(&just_this, number);
    pthread_sigmask(SIG_BLOCK, &just_this, NULL);
    return REAL(syscall)(SYS_rt_tgsigqueueinfo, getpid(), REAL(syscall)(SYS_gettid), number,
                         info) == 0;
}

static void defer(int number, siginfo_t *info, ucontext_t *context)
{
    const int saved = errno;
    block_and_resend(number, info);
    sigaddset(&context->uc_sigmask, number);

    struct sigaction action;
    REAL(sigaction)(number, NULL, &action);
    if (((unsigned)action.sa_flags & SA_RESETHAND) && action.sa_handler == SIG_DFL) {
        action.sa_sigaction = on_signal;
        REAL(sigaction)(number, &action, NULL);
    }
    if (!(action.sa_flags & SA_RESTART))
        this_thread.forbids_restart = true;
    this_thread.deferred |= bit_of(number);
    thread_wake(&this_thread);
    errno = saved;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    /* A fault cannot be deferred, since its instruction would only run again. Nor can abort(). */
    if (this_thread.inside && !signal_is_crash(number)) {
        defer(number, info, context);
        return;
    }
    if (caught && ((unsigned)handler_flags[number] & SA_RESETHAND))
        update_fatal_handler(number);
    /* The thread may be just leaving. The handler's own calls must not unblock what it deferred. */
    const uint64_t deferred = atomic_exchange(&this_thread.deferred, 0);
    handlers[number](number, info, context);
    this_thread.handled |= bit_of(number);
    this_thread.deferred |= deferred;
}

/* Whether the thread has crashed, and was not merely sent the signal. */
static bool is_own_crash(int number, const siginfo_t *info)
{
    return signal_is_crash(number) &&
           (info->si_code > 0 || (info->si_code == SI_TKILL && info->si_pid == getpid()));
}

/* The signal comes again once we return, so a core dump shows the program's own state. */
static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    const bool runs_hook = caught && fatal_hook;
    if (!is_own_crash(number, info)) {
        if (caught == CATCH_CRASHES && getpid() == 1)
            return;
        if (this_thread.inside && runs_hook) {
            defer(number, info, context);
            return;
        }
    }
    REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (runs_hook)
        fatal_hook(number);
    sigdelset(&((ucontext_t *)context)->uc_sigmask, number);
    if (!block_and_resend(number, info))
        raise(number);
}

static bool is_fatal(int number)
{
    static const int harmless[] = {SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN,
                                   SIGTTOU, SIGURG,  SIGKILL, SIGWINCH};
    for (size_t i = 0; i < ARRAY_LENGTH(harmless); i++) {
        if (harmless[i] == number)
            return false;
    }
    return true;
}

/* Replaces the default action with our handler, or the reverse, as `caught` says. */
static void update_fatal_handler(int number)
{
    struct sigaction now;
    if (!is_fatal(number) || REAL(sigaction)(number, NULL, &now) < 0)
        return;
    const bool is_crash = signal_is_crash(number);
    const bool catches = caught == CATCH_ALL || (caught == CATCH_CRASHES && is_crash);
    const struct sigaction ours = {.sa_sigaction = on_fatal_signal,
                                   .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER |
                                               (is_crash ? SA_ONSTACK : 0)};
    if (catches && now.sa_handler == SIG_DFL)
        REAL(sigaction)(number, &ours, NULL);
    else if (!catches && now.sa_sigaction == on_fatal_signal)
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

void signals_set_fatal_hook(void (*hook)(int number))
{
    fatal_hook = hook;
}

void signals_catch_fatal(enum fatal_signals which)
{
    caught = which;
    for (int number = 1; number <= SIGNALS_MAX; number++)
        update_fatal_handler(number);
}

/* The handler of a crash is never deferred, and is wrapped only to learn that it has been reset. */
static bool needs_wrapping(int number, const struct sigaction *action)
{
    if (signal_is_crash(number) && !((unsigned)action->sa_flags & SA_RESETHAND))
        return false;
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
           action->sa_sigaction != on_signal && action->sa_sigaction != on_fatal_signal;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number < 1 || number > SIGNALS_MAX)
        return REAL(sigaction)(number, action, old);
    full_handler *const previous = handlers[number];
    const bool wanted_info = handler_flags[number] & SA_SIGINFO;
    struct sigaction ours;
    if (action && needs_wrapping(number, action)) {
        handlers[number] = action->sa_sigaction;
        handler_flags[number] = action->sa_flags;
        ours = *action;
        ours.sa_sigaction = on_signal;
        ours.sa_flags |= SA_SIGINFO;
        action = &ours;
    }
    const int result = REAL(sigaction)(number, action, old);
    if (result == 0 && old && old->sa_sigaction == on_signal) {
        old->sa_sigaction = previous;
        if (!wanted_info)
            old->sa_flags &= ~SA_SIGINFO;
    } else if (result == 0 && old && old->sa_sigaction == on_fatal_signal) {
        *old = (struct sigaction){.sa_handler = SIG_DFL};
    }
    if (action && caught)
        update_fatal_handler(number);
    return result;
}

/* Each older call has flags of its own, so libc installs the handler and we then wrap it. */
static sighandler_t install_with(installer *install, int number, sighandler_t handler)
{
    if (number < 1 || number > SIGNALS_MAX)
        return install(number, handler);
    full_handler *const previous = handlers[number];
    struct sigaction old = {.sa_handler = install(number, handler)};
    struct sigaction now;
    if (REAL(sigaction)(number, NULL, &now) == 0 && needs_wrapping(number, &now))
        sigaction(number, &now, NULL);
    if (caught)
        update_fatal_handler(number);
    if (old.sa_sigaction == on_signal)
        old.sa_sigaction = previous;
    return old.sa_sigaction == on_fatal_signal ? SIG_DFL : old.sa_handler;
}

/* Not every libc declares these. NOLINTNEXTLINE(readability-redundant-declaration) */
installer __sysv_signal __THROW, sysv_signal __THROW, bsd_signal __THROW;

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return install_with(REAL(signal), number, handler);
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return install_with(REAL(sysv_signal), number, handler);
}

EXPORT_ALIAS(bsd_signal, signal);
EXPORT_ALIAS(__sysv_signal, sysv_signal); /* signal() in a program that was compiled as strict C */

/* Sets or clears each deferred signal in `set`, and forgets them. */
static void take_deferred(int (*change)(sigset_t *set, int number), sigset_t *set)
{
    const uint64_t deferred = atomic_exchange(&this_thread.deferred, 0);
    this_thread.forbids_restart = false;
    for (int number = 1; number <= SIGNALS_MAX; number++) {
        if (deferred & bit_of(number))
            change(set, number);
    }
}

void signals_use_mask(const sigset_t *mask)
{
    struct temporary_mask *temporary = &this_thread.temporary;
    if (!mask || temporary->mask)
        return;
    thread_block_signals(&temporary->saved);
    take_deferred(sigdelset, &temporary->saved);
    temporary->mask = mask;
    temporary->interrupted = false;
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* As in the kernel, a signal that only the temporary mask allows is handled only after EINTR. */
static void restore_mask(void)
{
    const struct temporary_mask temporary = this_thread.temporary;
    thread_block_signals(NULL);
    this_thread.temporary.mask = NULL;
    this_thread.deferred = 0;
    this_thread.forbids_restart = false;
    this_thread.inside = false;
    if (temporary.interrupted)
        pthread_sigmask(SIG_SETMASK, temporary.mask, NULL);
    pthread_sigmask(SIG_SETMASK, &temporary.saved, NULL);
}

void signals_resume(void)
{
    if (this_thread.temporary.mask) {
        restore_mask();
        return;
    }
    this_thread.inside = false;
    if (!this_thread.deferred)
        return;
    sigset_t deferred;
    sigemptyset(&deferred);
    take_deferred(sigaddset, &deferred);
    pthread_sigmask(SIG_UNBLOCK, &deferred, NULL);
}
