/* The namespace that a drop-in serves, and the TAP device in it. */
#ifndef NETNS_TARGET_H
#define NETNS_TARGET_H

#include <limits.h>
#include <sys/types.h>

#include "drivers/tap/tap.h"
#include "netns/interface.h"
#include "os/unix_socket.h"

enum target_setup {
    SETUP_NONE,
    SETUP_DEVICE, /* see interface_prepare() */
    SETUP_ALL,    /* see interface_configure() */
};

struct target {
    char path[PATH_MAX];   /* of the network namespace */
    const char *user_path; /* of a user namespace to join first, or NULL for its owner */
    bool joins_no_user;
    struct interface_plan device;
    enum target_setup setup;
};

/* A child process enters the namespace. `descriptors` are the caller's, as in guest_namespace. */
int target_fetch_tap(const struct target *target, const struct network *network,
                     struct tap_handover *tap, struct descriptors *descriptors,
                     struct sheaf_error *error);

/* For the `errno` of a namespace's path. `kind` is "network" or "user". Returns a negated errno. */
int target_explain_absence(const char *path, const char *kind, struct sheaf_error *error);

#endif
