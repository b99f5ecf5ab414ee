/* The one lock, and waking a thread. Unlike a pthread mutex, the lock tells when it is wanted. */
#include "preload/thread/thread.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <sheaf/host.h>

#include "event/busy_poll.h"
#include "preload/libc.h"

/* A few microseconds: most calls are shorter, and a holder that only spins gives way sooner. */
#define LOCK_TRIES 100

enum {
    FREE,
    HELD,
    SLEPT_ON
};

_Thread_local struct thread this_thread;

static _Atomic uint32_t lock;
static atomic_uint contenders;

void futex_wait(_Atomic uint32_t *word, uint32_t value, uint64_t deadline)
{
    const uint64_t now = deadline == NEVER ? NEVER : sheaf_now();
    const uint64_t left = deadline - MIN(now, deadline);
    const struct timespec time = {(time_t)(left / SECOND), (long)(left % SECOND)};
    REAL(syscall)(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, deadline == NEVER ? NULL : &time);
}

void futex_wake(_Atomic uint32_t *word)
{
    REAL(syscall)(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

void thread_wake(struct thread *thread)
{
    const uint64_t one = 1;
    if (!atomic_load(&thread->asleep) || !atomic_exchange(&thread->asleep, 0))
        return;
    if (thread->bell >= 0)
        REAL(syscall)(SYS_write, thread->bell, &one, sizeof one);
    else
        futex_wake(&thread->asleep);
}

static bool try_lock(void)
{
    uint32_t expected = FREE;
    return atomic_compare_exchange_strong(&lock, &expected, HELD);
}

static void contend(void)
{
    for (unsigned i = 0; i < LOCK_TRIES; i++) {
        spin_pause();
        if (atomic_load_explicit(&lock, memory_order_relaxed) == FREE && try_lock())
            return;
    }
    while (atomic_exchange(&lock, SLEPT_ON) != FREE)
        futex_wait(&lock, SLEPT_ON, NEVER);
}

void lock_take(void)
{
    if (try_lock())
        return;
    contenders++;
    contend();
    contenders--;
}

void lock_drop(void)
{
    if (atomic_exchange(&lock, FREE) == SLEPT_ON)
        futex_wake(&lock);
}

bool lock_is_wanted(void)
{
    return atomic_load_explicit(&contenders, memory_order_relaxed) != 0;
}

void lock_after_fork(void)
{
    lock = FREE;
    contenders = 0;
}
