/* The command's namespaces, and who it is in them. */
#ifndef NETNS_USERNS_H
#define NETNS_USERNS_H

#include <sys/types.h>

#include "os/error.h"

/* Moves into new user, network and mount namespaces. Exec grants no more there than it did here. */
int userns_unshare(struct sheaf_error *error);

/* From outside: maps the caller's ids to themselves for `process`; for root, all ids. */
int userns_map_ids(pid_t process, struct sheaf_error *error);

#endif
