/* Has inotify(7) tell of the next change to what a path leads to. */
#ifndef SANDBOX_PATH_WATCH_H
#define SANDBOX_PATH_WATCH_H

#include <stdbool.h>

/* Each of these adds watches that report once, and returns false if a change could be missed. */

/* For the links on an absolute path, and for the part of it that is missing. */
bool path_watch_symlinks(int inotify, const char *path);

/* For a file that exists being written, replaced or removed. */
bool path_watch_file(int inotify, const char *path);

#endif
