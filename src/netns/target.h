/*
 * This module attaches to a TAP device in a network namespace that somebody else made, such as a
 * container's, while the calling process stays in its own.
 */
#ifndef NETNS_TARGET_H
#define NETNS_TARGET_H

#include <limits.h>

#include "netns/guest_namespace.h"
#include "netns/interface.h"

struct target {
    char path[PATH_MAX];     /* of the network namespace */
    const char *userns_path; /* of a user namespace to join first, or NULL for its owner */
    bool joins_no_userns;
    struct interface_config device;
};

/* A child process enters the namespace, and makes and configures the device there. */
int target_attach(const struct target *target, const struct network *network,
                  struct guest_namespace *namespace, struct sheaf_error *error);

/* Explains the `errno` of a namespace's path, and returns -EIO. `kind` is "network" or "user". */
int target_explain_path(const char *path, const char *kind, struct sheaf_error *error);

#endif
