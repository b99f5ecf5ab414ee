/* Reads single fields of /proc/self/stat, without using the heap. */
#ifndef PRELOAD_PROCESS_PROC_STAT_H
#define PRELOAD_PROCESS_PROC_STAT_H

#include <stdlib.h>
#include <string.h>

#include "os/small_file.h"

/* The numbers are those of proc(5). */
enum proc_stat_field {
    PROC_STAT_STATE = 3, /* a letter: the main thread's state */
    PROC_STAT_THREADS = 20,
    PROC_STAT_ARGUMENTS = 48, /* the addresses of the command line that ps shows */
    PROC_STAT_ARGUMENTS_END = 49,
};

/* Returns 0 without /proc. */
static inline unsigned long proc_stat_read(enum proc_stat_field field)
{
    char text[1280];
    small_file_read("/proc/self/stat", text, sizeof text);
    /* The second field, the name, may hold spaces, so the others are counted from its end. */
    const char *at = strrchr(text, ')');
    for (unsigned i = 2; at && i < field; i++)
        at = strchr(at + 1, ' ');
    if (!at)
        return 0;
    return field == PROC_STAT_STATE ? (unsigned char)at[1] : strtoul(at, NULL, 10);
}

#endif
