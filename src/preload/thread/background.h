/* The thread that drives the stack while the program does not. All of this needs the lock. */
#ifndef PRELOAD_THREAD_BACKGROUND_H
#define PRELOAD_THREAD_BACKGROUND_H

/* Returns 0 or -errno. */
int background_start(void);

/* No sleeper is left to look out for the stack. As a rule this costs one test. */
void background_unpark(void);

void background_after_fork(void);

#endif
