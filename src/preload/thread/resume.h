/*
 * Lets another process finish the work of a thread that was killed while it held the lock.
 *
 * The thread's registers are lost, but its stack is still in memory. Before a step that takes long
 * and can be repeated, such as a large copy or a system call of os/repeatable.h, it saves them with
 * setjmp(). A process that shares the memory can jump there, repeat the step, and carry on as that
 * thread until it drops the lock. Everything that the lock guards is then consistent.
 */
#ifndef PRELOAD_THREAD_RESUME_H
#define PRELOAD_THREAD_RESUME_H

#include <stdbool.h>

/* With the lock: runs a step that may be repeated, and that runs no such step itself. */
void resume_run_step(void (*step)(void *context), void *context);

/* Once all threads have died: whether the lock's holder died in such a step. */
bool resume_is_possible(void);

/* If so, this finishes its work in a child process, and returns whether that succeeded. */
bool resume_dead_thread(void);

#endif
