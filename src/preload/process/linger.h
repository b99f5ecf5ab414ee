/*
 * Moves the stack into a process of its own, called sheaf-linger, which delivers what an ended
 * program wrote, as the kernel would. Call these inside, with the links open.
 */
#ifndef PRELOAD_PROCESS_LINGER_H
#define PRELOAD_PROCESS_LINGER_H

/*
 * Returns a control descriptor, or -errno. The new process waits for one of the calls below, and
 * the caller must not touch the stack meanwhile. It also goes ahead if the caller ends or calls
 * exec().
 */
int linger_start(void);

/* Returns once the next program can have the links. The stack is no longer the caller's. */
void linger_commit(int control);

/* Ends the new process. The stack stays the caller's. */
void linger_cancel(int control);

#endif
