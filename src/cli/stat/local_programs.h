/* Finds the programs that run under `sheaf exec` without --link, by what /proc says of them. */
#ifndef CLI_STAT_LOCAL_PROGRAMS_H
#define CLI_STAT_LOCAL_PROGRAMS_H

#include "preload/launch/connection_state.h"
#include "stat/client.h"

struct local_program {
    pid_t pid;
    char name[16];        /* printable */
    const char *obstacle; /* why it does not use the library, as in "is ...", or NULL */
    enum connection_state unmarked_state; /* that of its sockets that record none */
};

struct local_programs {
    struct stat_list list; /* of struct local_program. The caller frees its items. */
    size_t hidden;         /* processes that we may not inspect */
};

/* Looks at `root` and its descendants, or at all processes if it is 0. False without memory. */
bool local_programs_find(struct local_programs *programs, pid_t root);

#endif
