/*
 * Waits for channels and the kernel's descriptors together: it looks, busy-polls if that has paid
 * lately, and sleeps. The thread holds no lock meanwhile, so signals and cancellation act as usual.
 */
#ifndef PRELOAD_LOCAL_WAIT_H
#define PRELOAD_LOCAL_WAIT_H

#include "preload/thread/thread.h"

struct wait;

/* Each records what is ready where the program wants it, and sets its own count in the wait. */
struct wait_operations {
    void (*look)(struct wait *wait); /* at the channels */
    /* These two return 0 or -errno. Asking does not sleep, and uses `mask`, which may be NULL. */
    int (*ask_kernel)(struct wait *wait, const sigset_t *mask);
    /* Has the peers wake it, looks once more, and sleeps until `deadline` at most. */
    int (*sleep)(struct wait *wait, uint64_t deadline);
};

/* Embed it, and set the first three fields. */
struct wait {
    const struct wait_operations *operations;
    const sigset_t *mask;
    bool kernel_first; /* the channels may fill all the room */
    bool must_ask;     /* looking has found that the kernel has news */
    int channels_ready;
    int kernel_ready;
    uint64_t now;
};

/* Call it first in each call of the program's. A handler that runs later interrupts that call. */
static inline void wait_forget_signals(void)
{
    atomic_store_explicit(&this_thread.handled, 0, memory_order_relaxed);
}

/* Returns a count or -errno, and leaves the remaining time in `*timeout`. */
int wait_run(struct wait *wait, uint64_t *timeout);

/* Says that this thread has used a channel, so that its next wait may be short. */
void wait_expect_answer(void);

/* After -EINTR: whether all the handlers that ran have SA_RESTART. */
bool wait_may_restart(void);

#endif
