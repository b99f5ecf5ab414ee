/* Finds the running Sheaf processes of our user, and connects to their statistics sockets. */
#ifndef STAT_DISCOVERY_H
#define STAT_DISCOVERY_H

#include <sys/types.h>

#include "os/error.h"

#define STAT_LISTED_MAX 256

struct stat_processes {
    size_t count; /* may be more than are listed */
    pid_t pids[STAT_LISTED_MAX];
};

/* Those whose program has a name that starts with "sheaf". */
void stat_find_all(struct stat_processes *found);

/* A non-blocking socket whose other end is that process or its gateway, as our user; or -errno. */
int stat_connect(pid_t pid, struct sheaf_error *error);

struct process_title {
    char text[160];
};

/* Printable, and possibly cut short. */
struct process_title stat_process_title(pid_t pid);

#endif
