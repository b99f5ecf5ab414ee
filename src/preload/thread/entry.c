#include "preload/thread/entry.h"

#include <sys/mman.h>
#include <unistd.h>

#include "preload/thread/drive.h"
#include "preload/thread/thread.h"

/* Rises whenever the program cancels a thread or prepares to. At 0, calls skip that handling. */
static atomic_uint cancellations;

/* The process that this memory belongs to. It is moved to a page that the kernel zeroes on fork. */
static pid_t initial_owner = -1;
static pid_t *owner = &initial_owner;
static void (*reset_after_fork)(void);

/* The stack makes calls that are cancellation points. */
static void disable_cancellation(void)
{
    if (!atomic_load_explicit(&cancellations, memory_order_relaxed) || this_thread.cancel_disabled)
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &this_thread.cancel_state);
    this_thread.cancel_disabled = true;
}

void preload_enter(void)
{
    this_thread.inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    this_thread.saved_errno = errno;
    disable_cancellation();
    if (!*owner)
        reset_after_fork();
    lock_take();
    disable_cancellation();
}

void preload_enter_cancellable(void)
{
    for (;;) {
        const unsigned before = cancellations;
        if (before)
            pthread_testcancel();
        preload_enter();
        if (cancellations == before)
            return;
        preload_leave();
    }
}

void preload_leave(void)
{
    sleepers_hand_over();
    lock_drop();
    /* A signal handler's calls will overwrite these fields. */
    const int saved_errno = this_thread.saved_errno;
    const int cancel_state = this_thread.cancel_state;
    const bool cancel_disabled = this_thread.cancel_disabled;
    const bool cancel_requested = this_thread.cancel_requested;
    this_thread.cancel_disabled = false;
    this_thread.cancel_requested = false;
    atomic_signal_fence(memory_order_seq_cst);
    signals_resume();
    if (cancel_disabled)
        pthread_setcancelstate(cancel_state, NULL);
    if (cancel_requested)
        REAL(pthread_cancel)(pthread_self());
    errno = saved_errno;
}

/* While we hold the lock, the other thread is either asleep inside or has nothing to undo. */
EXPORT int pthread_cancel(pthread_t id)
{
    if (pthread_equal(id, pthread_self())) {
        cancellations++;
        return REAL(pthread_cancel)(id);
    }
    preload_enter();
    struct thread *sleeper = sleepers_find(id);
    int result = 0;
    if (sleeper) {
        sleeper->cancel_requested = true;
        thread_wake(sleeper);
    } else {
        result = REAL(pthread_cancel)(id);
    }
    cancellations++;
    preload_leave();
    return result;
}

/* A thread with asynchronous cancellation could be ended even while it waits for the lock. */
EXPORT int pthread_setcanceltype(int type, int *old)
{
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS)
        cancellations++;
    return REAL(pthread_setcanceltype)(type, old);
}

void threads_detect_forks(void (*reset)(void))
{
    pid_t *page =
        REAL(mmap)(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    reset_after_fork = reset;
    initial_owner = getpid();
    if (page != MAP_FAILED) {
        madvise(page, sizeof *page, MADV_WIPEONFORK);
        *page = initial_owner;
        owner = page;
    }
}

void threads_after_fork(void)
{
    *owner = getpid();
    lock_after_fork();
    drive_after_fork();
}

bool thread_is_vfork_child(void)
{
    return *owner > 0 && *owner != getpid();
}

const void *threads_fork_page(void)
{
    return owner;
}
