/* Passes listeners to a program that posix_spawn() starts, and that cannot load this library. */
#ifndef PRELOAD_PROCESS_SPAWN_H
#define PRELOAD_PROCESS_SPAWN_H

#include "preload/calls/exec.h"

typedef int launch_starter(const struct launch *launch, char *const *environment);

/* Outside. Returns what `start` does, which finds the kernel's side in place of each listener. */
int spawn_with_kernels_listeners(launch_starter *start, const struct launch *launch,
                                 char *const *environment);

#endif
