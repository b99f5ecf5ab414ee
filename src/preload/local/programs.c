/* Follows a program from its start to its end, and passes its sockets to those that it starts. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/calls/exec.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "preload/local/fork.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"
#include "preload/local/relay.h"

static char library_path[PATH_MAX];

/* ---- Starting another program ---- */

static bool survives_exec(int fd)
{
    return REAL(fcntl)(fd, F_GETFD) == 0 && socket_is_tcp(fd);
}

/* The next program is a further holder, unless it takes this one's place. */
static void pass_sockets(bool is_further, bool loads_library)
{
    sockets_hand_over(0, INT_MAX, survives_exec);
    EACH_SOCKET (fd) {
        if (!survives_exec(fd))
            continue;
        if (!loads_library)
            holders_abandon(fd, CONNECTION_HANDED_OVER);
        else if (is_further)
            socket_share(fd);
        else
            holders_start(fd);
    }
}

/* Calls `change` for the holders that an exec closes. */
static void change_closed_holders(void (*change)(int fd))
{
    EACH_SOCKET (fd) {
        if (descriptors[fd].tcp.is_counted && !survives_exec(fd))
            change(fd);
    }
}

/* If it was the last holder, nothing was removed, and the count is then too high, which is safe. */
static void restore_holder(int fd)
{
    if (!connection_of(fd))
        socket_share(fd);
}

/* A program that follows is to load the library, unless it cannot or the caller has said no. */
static int start_program(const struct launch *launch, char *const *environment, bool keeps)
{
    const char *list = environment_find(environment, PRELOAD_START);
    const char *name = list ? strstr(list, LOCAL_FILE) : NULL;
    if (keeps == (name != NULL))
        return launch_start(launch, environment);
    list = list ? list : "";
    char preload[sizeof PRELOAD_START + strlen(library_path) + 1 + strlen(list)];
    if (keeps) {
        snprintf(preload, sizeof preload, PRELOAD_START "%s%s%s", library_path, *list ? ":" : "",
                 list);
    } else {
        const char *start = name;
        while (start > list && !strchr(": ", start[-1]))
            start--;
        snprintf(preload, sizeof preload, PRELOAD_START "%.*s%s", (int)(start - list), list,
                 name + strlen(LOCAL_FILE));
    }
    return launch_start_with(launch, environment, preload, NULL);
}

static bool keeps_library(const char *file, char *const *environment)
{
    const char *list = environment_find(environment, PRELOAD_START);
    return !(list && (!*list || strstr(list, PRELOAD_FILE))) && access(library_path, R_OK) == 0 &&
           !program_is_foreign(file);
}

int launch_run(const struct launch *launch, char *const *environment)
{
    char room[PATH_MAX];
    const char *file = launch_file(launch, room);
    /* A shell tries one folder after another, and those attempts must change nothing. */
    if (file && !launch->spawns && !program_is_executable(file))
        return launch_start(launch, environment);
    const bool keeps = !file || keeps_library(file, environment);
    if (!descriptors_end())
        return start_program(launch, environment, keeps);
    const bool loads = keeps && file && !program_obstacle(file);
    const bool is_further = launch->spawns || process_is_vfork_child();
    table_lock();
    pass_sockets(is_further, loads);
    if (!is_further)
        change_closed_holders(holders_remove);
    if (!launch->spawns)
        process_end_vfork();
    table_unlock();
    const int result = start_program(launch, environment, keeps);
    if (!is_further)
        WITH_TABLE(change_closed_holders(restore_holder));
    return result;
}

/* The actions cannot be read back, so this is the only sign that the socket is passed on. */
EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int from, int to)
{
    if (descriptor_is_tcp(from))
        WITH_TABLE(socket_abandon(from, CONNECTION_HANDED_OVER));
    return REAL(posix_spawn_file_actions_adddup2)(actions, from, to);
}

static void before_shell(void)
{
    const char *list = environment_find(environ, PRELOAD_START);
    if (descriptors_end())
        WITH_TABLE(
            pass_sockets(true, list && strstr(list, LOCAL_FILE) && !program_obstacle("/bin/sh")));
}

EXPORT int system(const char *command)
{
    before_shell();
    return REAL(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    before_shell();
    return REAL(popen)(command, mode);
}

/* ---- The start and the end of a program ---- */

static void release_sockets(int status, void *unused)
{
    (void)status;
    (void)unused;
    if (process_is_vfork_child()) {
        process_end_vfork();
        return;
    }
    if (!descriptors_end() || is_confined || this_thread.inside)
        return;
    table_lock();
    EACH_SOCKET (fd)
        descriptor_release(fd);
    is_confined = true;
    table_unlock();
}

EXPORT void _exit(int status)
{
    release_sockets(status, NULL);
    REAL(_exit)(status);
    __builtin_unreachable();
}

EXPORT_ALIAS(_Exit, _exit);

static void adopt_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] == '.')
            continue;
        holders_adopt(fd, -1);
        if (fd <= STDERR_FILENO)
            socket_abandon(fd, CONNECTION_BYPASSED);
    }
    closedir(folder);
}

__attribute__((constructor)) static void start(void)
{
    Dl_info library;
    if (dladdr(library_path, &library) && !realpath(library.dli_fname, library_path))
        library_path[0] = '\0';
    relay_init(library_path);
    process_register_fork_handlers();
    /* Registered this early and for no library, it runs after every destructor. */
    on_exit(release_sockets, NULL);
    WITH_TABLE(adopt_inherited());
}
