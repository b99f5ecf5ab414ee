/* This module makes the namespaces of a sandboxed command, and maps its user and group ids. */
#ifndef NETNS_USERNS_H
#define NETNS_USERNS_H

#include <sys/types.h>

#include "os/error.h"

/* Moves the caller into new user, network and mount namespaces. Its bounding set of capabilities
 * stays as it is. */
int userns_unshare(struct sheaf_error *error);

/* Called from outside, it maps the caller's ids to themselves for `process`. For root it maps all
 * ids. */
int userns_map_ids(pid_t process, struct sheaf_error *error);

#endif
