/*
 * Kills children until there are none: those of each victim become ours as it dies. Only children
 * are ever signalled, since nobody else can take their pids before we reap them.
 */
#include "process/process_tree.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/util.h"

#define BATCH 1024

void process_become_subreaper(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1UL);
}

static bool is_anyone(pid_t child)
{
    (void)child;
    return true;
}

static bool is_guest(pid_t child)
{
    char path[64];
    struct stat theirs;
    struct stat ours;
    snprintf(path, sizeof path, "/proc/%d/ns/user", child);
    return !stat(path, &theirs) && !stat("/proc/self/ns/user", &ours) &&
           theirs.st_ino != ours.st_ino;
}

/* Returns whether there was any. */
static bool end_some(bool (*is_doomed)(pid_t child))
{
    FILE *children = fopen("/proc/thread-self/children", "re");
    if (!children)
        return false;
    pid_t killed[BATCH];
    size_t count = 0;
    for (char word[16]; count < ARRAY_LENGTH(killed) && fscanf(children, "%15s", word) == 1;) {
        const pid_t child = (pid_t)strtol(word, NULL, 10);
        if (child > 0 && is_doomed(child) && kill(child, SIGKILL) == 0)
            killed[count++] = child;
    }
    fclose(children);
    for (size_t i = 0; i < count; i++)
        waitpid(killed[i], NULL, __WALL);
    return count > 0;
}

void process_kill_descendants(void)
{
    while (waitpid(-1, NULL, WNOHANG | __WALL) >= 0 && end_some(is_anyone))
        continue;
}

void process_kill_other_userns(void)
{
    while (end_some(is_guest))
        continue;
}
