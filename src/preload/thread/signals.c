/*
 * Defers the program's signal handlers while their thread is inside, and catches fatal signals.
 *
 * Blocking signals would cost each call two system calls. Instead, every handler of the program is
 * wrapped in ours, which as a rule just calls it. Inside, ours blocks the signal and sends it again
 * with the same siginfo. Leaving unblocks it, and the kernel then delivers it as the program asked.
 *
 * While the links are open, another handler replaces the default action of the signals that
 * commonly end a program. The program still sees SIG_DFL for them.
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
static atomic_bool wants_info[SIGNALS_MAX + 1];

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                                    SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ};
static void (*_Atomic fatal_hook)(int number);
static atomic_bool catches_fatal;

static uint64_t bit_of(int number)
{
    return UINT64_C(1) << (number - 1);
}

static full_handler on_signal;

static void defer(int number, siginfo_t *info, ucontext_t *context)
{
    const int saved = errno;
    sigset_t just_this;
    sigemptyset(&just_this);
    sigaddset(&just_this, number);
    pthread_sigmask(SIG_BLOCK, &just_this, NULL); /* in case of SA_NODEFER */
    sigaddset(&context->uc_sigmask, number);

    struct sigaction action;
    REAL(sigaction)(number, NULL, &action);
    if (((unsigned)action.sa_flags & SA_RESETHAND) && action.sa_handler == SIG_DFL) {
        action.sa_sigaction = on_signal;
        REAL(sigaction)(number, &action, NULL);
    }
    if (!(action.sa_flags & SA_RESTART))
        this_thread.forbids_restart = true;
    REAL(syscall)(SYS_rt_tgsigqueueinfo, getpid(), REAL(syscall)(SYS_gettid), number, info);
    this_thread.deferred |= bit_of(number);
    thread_wake(&this_thread);
    errno = saved;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    if (this_thread.inside) {
        defer(number, info, context);
        return;
    }
    /* The thread may be just leaving. The handler's own calls must not unblock what it deferred. */
    const uint64_t deferred = atomic_exchange(&this_thread.deferred, 0);
    handlers[number](number, info, context);
    this_thread.handled |= bit_of(number);
    this_thread.deferred |= deferred;
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    const bool runs_hook = catches_fatal && fatal_hook;
    if (this_thread.inside && runs_hook) {
        defer(number, info, context);
        return;
    }
    REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (runs_hook)
        fatal_hook(number);
    raise(number);
}

/* Replaces the default action with our handler, or the reverse, as `catches_fatal` says. */
static void update_fatal_handler(int number)
{
    struct sigaction now;
    bool is_fatal = false;
    for (size_t i = 0; i < ARRAY_LENGTH(fatal_signals); i++)
        is_fatal |= fatal_signals[i] == number;
    if (!is_fatal || REAL(sigaction)(number, NULL, &now) < 0)
        return;
    const struct sigaction ours = {.sa_sigaction = on_fatal_signal,
                                   .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER};
    if (catches_fatal && now.sa_handler == SIG_DFL)
        REAL(sigaction)(number, &ours, NULL);
    else if (!catches_fatal && now.sa_sigaction == on_fatal_signal)
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

void signals_set_fatal_hook(void (*hook)(int number))
{
    fatal_hook = hook;
}

void signals_catch_fatal(bool catches)
{
    catches_fatal = catches;
    for (size_t i = 0; i < ARRAY_LENGTH(fatal_signals); i++)
        update_fatal_handler(fatal_signals[i]);
}

/* A fault cannot be deferred, since its instruction would only run again. Nor can abort(). */
static bool is_deferrable(int number)
{
    return number >= 1 && number <= SIGNALS_MAX && number != SIGSEGV && number != SIGBUS &&
           number != SIGFPE && number != SIGILL && number != SIGTRAP && number != SIGSYS &&
           number != SIGABRT;
}

static bool is_program_handler(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
           action->sa_sigaction != on_signal && action->sa_sigaction != on_fatal_signal;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!is_deferrable(number))
        return REAL(sigaction)(number, action, old);
    full_handler *const previous = handlers[number];
    const bool wanted_info = wants_info[number];
    struct sigaction ours;
    if (action && is_program_handler(action)) {
        handlers[number] = action->sa_sigaction;
        wants_info[number] = (action->sa_flags & SA_SIGINFO) != 0;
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
    if (action && catches_fatal)
        update_fatal_handler(number);
    return result;
}

/* Each older call has flags of its own, so libc installs the handler and we then wrap it. */
static sighandler_t install_with(installer *install, int number, sighandler_t handler)
{
    if (!is_deferrable(number))
        return install(number, handler);
    full_handler *const previous = handlers[number];
    struct sigaction old = {.sa_handler = install(number, handler)};
    struct sigaction now;
    if (REAL(sigaction)(number, NULL, &now) == 0 && is_program_handler(&now))
        sigaction(number, &now, NULL);
    if (catches_fatal)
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
