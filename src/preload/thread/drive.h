/*
 * Drives the process's stack, that is, runs rounds of its event loop on the calling thread.
 * Handlers and completions run in those rounds, and must not drive in turn. Each call needs the
 * lock, and does nothing while the links are not open.
 */
#ifndef PRELOAD_THREAD_DRIVE_H
#define PRELOAD_THREAD_DRIVE_H

#include "event/loop.h"

/* Both are NULL until sockets/links.h has opened the links, and again in the child of a fork. */
extern struct sheaf_loop *process_loop __attribute__((visibility("hidden")));
extern struct sheaf_stack *process_stack __attribute__((visibility("hidden")));

/*
 * Runs one round, as a rule without a system call, and returns true if it found work. A call should
 * do this before it reports EAGAIN.
 */
bool drive_stack(void);

/* The same, after a system call that polls the links and the kernel descriptors of all files. */
bool drive_with_kernel(void);

/* Runs loop_busy_poll(), and returns true if it found work. */
bool drive_busy_poll(uint64_t deadline, busy_poll_check *check, void *context);

/*
 * Runs a round at the start of poll() or epoll_wait(). While the program has much to read that is
 * still in a ring, a round would only copy that out, so most rounds are skipped.
 */
void drive_unless_backlogged(void);

/* The same for calls that never wait, such as a series of writes. It does not read the clock. */
void drive_if_overdue(void);

/* Counts the rounds that the program's own threads have run. This one needs no lock. */
unsigned drive_count(void);

/* Leaves the calling thread's rounds out of that count from now on. */
void drive_stop_counting(void);

/* The time of the latest round. */
static inline uint64_t drive_now(void)
{
    return process_loop ? loop_now(process_loop) : sheaf_now();
}

#endif
