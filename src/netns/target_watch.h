/*
 * This module notices when a network namespace's path is deleted or replaced, or, for a path in
 * /proc/PID, when that process exits.
 */
#ifndef NETNS_TARGET_WATCH_H
#define NETNS_TARGET_WATCH_H

#include <limits.h>
#include <sys/types.h>

#include "os/error.h"

/* It must last as long as its loop, and its descriptor stays open until the process exits. */
struct target_watch {
    bool *is_gone;
    char path[PATH_MAX + NAME_MAX + 1];
    ino_t inode;
    struct sheaf_timer *timer; /* only where inotify cannot be had */
};

/* A handler of `loop` sets `*is_gone` when the time comes. */
int target_watch_start(struct target_watch *watch, struct sheaf_loop *loop, const char *path,
                       bool *is_gone, struct sheaf_error *error);

#endif
