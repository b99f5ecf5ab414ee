/* The way into Sheaf and out again, and thread cancellation, which must wait for the way out. */
#include "preload/call.h"

#include "preload/complaint.h"
#include "preload/frame/fork.h"
#include "preload/frame/signals.h"
#include "preload/frame/sleepers.h"
#include "preload/frame/table.h"
#include "preload/frame/thread.h"

/* How often the program has cancelled, or got ready to. While it is 0, calls need not care. */
static atomic_uint cancellations;

bool shim_is_inside(void)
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

void shim_enter(void)
{
    this_thread.inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    this_thread.saved_errno = errno;
    hold_off_cancellation();
    fork_notice();
    lock_take();
    hold_off_cancellation();
}

void shim_enter_cancellable(void)
{
    for (;;) {
        const unsigned before = cancellations;
        if (before)
            pthread_testcancel();
        shim_enter();
        if (cancellations == before)
            return;
        shim_leave();
    }
}

void shim_leave(void)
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
        shim_complain(0, "a socket was used in the midst of Sheaf's own work, as by the handler of "
                         "a fault, or after the end of exit(); the call fails");
        return true;
    }
    if (flags & CALL_CANCELLABLE)
        shim_enter_cancellable();
    else
        shim_enter();
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == DESCRIPTOR_SOCKET) {
        *call = (struct call){.object = descriptor_object(fd)};
        object_hold(call->object);
        return true;
    }
    if (kind == DESCRIPTOR_ORPHAN && !(flags & CALL_HARMLESS)) {
        *call = (struct call){.result = table_refuse_orphan(fd)};
        return true;
    }
    shim_leave();
    return false;
}

bool call_end(struct call *call, ssize_t result)
{
    if (call->object)
        object_release(call->object);
    if (call->result != -EDEADLK)
        shim_leave();
    if (result == -ERESTART)
        return false;
    call->result = shim_result(result);
    return true;
}

/* With the lock held, the thread is either asleep inside, or has nothing of ours to undo. */
EXPORT int pthread_cancel(pthread_t id)
{
    if (pthread_equal(id, pthread_self())) {
        cancellations++;
        return REAL(pthread_cancel)(id);
    }
    shim_enter();
    struct thread *sleeper = sleepers_find(id);
    int result = 0;
    if (sleeper) {
        sleeper->cancel_asked = true;
        thread_wake(sleeper);
    } else {
        result = REAL(pthread_cancel)(id);
    }
    cancellations++;
    shim_leave();
    return result;
}

/* Such a thread could be ended even while it waits for the lock. */
EXPORT int pthread_setcanceltype(int type, int *old)
{
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS)
        cancellations++;
    return REAL(pthread_setcanceltype)(type, old);
}
