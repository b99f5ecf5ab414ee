/* Whether a program would run with the preload library. It allocates nothing, as after vfork(). */
#ifndef PRELOAD_LAUNCH_PROGRAM_CHECK_H
#define PRELOAD_LAUNCH_PROGRAM_CHECK_H

#include <limits.h>
#include <stdbool.h>

#include "os/error.h"

/* The file that execvp() would run for `name`, or NULL. It may be written to `room`. */
const char *program_find(const char *name, char room[PATH_MAX]);

bool program_is_executable(const char *path);

/*
 * -EPERM, with the reason, if it would silently use the kernel's network. A script is judged by its
 * interpreter. What cannot be read passes, and exec says what is wrong with it.
 */
int program_check(const char *path, struct sheaf_error *error);

#endif
