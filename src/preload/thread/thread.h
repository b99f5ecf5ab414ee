/* Keeps this library's state for each thread and the lock that they share, and wakes threads. */
#ifndef PRELOAD_THREAD_THREAD_H
#define PRELOAD_THREAD_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* The signal mask that replaces the thread's own during ppoll(), pselect() and epoll_pwait(). */
struct temporary_mask {
    const sigset_t *mask; /* NULL if there is none */
    sigset_t saved;
    bool interrupted;
};

struct thread {
    volatile sig_atomic_t inside; /* see entry.h */
    int saved_errno;

    /* Signals that arrived while the thread was inside. They are pending again, and blocked. */
    _Atomic uint64_t deferred;
    volatile sig_atomic_t forbids_restart; /* one of them lacks SA_RESTART */
    struct temporary_mask temporary;
    _Atomic uint64_t handled; /* signals whose handlers have run since a call cleared this */

    bool cancel_requested; /* while it slept */
    bool cancel_disabled;  /* by us, and `cancel_state` is to be restored */
    int cancel_state;

    struct list_node node; /* in the list of sleeping threads */
    pthread_t id;
    _Atomic uint32_t asleep; /* the futex that it sleeps on, unless it has a `wake_fd` */
    volatile int wake_fd;    /* while it sleeps in ppoll(): an eventfd that wakes it; else -1 */

    uint64_t next_kernel_poll; /* when a poll() that has events of Sheaf's also asks the kernel */
};

extern _Thread_local struct thread this_thread __attribute__((visibility("hidden")));

/* Ends the thread's sleep, if it sleeps. Call it with the lock, or from its own signal handler. */
void thread_wake(struct thread *thread);

/* Blocks every signal for the calling thread. `saved` may be NULL. */
void thread_block_signals(sigset_t *saved);

/* Starts a thread that takes no signals. It is detached unless `attributes` differ. 0 or -errno. */
int thread_start(const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

/* Sleeps until this thread of the process has ended. It may return early. */
void thread_wait_for_end(pid_t id);

/* Sleeps while `*word` is `value`, for up to `timeout` nanoseconds. It may return early. */
void futex_wait(_Atomic uint32_t *word, uint32_t value, uint64_t timeout);
void futex_wake(_Atomic uint32_t *word);

/*
 * One lock guards the stack and everything else in this library, and calls take it through entry.h.
 * A pthread mutex would cost each call 3 ns more, and cannot say that it is wanted.
 */
void lock_take(void);
void lock_drop(void);

/* For a process that shares our memory, once all of our threads have ended. */
bool lock_is_free(void);

/*
 * For resume.h. While it is set, the lock's holder stands in for a dead thread and must run none of
 * the program's code: it starts no thread, and its process exits when it drops the lock.
 */
void lock_set_final(bool final);

/* The same exit, for a holder that is about to end the program, with everything consistent. */
void lock_exit_if_final(void);

/* Whether another thread waits for the lock. If so, that thread is sure to take it. */
bool lock_is_wanted(void);

void lock_after_fork(void);

/* ---- Deferring the program's signal handlers, and catching fatal signals (signals.c) ---- */

/* Inside: uses `mask`, which may be NULL, until the thread leaves. Only the first call counts. */
void signals_use_mask(const sigset_t *mask);

/* The last step of leaving: marks the thread as outside, and runs the deferred handlers. */
void signals_resume(void);

/*
 * Sets what runs before a signal ends the program by its default action. That signal is neither
 * caught nor blocked meanwhile. The thread is outside, unless it has crashed inside.
 */
void signals_set_fatal_hook(void (*hook)(int number));

enum fatal_signals {
    CATCH_NONE,
    CATCH_CRASHES, /* only a thread's own faults, and abort() */
    CATCH_ALL,
};

/* Says which of those signals to catch for the hook. */
void signals_catch_fatal(enum fatal_signals which);

/* Whether it is SIGABRT, or a signal that an instruction can raise. */
bool signal_is_crash(int number);

#endif
