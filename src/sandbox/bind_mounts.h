/*
 * This module makes the bind mounts that send a sandboxed command's name lookups to the gateway,
 * and that keep it from changing the gateway's files.
 */
#ifndef SANDBOX_BIND_MOUNTS_H
#define SANDBOX_BIND_MOUNTS_H

#include <limits.h>

#include "gateway/network.h"
#include "os/error.h"

#define RESOLV_CONF_SIZE 8192

/* Linux removes a mount when the host replaces the file beneath it, so these are kept watched. */
struct bind_mounts {
    const struct network *network;
    struct sheaf_loop *loop;
    struct sheaf_timer *timer;
    uint64_t retry_interval;
    int inotify;           /* or -1 */
    uint64_t watch_from;   /* when to open `inotify` */
    unsigned ever_mounted; /* a bit for each path */

    /* The host's resolv.conf, beneath the mount: where it points if it is a link, or else itself.
     */
    char link_target[PATH_MAX];
    int original;
    int copy; /* what the command sees */
    char text[RESOLV_CONF_SIZE];
};

/*
 * Mounts over /etc/resolv.conf and the sockets of the host's lookup daemons. From then on handlers
 * of `loop` restore the mounts, and keep resolv.conf up to date, until the process exits.
 */
int bind_mounts_init(struct bind_mounts *mounts, struct sheaf_loop *loop,
                     const struct network *network, struct sheaf_error *error);

/* Keeps a regular file or a socket from being written, renamed or removed. Ignores other kinds. */
int bind_mount_read_only(const char *path, struct sheaf_error *error);

#endif
