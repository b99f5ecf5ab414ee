/*
 * Takes a program's thread into this library and out again.
 *
 * A thread is "inside" from preload_enter() to preload_leave(), and holds the lock then except
 * while it sleeps. Inside, no signal handler runs and no cancellation acts: both wait for
 * preload_leave(). So a handler may use any socket or jump away, and code inside may raise(SIGPIPE)
 * and needs no clean-up handlers. As in the kernel, a sleep that either of them ends returns -EINTR
 * or -ERESTART, and the call unwinds: it reports what it has done so far, or else that error. After
 * -ERESTART the call starts over.
 *
 * The stack's own libc calls reach our entry points too. They pass, since they name none of the
 * program's descriptors; an entry point that acts on others must first ask preload_is_inside().
 */
#ifndef PRELOAD_THREAD_ENTRY_H
#define PRELOAD_THREAD_ENTRY_H

#include "preload/libc.h"
#include "preload/thread/thread.h"

static inline bool preload_is_inside(void)
{
    return this_thread.inside;
}

/* These calls do not nest. Leaving restores errno to what it was on entry. */
void preload_enter(void);
void preload_leave(void);

/* Enters for a call that is a cancellation point, as all calls are that may sleep. */
void preload_enter_cancellable(void);

/* Evaluates `expression`, an int, inside. */
#define RUN_INSIDE(expression)            \
    (__extension__({                      \
        preload_enter();                  \
        const int result_ = (expression); \
        preload_leave();                  \
        result_;                          \
    }))

/* The same as a cancellation point, and again after -ERESTART. If inside, it gives -EDEADLK. */
#define RUN_INSIDE_RESTARTING(expression)                         \
    (__extension__({                                              \
        int result_ = preload_is_inside() ? -EDEADLK : -ERESTART; \
        while (result_ == -ERESTART) {                            \
            preload_enter_cancellable();                          \
            result_ = (expression);                               \
            preload_leave();                                      \
        }                                                         \
        result_;                                                  \
    }))

/*
 * Has the child of a fork that ran no fork handlers, such as _Fork(), call `reset` on its first
 * entry. `reset` must call threads_after_fork().
 */
void threads_detect_forks(void (*reset)(void));

/* In the child of a fork: frees the lock and forgets the threads that the child does not have. */
void threads_after_fork(void);

/* Returns the memory that threads_detect_forks() has mapped, which holds a pid_t. */
const void *threads_fork_page(void);

/* Whether the caller is the child of a vfork(), in its parent's memory. It makes a system call. */
bool thread_is_vfork_child(void);

#endif
