/* Driving the stack, and sleeping. All of it is for a thread that is inside, and in no handler. */
#ifndef PRELOAD_SLEEP_H
#define PRELOAD_SLEEP_H

#include <stdint.h>

#include "preload/fd/file.h"

/*
 * Polls the stack once, as a rule without a system call; handlers and completions run. True if it
 * found work. A call should do this before it reports EAGAIN. Others need not.
 */
bool drive_stack(void);

enum sleep_kind {
    SLEEP_INTERRUPTIBLE, /* any handler gives -EINTR, as for a socket with a time-out */
    SLEEP_RESTARTABLE,   /* one with SA_RESTART gives -ERESTART */
    SLEEP_UNBROKEN,      /* signals and cancellation wait: for short waits that must be finished */
};

/*
 * Drives the stack, spins a little if that pays, and then sleeps without the lock, until
 * file_changed(): then it returns 0, and the caller looks again. Else -ETIMEDOUT at `deadline`
 * (of sheaf_now(), or NEVER), -EINTR, or -ERESTART, which a cancellation gives too. The caller
 * holds a reference to `object`. Other threads may have run, whatever it returns.
 */
int sleep_on(struct file *file, uint64_t deadline, enum sleep_kind kind);

/*
 * Counts requests that must progress while the program computes; `change` is 1 or -1. While there
 * are any, the background thread takes over sooner. Handlers may call it.
 */
void background_count_requests(int change);

#endif
