/* This module makes the namespaces of a sandboxed command, and maps its user and group ids. */
#ifndef NETNS_USERNS_H
#define NETNS_USERNS_H

#include <sys/types.h>

#include "os/error.h"

/* Enters new user, network and mount namespaces, keeping the bounding set of capabilities. */
int userns_unshare(struct sheaf_error *error);

/* Called from outside, it maps our ids to themselves for `process`, or for root all ids. */
int userns_map_ids(pid_t process, struct sheaf_error *error);

#endif
