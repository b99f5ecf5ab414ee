#include "process/process_tree.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/util.h"
#include "os/small_file.h"

#define GENERATIONS_MAX 256
#define KILL_BATCH 1024

unsigned process_find_ancestor(const char *name)
{
    char path[64] = "/proc/self/stat";
    char text[128];
    for (unsigned i = 0; i < GENERATIONS_MAX && !small_file_read(path, text, sizeof text); i++) {
        /* Such as "12 (name) S 1 ...", where 1 is the parent. */
        const char *start = strchr(text, '(');
        char *end = strrchr(text, ')');
        if (!start || !end || strlen(end) < sizeof ") S ")
            return 0;
        snprintf(path, sizeof path, "/proc/%ld/stat", strtol(end + strlen(") S "), NULL, 10));
        *end = '\0';
        if (i > 0 && strcmp(start + 1, name) == 0)
            return i;
    }
    return 0;
}

void process_become_subreaper(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1UL);
}

static bool is_in_other_userns(pid_t child)
{
    char path[64];
    struct stat theirs;
    struct stat ours;
    snprintf(path, sizeof path, "/proc/%d/ns/user", child);
    return !stat(path, &theirs) && !stat("/proc/self/ns/user", &ours) &&
           theirs.st_ino != ours.st_ino;
}

/*
 * Returns whether it killed any. Their own children become ours as they die, for the next call.
 * Only children are ever signalled, since nobody else can take their pids before we reap them.
 */
static bool kill_children(bool only_other_userns)
{
    FILE *children = fopen("/proc/thread-self/children", "re");
    if (!children)
        return false;
    pid_t killed[KILL_BATCH];
    size_t count = 0;
    for (char word[16]; count < ARRAY_LENGTH(killed) && fscanf(children, "%15s", word) == 1;) {
        const pid_t child = (pid_t)strtol(word, NULL, 10);
        if (child > 0 && (!only_other_userns || is_in_other_userns(child)) &&
            kill(child, SIGKILL) == 0)
            killed[count++] = child;
    }
    fclose(children);
    for (size_t i = 0; i < count; i++)
        waitpid(killed[i], NULL, __WALL);
    return count > 0;
}

void process_kill_descendants(void)
{
    while (waitpid(-1, NULL, WNOHANG | __WALL) >= 0 && kill_children(false))
        continue;
}

void process_kill_other_userns(void)
{
    while (kill_children(true))
        continue;
}
