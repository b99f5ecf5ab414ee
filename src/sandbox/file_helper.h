/*
 * The file helper is a child process that does the two things for which a confined gateway would
 * need files: it copies /etc/resolv.conf, and at the end it removes the gateway's Unix sockets. It
 * takes no path from the confined process. Since the gateway cannot fork, the helper also becomes
 * the linger process, which stays behind to deliver the last bytes to slow peers.
 */
#ifndef SANDBOX_FILE_HELPER_H
#define SANDBOX_FILE_HELPER_H

#include <sys/stat.h>

#include "config/spec.h"
#include "process/control_channel.h"

#define FILE_HELPER_NAME "sheaf-valet"
#define FILE_HELPER_SOCKETS_MAX 17

struct socket_file {
    char path[SPEC_NAME_MAX + 1];
    struct stat status;
};

/* Zero it first. */
struct file_helper {
    struct child child;
    bool lingers;
    int resolv_conf; /* a file in memory that both processes have open */
    struct socket_file sockets[FILE_HELPER_SOCKETS_MAX];
    size_t socket_count;
};

/* Call it before the start. The socket is removed even if the gateway is killed. */
void file_helper_unlink_at_exit(struct file_helper *helper, const char *path);

int file_helper_start(struct file_helper *helper, struct sheaf_error *error);

/* Lends a descriptor of a fresh copy, or returns -1 if the helper has gone. */
int file_helper_copy_resolv_conf(const struct file_helper *helper);

/* Has it remove the sockets and become the linger process. Lends the channel to it, or gives -1. */
int file_helper_start_lingering(struct file_helper *helper);

/* Waits until the sockets are removed. It does nothing if the helper was never started. */
void file_helper_stop(struct file_helper *helper);

#endif
