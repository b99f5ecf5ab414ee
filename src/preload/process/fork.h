/*
 * Keeps the child of a fork away from its parent's stack. Rings are shared memory, so one poll in
 * the child would corrupt the parent's streams. The child starts with no stack, and claims the
 * sockets that it inherits when it first uses one.
 */
#ifndef PRELOAD_PROCESS_FORK_H
#define PRELOAD_PROCESS_FORK_H

#include <stdbool.h>

/* Call these around a fork that runs no handlers. The second takes and returns its result. */
void fork_begin(bool has_own_network);
long fork_end(long result);

#endif
