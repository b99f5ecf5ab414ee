/* The mounts that make the command's view of the files differ from the host's. */
#ifndef SANDBOX_BIND_MOUNTS_H
#define SANDBOX_BIND_MOUNTS_H

#include <limits.h>

#include "gateway/network.h"
#include "os/error.h"

#define RESOLV_CONF_SIZE 8192

/* A cover falls off when the host replaces the file beneath it. */
struct covers {
    const struct network *network;
    int changes;     /* signals POLLPRI when a mount has come or gone */
    int inotify;     /* readable when a file has changed; -1 until bind_mounts_watch() */
    unsigned wanted; /* a bit for each cover that was ever laid */

    /* The host's resolv.conf, beneath its cover: where it leads if it is a link, or else itself. */
    char target[PATH_MAX];
    int original;
    int copy; /* the cover */
    char text[RESOLV_CONF_SIZE];
};

/* Leads every lookup of a name to the network's resolver. */
int bind_mounts_init(struct covers *covers, const struct network *network,
                     struct sheaf_error *error);

/*
 * Lays those that fell off or whose file is new, and brings resolv.conf up to date. False while the
 * file beneath one is missing: try again soon.
 */
bool bind_mounts_restore(struct covers *covers);

/*
 * Clears `inotify`, and has it tell of the next change that moves no mount. Call it before mending.
 * False if one could be missed.
 */
bool bind_mounts_watch(struct covers *covers);

/* Keeps a regular file or a socket from being written, renamed or removed. Ignores other kinds. */
int bind_mount_read_only(const char *path, struct sheaf_error *error);

#endif
