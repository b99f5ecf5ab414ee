/*
 * Moves the stack into a process of its own, called sheaf-linger, which delivers what an ended
 * program wrote, as the kernel would. Call these inside, with the links open.
 */
#ifndef PRELOAD_PROCESS_LINGER_H
#define PRELOAD_PROCESS_LINGER_H

#include <stdbool.h>

/*
 * Returns a control descriptor, or -errno. The new process waits for linger_finish(), and
 * the caller must not touch the stack meanwhile. It also goes ahead if the caller ends or calls
 * exec().
 */
int linger_start(void);

/*
 * With `commits`, the stack is the new process's from now on, and this returns once the next
 * program can have the links. Without, that process ends and the stack stays the caller's.
 */
void linger_finish(int control, bool commits);

#endif
