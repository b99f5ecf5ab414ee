#include "preload/thread/thread.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/libc.h"
#include "preload/thread/timeout.h"

_Thread_local struct thread this_thread;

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
    thread_block_signals(&saved);
    const int error = pthread_create(&thread, attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error && !attributes)
        pthread_detach(thread);
    return -error;
}
