/*
 * Moving the stack into a process of its own, called sheaf-linger, which ends once the peers have
 * everything. All of this is for a thread that is inside, with the links open.
 */
#ifndef PRELOAD_PROCESS_LINGER_H
#define PRELOAD_PROCESS_LINGER_H

/*
 * Returns a descriptor, or -errno. The new process waits for one of the calls below, and the caller
 * must not touch the stack meanwhile. It also goes ahead if the caller ends or calls exec().
 */
int linger_start(void);

/* Returns once the next program can have the links. The stack is no longer the caller's. */
void linger_commit(int control);

/* The stack stays the caller's. */
void linger_cancel(int control);

#endif
