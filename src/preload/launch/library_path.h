/* Finds the file of a preload library, in a place where the program's processes can read it. */
#ifndef PRELOAD_LAUNCH_LIBRARY_PATH_H
#define PRELOAD_LAUNCH_LIBRARY_PATH_H

#include <limits.h>

#include "os/error.h"

/*
 * `installed` is the folder of the library `name`, relative to this executable's. Root's programs
 * may change their user and then start others. So if not everybody can read the library, root gets
 * the path of a copy under /var/cache/sheaf, provided that one can be made.
 */
bool library_find(const char *name, const char *installed, char path[PATH_MAX],
                  struct sheaf_error *error);

#endif
