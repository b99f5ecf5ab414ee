/*
 * This module makes the bind mounts that send a sandboxed command's name lookups to the gateway,
 * and that keep it from changing the gateway's files.
 */
#ifndef SANDBOX_BIND_MOUNTS_H
#define SANDBOX_BIND_MOUNTS_H

#include "gateway/network.h"
#include "os/error.h"

/*
 * Mounts over /etc/resolv.conf and the sockets of the host's lookup daemons. From then on handlers
 * of `loop` restore the mounts, and keep resolv.conf up to date, until the process exits.
 */
int bind_mounts_start(struct sheaf_loop *loop, const struct network *network,
                      struct sheaf_error *error);

/* Keeps a regular file or a socket from being written, renamed or removed. Ignores other kinds. */
int bind_mount_read_only(const char *path, struct sheaf_error *error);

#endif
