/* Polling the stack, with the lock. Each call does nothing while the links are not open. */
#ifndef PRELOAD_THREAD_DRIVE_H
#define PRELOAD_THREAD_DRIVE_H

#include <stdbool.h>
#include <stdint.h>

/* Like drive_stack(), after asking the kernel about the links and all that objects share with it.
 */
bool drive_with_kernel(void);

/*
 * For a wait's first look at what is ready. While the program has much to read that is still in a
 * ring, a turn would only have that copied out, so most are left out.
 */
void drive_unless_backlogged(void);

/* For calls that never wait, such as a run of writes. It does not read the clock. */
void drive_if_overdue(void);

/* How often the program's threads have driven. This one needs no lock. */
unsigned drive_count(void);

/* The calling thread's turns are left out of that count from now on. */
void drive_uncounted(void);

/* Whether the stack has had work since this was last asked. */
bool drive_take_news(void);

/* The time of the latest turn. */
uint64_t drive_now(void);

#endif
