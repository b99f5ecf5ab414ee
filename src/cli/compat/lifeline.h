/* What a drop-in lives by. When it is gone, the service is over. */
#ifndef CLI_COMPAT_LIFELINE_H
#define CLI_COMPAT_LIFELINE_H

#include "cli/gateway/service.h"
#include "netns/target.h"

/* It must last as long as the service. */
struct lifeline {
    struct service *service;
    char path[PATH_MAX + NAME_MAX + 1];
    ino_t inode; /* of the namespace, which another may replace */
};

/* Until its other end is closed. */
int lifeline_hold_descriptor(struct service *service, int fd, struct sheaf_error *error);

/* Until the namespace's path is deleted; for one in /proc/PID, until that process ends. */
int lifeline_hold_target(struct lifeline *lifeline, struct service *service,
                         const struct target *target, struct sheaf_error *error);

#endif
