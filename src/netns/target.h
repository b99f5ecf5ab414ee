/*
 * This module attaches to a TAP device in a network namespace that somebody else made, such as a
 * container's, while the calling process stays in its own.
 */
#ifndef NETNS_TARGET_H
#define NETNS_TARGET_H

#include <limits.h>

#include "netns/interface.h"

struct target {
    char path[PATH_MAX];     /* of the network namespace */
    const char *userns_path; /* of a user namespace to join first, or NULL for its owner */
    bool joins_no_userns;
    struct interface_config device;
};

/* A child enters the namespace, and calls interface_hand_over(). `device` gets its message. */
int target_attach(const struct target *target, const struct network *network,
                  struct control_message *device, struct sheaf_error *error);

/* It must last as long as its loop. Zero it, and set `is_gone`. */
struct target_watch {
    bool *is_gone;
    char path[PATH_MAX + NAME_MAX + 1];
    ino_t inode;
    struct sheaf_timer *timer; /* only where inotify cannot be had */
};

/*
 * Has `loop` set `*is_gone` when the path is deleted or replaced, or, for a path in /proc/PID, when
 * that process exits. The watch's descriptor stays open until we exit.
 */
int target_watch_start(struct target_watch *watch, struct sheaf_loop *loop, const char *path,
                       struct sheaf_error *error);

#endif
