/*
 * Keeps the program's signal handlers from running while their thread is inside.
 *
 * Blocking signals would cost each call two system calls. So every handler is installed behind
 * ours, which as a rule just calls it. Inside, ours blocks the signal and sends it again, with all
 * its details. Leaving unblocks it, and the kernel then delivers it as the program asked.
 *
 * While the links are open, a guard likewise stands in for the default action of the signals that
 * commonly end a program. The program sees SIG_DFL there.
 */
#include "preload/thread/signals.h"

#include <errno.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/libc.h"
#include "preload/thread/thread.h"

#define SIGNALS_MAX 64

typedef void full_handler(int number, siginfo_t *details, void *context);
typedef sighandler_t installer(int number, sighandler_t handler);

/* One that takes only the number is called like the others, as the kernel does too. */
static full_handler *_Atomic handlers[SIGNALS_MAX + 1];
static atomic_bool wants_details[SIGNALS_MAX + 1];

static const int guarded[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                              SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ};
static void (*_Atomic last_act)(int number);

static uint64_t bit_of(int number)
{
    return UINT64_C(1) << (number - 1);
}

static full_handler on_signal;

static void defer(int number, siginfo_t *details, ucontext_t *context)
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
    REAL(syscall)(SYS_rt_tgsigqueueinfo, getpid(), REAL(syscall)(SYS_gettid), number, details);
    this_thread.deferred |= bit_of(number);
    thread_wake(&this_thread);
    errno = saved;
}

static void on_signal(int number, siginfo_t *details, void *context)
{
    if (this_thread.inside) {
        defer(number, details, context);
        return;
    }
    /* The thread may be just leaving. What it has yet to unblock is not for the handler's calls. */
    const uint64_t deferred = atomic_exchange(&this_thread.deferred, 0);
    handlers[number](number, details, context);
    this_thread.deferred |= deferred;
}

static void guard(int number, siginfo_t *details, void *context)
{
    void (*const act)(int number) = last_act;
    if (this_thread.inside && act) {
        defer(number, details, context);
        return;
    }
    REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (act)
        act(number);
    raise(number);
}

/* Puts the guard in the place of the default action, or takes it away. */
static void review_guard(int number)
{
    struct sigaction now;
    bool is_guarded = false;
    for (size_t i = 0; i < ARRAY_LENGTH(guarded); i++)
        is_guarded |= guarded[i] == number;
    if (!is_guarded || REAL(sigaction)(number, NULL, &now) < 0)
        return;
    const struct sigaction guarding = {.sa_sigaction = guard,
                                       .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER};
    if (last_act && now.sa_handler == SIG_DFL)
        REAL(sigaction)(number, &guarding, NULL);
    else if (!last_act && now.sa_sigaction == guard)
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

void signals_guard(void (*act)(int number))
{
    last_act = act;
    for (size_t i = 0; i < ARRAY_LENGTH(guarded); i++)
        review_guard(guarded[i]);
}

/* A fault cannot wait: its instruction would only run again. Nor can abort(). */
static bool can_wait(int number)
{
    return number >= 1 && number <= SIGNALS_MAX && number != SIGSEGV && number != SIGBUS &&
           number != SIGFPE && number != SIGILL && number != SIGTRAP && number != SIGSYS &&
           number != SIGABRT;
}

static bool is_programs(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
           action->sa_sigaction != on_signal && action->sa_sigaction != guard;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!can_wait(number))
        return REAL(sigaction)(number, action, old);
    full_handler *const previous = handlers[number];
    const bool wanted_details = wants_details[number];
    struct sigaction ours;
    if (action && is_programs(action)) {
        handlers[number] = action->sa_sigaction;
        wants_details[number] = (action->sa_flags & SA_SIGINFO) != 0;
        ours = *action;
        ours.sa_sigaction = on_signal;
        ours.sa_flags |= SA_SIGINFO;
        action = &ours;
    }
    const int result = REAL(sigaction)(number, action, old);
    if (result == 0 && old && old->sa_sigaction == on_signal) {
        old->sa_sigaction = previous;
        if (!wanted_details)
            old->sa_flags &= ~SA_SIGINFO;
    } else if (result == 0 && old && old->sa_sigaction == guard) {
        *old = (struct sigaction){.sa_handler = SIG_DFL};
    }
    if (action && last_act)
        review_guard(number);
    return result;
}

/* Each of the older calls has flags of its own, so libc installs, and we then step in front. */
static sighandler_t install_with(installer *install, int number, sighandler_t handler)
{
    if (!can_wait(number))
        return install(number, handler);
    full_handler *const previous = handlers[number];
    struct sigaction old = {.sa_handler = install(number, handler)};
    struct sigaction now;
    if (REAL(sigaction)(number, NULL, &now) == 0 && is_programs(&now))
        sigaction(number, &now, NULL);
    if (last_act)
        review_guard(number);
    if (old.sa_sigaction == on_signal)
        old.sa_sigaction = previous;
    return old.sa_sigaction == guard ? SIG_DFL : old.sa_handler;
}

/* Which of these are declared depends on the libc. */
installer __sysv_signal, sysv_signal, bsd_signal; /* NOLINT(readability-redundant-declaration) */

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return install_with(REAL(signal), number, handler);
}

EXPORT sighandler_t bsd_signal(int number, sighandler_t handler)
{
    return install_with(REAL(signal), number, handler);
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return install_with(REAL(sysv_signal), number, handler);
}

/* What signal() is called in a program that was compiled as strict C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
    return install_with(REAL(sysv_signal), number, handler);
}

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

static void block_all(sigset_t *old)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, old);
}

void signals_borrow_mask(const sigset_t *mask)
{
    struct borrowed_mask *borrowed = &this_thread.borrowed;
    if (!mask || borrowed->mask)
        return;
    block_all(&borrowed->own);
    take_deferred(sigdelset, &borrowed->own);
    borrowed->mask = mask;
    borrowed->interrupted = false;
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* As in the kernel, what only the borrowed mask lets in is handled only if the call says EINTR. */
static void return_mask(void)
{
    const struct borrowed_mask borrowed = this_thread.borrowed;
    block_all(NULL);
    this_thread.borrowed.mask = NULL;
    this_thread.deferred = 0;
    this_thread.forbids_restart = false;
    this_thread.inside = false;
    if (borrowed.interrupted)
        pthread_sigmask(SIG_SETMASK, borrowed.mask, NULL);
    pthread_sigmask(SIG_SETMASK, &borrowed.own, NULL);
}

void signals_resume(void)
{
    if (this_thread.borrowed.mask) {
        return_mask();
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
