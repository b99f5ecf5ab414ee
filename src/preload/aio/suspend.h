/* Waiting for any of several requests. */
#ifndef PRELOAD_AIO_SUSPEND_H
#define PRELOAD_AIO_SUSPEND_H

#include <aio.h>

/* All of aio_suspend(). */
int suspend(const struct aiocb *const list[], int count, const struct timespec *timeout);

/* Inside. Wakes the threads that wait for this block, without looking into it. */
void suspend_wake(const struct aiocb *block);

/* In the child of a fork, which has none of the waiting threads. */
void suspend_forget_waiters(void);

#endif
