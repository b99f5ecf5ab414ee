/* The way into Sheaf and out again, and thread cancellation, which must wait for the way out. */
#include "preload/fd/call.h"

#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/process/fork.h"
#include "preload/thread/signals.h"
#include "preload/thread/sleep.h"
#include "preload/thread/thread.h"

/* How often the program has cancelled, or got ready to. While it is 0, calls need not care. */
static atomic_uint cancellations;

bool preload_is_inside(void)
{
    return this_thread.inside;
}

/* The stack makes calls that are cancellation points. */
static void hold_off_cancellation(void)
{
    if (!atomic_load_explicit(&cancellations, memory_order_relaxed) || this_thread.cancel_held_off)
        return;
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    this_thread.cancel_state = state;
    this_thread.cancel_held_off = true;
}

void preload_enter(void)
{
    this_thread.inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    this_thread.saved_errno = errno;
    hold_off_cancellation();
    fork_notice();
    lock_take();
    hold_off_cancellation();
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
    /* A handler's calls will use these fields anew. */
    const int saved_errno = this_thread.saved_errno;
    const int cancel_state = this_thread.cancel_state;
    const bool held_off = this_thread.cancel_held_off;
    const bool cancel_asked = this_thread.cancel_asked;
    this_thread.cancel_held_off = false;
    this_thread.cancel_asked = false;
    atomic_signal_fence(memory_order_seq_cst);
    signals_resume();
    if (held_off)
        pthread_setcancelstate(cancel_state, NULL);
    if (cancel_asked)
        REAL(pthread_cancel)(pthread_self());
    errno = saved_errno;
}

bool call_begin(struct call *call, int fd, unsigned flags)
{
    if (this_thread.inside) {
        *call = (struct call){.result = -EDEADLK};
        log_error(0, "a socket was used in the midst of Sheaf's own work, as by the handler of "
                     "a fault, or after the end of exit(); the call fails");
        return true;
    }
    if (flags & CALL_CANCELLABLE)
        preload_enter_cancellable();
    else
        preload_enter();
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == DESCRIPTOR_SOCKET) {
        *call = (struct call){.file = descriptor_file(fd)};
        file_hold(call->file);
        return true;
    }
    if (kind == DESCRIPTOR_INHERITED && !(flags & CALL_HARMLESS)) {
        *call = (struct call){.result = descriptor_refuse_inherited(fd)};
        return true;
    }
    preload_leave();
    return false;
}

bool call_end(struct call *call, ssize_t result)
{
    if (call->file)
        file_release(call->file);
    if (call->result != -EDEADLK)
        preload_leave();
    if (result == -ERESTART)
        return false;
    call->result = libc_result(result);
    return true;
}

/* With the lock held, the thread is either asleep inside, or has nothing of ours to undo. */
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
        sleeper->cancel_asked = true;
        thread_wake(sleeper);
    } else {
        result = REAL(pthread_cancel)(id);
    }
    cancellations++;
    preload_leave();
    return result;
}

/* Such a thread could be ended even while it waits for the lock. */
EXPORT int pthread_setcanceltype(int type, int *old)
{
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS)
        cancellations++;
    return REAL(pthread_setcanceltype)(type, old);
}
