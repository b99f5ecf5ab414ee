/* Reads what /proc/self/stat says about this process. */
#ifndef PRELOAD_PROCESS_PROC_STAT_H
#define PRELOAD_PROCESS_PROC_STAT_H

#include <stdbool.h>

struct proc_stat {
    char state; /* of the main thread: 'Z' once it has ended */
    long threads;
    char *arguments; /* the command line that ps shows */
    char *arguments_end;
};

/* Returns false without /proc. It does not use the heap. */
bool proc_stat_read(struct proc_stat *proc_stat);

#endif
