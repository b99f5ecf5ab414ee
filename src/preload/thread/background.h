/* A background thread drives the stack while the program does not. These calls need the lock. */
#ifndef PRELOAD_THREAD_BACKGROUND_H
#define PRELOAD_THREAD_BACKGROUND_H

/* Returns 0 or -errno. */
int background_start(void);

/* Says that no sleeping thread watches the loop any more. As a rule this costs one test. */
void background_unpark(void);

/*
 * Counts the AIO requests that must progress while the program computes; `change` is 1 or -1. While
 * there are any, the background thread takes over sooner.
 */
void background_count_requests(int change);

void background_after_fork(void);

#endif
