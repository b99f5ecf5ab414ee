/* Replaces aio_suspend(), for lists that may hold both Sheaf's requests and glibc's. */
#ifndef PRELOAD_AIO_SUSPEND_H
#define PRELOAD_AIO_SUSPEND_H

#include <aio.h>

/* Inside. Wakes the threads that wait for this block, without reading it. */
void suspend_wake(const struct aiocb *block);

/* In the child of a fork, which has none of the waiting threads. */
void suspend_forget_waiters(void);

#endif
