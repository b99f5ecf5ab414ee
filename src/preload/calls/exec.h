/*
 * Replaces the calls that start another program, for both preload libraries. Nothing here
 * allocates, since the caller may be the child of a vfork().
 */
#ifndef PRELOAD_CALLS_EXEC_H
#define PRELOAD_CALLS_EXEC_H

#include <limits.h>
#include <spawn.h>
#include <stdbool.h>

#define PRELOAD_START "LD_PRELOAD="

struct launch {
    bool spawns;
    const char *name;
    bool searches; /* look for `name` in PATH */
    char *const *words;
    int folder; /* these two are execveat()'s */
    int flags;
    pid_t *child; /* and these three posix_spawn()'s */
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* Each library defines this, and every call ends here. It returns as launch_start() does. */
int launch_run(const struct launch *launch, char *const *environment);

/* Makes libc's own call. Returns a negated errno, or 0 after a successful spawn. */
int launch_start(const struct launch *launch, char *const *environment);

/* The same with `preload` in place of LD_PRELOAD, and with `extra`. Both may be NULL. */
int launch_start_with(const struct launch *launch, char *const *environment, const char *preload,
                      const char *extra);

/* Returns the file that would be run, or NULL. It may be written to `room`. */
const char *launch_file(const struct launch *launch, char room[PATH_MAX]);

/* Returns the value of the variable whose name and "=" are `prefix`, or NULL. */
const char *environment_find(char *const *environment, const char *prefix);

#endif
