/* Keeps a child away from its parent's stack. */
#ifndef PRELOAD_PROCESS_FORK_H
#define PRELOAD_PROCESS_FORK_H

#include <stdbool.h>

void fork_prepare_for(void);

/* On the way in, before the lock: catches up on a fork that ran no handlers, as _Fork() is. */
void fork_notice(void);

/* Whether this is the child of a vfork(), which runs in its parent's memory. A system call. */
bool thread_is_vfork_child(void);

#endif
