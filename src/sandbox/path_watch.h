/*
 * This module adds inotify(7) watches that report, once, the next change to what a path leads to.
 * Each call returns false if a change could be missed.
 */
#ifndef SANDBOX_PATH_WATCH_H
#define SANDBOX_PATH_WATCH_H

#include <stdbool.h>

/* Watches the symbolic links on an absolute path, and the part of it that does not exist yet. */
bool path_watch_symlinks(int inotify, const char *path);

/* Watches for an existing file to be written, replaced or removed. */
bool path_watch_file(int inotify, const char *path);

#endif
