#include "preload/thread/thread.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "event/busy_poll.h"
#include "preload/libc.h"
#include "preload/thread/timeout.h"

enum {
    LOCK_FREE,
    LOCK_HELD,
    LOCK_HAS_SLEEPERS
};

_Thread_local struct thread this_thread;

static _Atomic uint32_t lock;
static atomic_uint lock_waiters;
static bool is_final;

void futex_wait(_Atomic uint32_t *word, uint32_t value, uint64_t timeout)
{
    const struct timespec time = timespec_of(timeout);
    REAL(syscall)(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout == NEVER ? NULL : &time);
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
    if (thread->wake_fd >= 0)
        REAL(syscall)(SYS_write, thread->wake_fd, &one, sizeof one);
    else
        futex_wake(&thread->asleep);
}

void thread_block_signals(sigset_t *saved)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, saved);
}

int thread_start(const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    sigset_t saved;
    pthread_t thread;
    if (is_final)
        return -EAGAIN;
    thread_block_signals(&saved);
    const int error = pthread_create(&thread, attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error && !attributes)
        pthread_detach(thread);
    return -error;
}

/* Linux passes a priority-inheriting lock on when its owner ends, and lets us name the owner. */
void thread_wait_for_end(pid_t id)
{
    uint32_t word = (uint32_t)id;
    const struct timespec moment = timespec_of(100 * MICROSECOND);
    const struct timespec pause = timespec_of(10 * MILLISECOND);
    const bool has_ended =
        id >= 0 && (!id || REAL(syscall)(SYS_futex, &word, FUTEX_LOCK_PI_PRIVATE, 0, NULL) == 0 ||
                    errno == ESRCH);
    /* The kernel counts the thread for a little longer. */
    nanosleep(has_ended ? &moment : &pause, NULL);
}

void lock_take(void)
{
    uint32_t expected = LOCK_FREE;
    if (atomic_compare_exchange_strong(&lock, &expected, LOCK_HELD))
        return;
    lock_waiters++;
    if (!spin_for_lock(&lock)) {
        while (atomic_exchange(&lock, LOCK_HAS_SLEEPERS) != LOCK_FREE)
            futex_wait(&lock, LOCK_HAS_SLEEPERS, NEVER);
    }
    lock_waiters--;
}

void lock_drop(void)
{
    if (atomic_exchange(&lock, LOCK_FREE) != LOCK_HAS_SLEEPERS)
        return;
    lock_exit_if_final();
    futex_wake(&lock);
}

/* A waiter that does not exist ends any busy polling, and keeps the test off the fast path. */
void lock_set_final(bool final)
{
    is_final = final;
    lock = LOCK_HAS_SLEEPERS;
    lock_waiters = 1;
}

void lock_exit_if_final(void)
{
    if (is_final)
        REAL(syscall)(SYS_exit_group, 0);
}

bool lock_is_free(void)
{
    return lock == LOCK_FREE;
}

bool lock_is_wanted(void)
{
    return atomic_load_explicit(&lock_waiters, memory_order_relaxed) != 0;
}

void lock_after_fork(void)
{
    lock_exit_if_final();
    lock = LOCK_FREE;
    lock_waiters = 0;
}
