/*
 * Moves the stack out of the program into a process of its own, called sheaf-stack, once a second
 * process needs the links or one of their sockets. The program's sockets become shared ones.
 */
#ifndef PRELOAD_PROCESS_HANDOVER_H
#define PRELOAD_PROCESS_HANDOVER_H

#include <stdbool.h>

/*
 * Inside. Makes every socket of this process a shared one, whether the stack is here or the sockets
 * are inherited. It may drop the lock at the end. Returns 0 or -errno, which it logs.
 */
int handover_now(void);

/* Outside. The same, in any process. It does nothing if inside, or in the child of a vfork(). */
void handover_if_possible(void);

/* Outside, before posix_spawn() or exec(). `joins_run` says that the program will load this
 * library. */
void handover_before_spawn(bool joins_run);
void handover_before_exec(bool joins_run);

/*
 * Outside, at exit. If other processes hold sockets of this one's stack, that moves out. Then it
 * closes the shared sockets, and waits until the stack's process has dealt with that.
 */
void handover_at_exit(void);

#endif
