/* Whether a program would run with the preload library. It allocates nothing, as after vfork(). */
#ifndef PRELOAD_FRAME_VET_H
#define PRELOAD_FRAME_VET_H

#include <limits.h>
#include <stdbool.h>

#include "os/error.h"

/* The file that execvp() would run for `name`, or NULL. It may be written to `room`. */
const char *vet_find(const char *name, char room[PATH_MAX]);

bool vet_is_runnable(const char *path);

/*
 * -EPERM, with the reason, if it would silently use the kernel's network. A script is judged by its
 * interpreter. What cannot be read passes, and exec says what is wrong with it.
 */
int vet_program(const char *path, struct sheaf_error *error);

#endif
