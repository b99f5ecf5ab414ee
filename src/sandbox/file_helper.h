/*
 * A child process that does the two things for which a confined gateway would need files. It is
 * told when, never what: it copies /etc/resolv.conf, and at the end removes the gateway's sockets.
 * As the gateway cannot fork, it is also the one that stays behind with lingering sockets.
 */
#ifndef SANDBOX_FILE_HELPER_H
#define SANDBOX_FILE_HELPER_H

#include <sys/stat.h>
#include <sys/types.h>

#include "cli/options.h"
#include "config/spec.h"

struct socket_file {
    char path[SPEC_NAME_MAX + 1];
    struct stat status;
};

/* Zero it first. */
struct valet {
    pid_t pid;
    int bell;
    bool lingers;
    int copy; /* a file in memory */
    struct socket_file files[LINKS_MAX + 1];
    size_t file_count;
};

/* Before the start. */
void file_helper_remove_later(struct valet *valet, const char *path);

int file_helper_start(struct valet *valet, struct sheaf_error *error);

/* Waits until the copy is fresh. False if the valet has gone. */
bool file_helper_copy_resolv_conf(const struct valet *valet);

/* Has it tidy up and become the linger process. Lends the channel to it, or returns -1. */
int file_helper_start_lingering(struct valet *valet);

/* Waits until it has tidied up, which it also does if we are killed. Copes without a start. */
void file_helper_dismiss(struct valet *valet);

#endif
