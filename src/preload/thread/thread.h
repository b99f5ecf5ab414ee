/* What Sheaf keeps for each of the program's threads, and the lock that they share. */
#ifndef PRELOAD_THREAD_THREAD_H
#define PRELOAD_THREAD_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* A signal mask that stands in for the thread's own during ppoll() and its kin. */
struct borrowed_mask {
    const sigset_t *mask; /* NULL for none */
    sigset_t own;
    bool interrupted;
};

struct thread {
    volatile sig_atomic_t inside;
    int saved_errno;

    /* Signals that came while it was inside. They are pending again, and blocked. */
    _Atomic uint64_t deferred;
    volatile sig_atomic_t forbids_restart; /* one of them lacks SA_RESTART */
    struct borrowed_mask borrowed;

    bool cancel_asked; /* while it slept */
    bool cancel_held_off;
    int cancel_state;

    struct list_node node; /* among the sleepers */
    pthread_t id;
    _Atomic uint32_t asleep; /* a futex, unless there is a bell */
    volatile int bell;       /* while asleep: an eventfd that wakes it, or -1 */

    uint64_t next_ask; /* when a poll() that has Sheaf's events also asks the kernel */
};

extern _Thread_local struct thread this_thread __attribute__((visibility("hidden")));

/* Ends its sleep, if it is in one. With the lock, or from its own signal handler. */
void thread_wake(struct thread *thread);

void lock_take(void);
void lock_drop(void);

/* Whether another thread waits for it. If so, that one is sure to take it. */
bool lock_is_wanted(void);

void lock_after_fork(void);

/* Sleeps while `*word` is `value`, until a time of sheaf_now(). It may return early. */
void futex_wait(_Atomic uint32_t *word, uint32_t value, uint64_t deadline);
void futex_wake(_Atomic uint32_t *word);

#endif
