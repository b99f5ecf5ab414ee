/* Names a file in a process's folder of /proc. */
#ifndef STAT_PROC_PATH_H
#define STAT_PROC_PATH_H

#include <stdio.h>
#include <sys/types.h>

struct proc_path {
    char text[64];
};

static inline struct proc_path proc_path(pid_t pid, const char *file)
{
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, file);
    return path;
}

#endif
