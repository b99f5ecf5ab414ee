#include "preload/calls/exec.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/launch/program_check.h"
#include "preload/libc.h"

int launch_start(const struct launch *launch, char *const *environment)
{
    if (launch->spawns)
        return -(launch->searches ? REAL(posix_spawnp) : REAL(posix_spawn))(
            launch->child, launch->name, launch->actions, launch->attributes, launch->words,
            environment);
    if (launch->searches)
        REAL(execvpe)(launch->name, launch->words, environment);
    else if (launch->folder == AT_FDCWD && !launch->flags)
        REAL(execve)(launch->name, launch->words, environment);
    else
        (void)REAL(syscall)(SYS_execveat, launch->folder, launch->name, launch->words, environment,
                            launch->flags);
    return -errno;
}

int launch_start_with(const struct launch *launch, char *const *environment, const char *preload,
                      const char *extra)
{
    size_t given = 0;
    while (environment && environment[given])
        given++;
    char *completed[given + 3];
    size_t count = 0;
    for (size_t i = 0; i < given; i++) {
        if (strncmp(environment[i], PRELOAD_START, strlen(PRELOAD_START)) != 0)
            completed[count++] = environment[i];
    }
    if (preload)
        completed[count++] = (char *)preload;
    if (extra)
        completed[count++] = (char *)extra;
    completed[count] = NULL;
    return launch_start(launch, completed);
}

const char *environment_find(char *const *environment, const char *prefix)
{
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, prefix, strlen(prefix)) == 0)
            return *environment + strlen(prefix);
    }
    return NULL;
}

const char *launch_file(const struct launch *launch, char room[PATH_MAX])
{
    if (launch->searches)
        return program_find(launch->name, room);
    if (launch->folder == AT_FDCWD || launch->name[0] == '/')
        return launch->name;
    snprintf(room, PATH_MAX, "/proc/self/fd/%d%s%s", launch->folder, *launch->name ? "/" : "",
             launch->name);
    return room;
}

static int exec(const char *name, bool searches, char *const *words, char *const *environment)
{
    const struct launch launch = {false, name, searches, words, .folder = AT_FDCWD};
    return (int)libc_result(launch_run(&launch, environment));
}

EXPORT int execve(const char *path, char *const words[], char *const environment[])
{
    return exec(path, false, words, environment);
}

EXPORT int execv(const char *path, char *const words[])
{
    return exec(path, false, words, environ);
}

EXPORT int execvpe(const char *name, char *const words[], char *const environment[])
{
    return exec(name, true, words, environment);
}

EXPORT int execvp(const char *name, char *const words[])
{
    return exec(name, true, words, environ);
}

EXPORT int execveat(int folder, const char *path, char *const words[], char *const environment[],
                    int flags)
{
    const struct launch launch = {false, path, false, words, folder, .flags = flags};
    return (int)libc_result(launch_run(&launch, environment));
}

EXPORT int fexecve(int fd, char *const words[], char *const environment[])
{
    return execveat(fd, "", words, environment, AT_EMPTY_PATH);
}

enum list_kind {
    LIST_PLAIN,
    LIST_SEARCHES,
    LIST_HAS_ENVIRONMENT
};

static int exec_list(const char *name, enum list_kind kind, const char *first, va_list rest)
{
    size_t count = 1;
    va_list counted;
    va_copy(counted, rest);
    while (va_arg(counted, char *))
        count++;
    va_end(counted);
    char *words[count + 1];
    words[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        words[i] = va_arg(rest, char *);
    return exec(name, kind == LIST_SEARCHES, words,
                kind == LIST_HAS_ENVIRONMENT ? va_arg(rest, char **) : environ);
}

#define DEFINE_EXEC_LIST(function, kind)                          \
    EXPORT int function(const char *name, const char *first, ...) \
    {                                                             \
        va_list rest;                                             \
        va_start(rest, first);                                    \
        const int result = exec_list(name, kind, first, rest);    \
        va_end(rest);                                             \
        return result;                                            \
    }

DEFINE_EXEC_LIST(execl, LIST_PLAIN)
DEFINE_EXEC_LIST(execlp, LIST_SEARCHES)
DEFINE_EXEC_LIST(execle, LIST_HAS_ENVIRONMENT)

/* NOLINTBEGIN(readability-non-const-parameter): `child` is written, by way of the launch */
#define DEFINE_SPAWN(function, searches)                                                           \
    EXPORT int function(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions, \
                        const posix_spawnattr_t *attributes, char *const words[],                  \
                        char *const environment[])                                                 \
    {                                                                                              \
        return -launch_run(&(struct launch){true, name, searches, words, AT_FDCWD, 0, child,       \
                                            actions, attributes},                                  \
                           environment);                                                           \
    }

DEFINE_SPAWN(posix_spawn, false)
DEFINE_SPAWN(posix_spawnp, true)
/* NOLINTEND(readability-non-const-parameter) */
