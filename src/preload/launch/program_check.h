/*
 * Checks whether a program would load the preload library, for `sheaf exec` and for the library's
 * own exec calls. Nothing here allocates, since the caller may be the child of a vfork().
 */
#ifndef PRELOAD_LAUNCH_PROGRAM_CHECK_H
#define PRELOAD_LAUNCH_PROGRAM_CHECK_H

#include <limits.h>

#include "os/error.h"

/* Returns the file that execvp() would run for `name`, or NULL. It may be written to `room`. */
const char *program_find(const char *name, char room[PATH_MAX]);

bool program_is_executable(const char *path);

/*
 * Returns -EPERM, with the reason, if the program would silently use the kernel's network. A script
 * is judged by its interpreter. A file that cannot be read passes, and exec says what is wrong.
 */
int program_check(const char *path, struct sheaf_error *error);

/* The reason alone, such as "is statically linked", or NULL. */
const char *program_obstacle(const char *path);

/*
 * Whether it is built for another machine or C library. Its loader would print an error for our
 * libraries, or refuse to start it, so they must not be in its LD_PRELOAD.
 */
bool program_is_foreign(const char *path);

/* Such a program may load our libraries, but never calls them. */
bool program_is_go(const char *path);

#endif
