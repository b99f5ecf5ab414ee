#include "preload/local/process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/exec/exec.h"
#include "preload/launch/program_check.h"
#include "preload/launch/settings.h"
#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"
#include "preload/local/poll.h"
#include "preload/local/relay.h"

#define SANDBOX_LIMIT 8
#define LOCKED_LIMIT (1024 * MIB)

static char library_path[PATH_MAX];

#define EACH_SOCKET(fd)                            \
    for (int fd = 0; fd < descriptors_end(); fd++) \
        if (descriptor_is_tcp(fd))

static void abandon_all(enum connection_state state)
{
    sockets_hand_over(0, INT_MAX, NULL);
    EACH_SOCKET(fd)
    holders_abandon(fd, state);
    epoll_sets_before_fork();
}

void process_abandon_sockets(void)
{
    WITH_TABLE(abandon_all(CONNECTION_HANDED_OVER));
}

void process_confine(void)
{
    if (atomic_exchange(&is_confined, true))
        return;
    table_lock();
    abandon_all(CONNECTION_CONFINED);
    const int sign = memfd_create(CONFINED_NAME, MFD_CLOEXEC);
    (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, sign, 0);
    REAL(close)(sign);
    table_unlock();
}

/* ---- fork() ---- */

static void before_fork(void)
{
    table_lock();
    sockets_hand_over(0, INT_MAX, NULL);
    EACH_SOCKET(fd)
    socket_share(fd);
    epoll_sets_before_fork();
}

/* The child of a vfork() runs on the calling thread's storage, until it calls exec or _exit(). */
static _Thread_local pid_t vfork_parent;
static _Thread_local bool is_counted_in_vforks;
static atomic_uint vforks;
static pid_t owner; /* of the doorbells; 0 before the first handshake */

/* There are no channels, but the parent's threads and doorbells have to be forgotten. */
static void become_child(void)
{
    vfork_parent = 0;
    is_counted_in_vforks = false;
    vforks = 0;
    owner = 0;
    table_after_fork();
    connections_after_fork();
    epoll_sets_after_fork();
    poll_after_fork();
    doorbells_after_fork();
}

static void in_child(void)
{
    become_child();
    table_unlock();
}

/* pthread_atfork() calls this. NOLINTNEXTLINE(readability-redundant-declaration) */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void *library);

/* The first handler takes its lock last. A thread that holds another's may be waiting for ours. */
static void register_fork_handlers(void)
{
    static atomic_bool is_registered;
    if (!atomic_exchange(&is_registered, true))
        REAL(__register_atfork)(before_fork, table_unlock, in_child, NULL);
}

EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library)
{
    register_fork_handlers();
    return REAL(__register_atfork)(prepare, parent, child, library);
}

/* A child that clone() made has run no handler. */
bool process_may_handshake(void)
{
    const pid_t self = getpid();
    if (owner && owner != self && !vforks)
        become_child();
    owner = vforks ? owner : self;
    return !vforks;
}

/* The parent ends by a call that we do not see. */
EXPORT int daemon(int keeps_folder, int keeps_streams)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !keeps_streams; fd++)
        WITH_TABLE(descriptor_release(fd));
    const int result = REAL(daemon)(keeps_folder, keeps_streams);
    if (result == 0)
        WITH_TABLE(EACH_SOCKET(fd) holders_remove(fd));
    return result;
}

pid_t _Fork(void); /* NOLINT(readability-redundant-declaration): older libcs lack it */

EXPORT pid_t _Fork(void)
{
    before_fork();
    const pid_t child = REAL(_Fork)();
    (child ? table_unlock : in_child)();
    return child;
}

EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;
    va_start(rest, argument);
    void *const parent_id = va_arg(rest, void *);
    void *const storage = va_arg(rest, void *);
    void *const child_id = va_arg(rest, void *);
    va_end(rest);
    if (!(flags & CLONE_THREAD))
        ((flags & (CLONE_VM | CLONE_FILES)) ? process_confine : process_abandon_sockets)();
    return REAL(clone)(run, stack, flags, argument, parent_id, storage, child_id);
}

/* ---- vfork() ---- */

static void end_vfork(void)
{
    vforks -= is_counted_in_vforks;
    is_counted_in_vforks = false;
}

bool process_is_vfork_child(void)
{
    if (!vfork_parent)
        return false;
    if (getpid() != vfork_parent)
        return true;
    vfork_parent = 0;
    end_vfork();
    return false;
}

__attribute__((used)) real_function *before_vfork(void);

real_function *before_vfork(void)
{
    table_lock();
    if (!process_is_vfork_child()) {
        sockets_hand_over(0, INT_MAX, NULL);
        vfork_parent = getpid();
        is_counted_in_vforks = true;
        vforks++;
    }
    table_unlock();
    return (real_function *)REAL(vfork);
}

/* vfork() returns twice on one stack, so no frame of ours may be left under it. */
#if defined(__x86_64__)
__asm__(".pushsection .text; .globl vfork; .type vfork, @function\n"
        "vfork: endbr64; push %rax; call before_vfork; pop %rcx; jmp *%rax\n"
        ".size vfork, . - vfork; .popsection");
#elif defined(__aarch64__)
__asm__(".pushsection .text; .balign 4; .globl vfork; .type vfork, %function\n"
        "vfork: hint 34; stp x29, x30, [sp, -16]!; bl before_vfork; ldp x29, x30, [sp], 16\n"
        "mov x16, x0; br x16\n"
        ".size vfork, . - vfork; .popsection");
#else
EXPORT pid_t vfork(void)
{
    return fork();
}
#endif

/* ---- Starting another program ---- */

static bool survives_exec(int fd)
{
    return REAL(fcntl)(fd, F_GETFD) == 0 && socket_is_tcp(fd);
}

/* The next program is a further holder, unless it takes this one's place. */
static void pass_sockets(bool is_further, bool loads_library)
{
    sockets_hand_over(0, INT_MAX, survives_exec);
    EACH_SOCKET(fd)
    {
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
    EACH_SOCKET(fd)
    {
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
        end_vfork();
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

/* ---- Confinement, after which our system calls may be fatal or reach nobody ---- */

EXPORT int prctl(int option, ...)
{
    unsigned long words[4];
    va_list rest;
    va_start(rest, option);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = va_arg(rest, unsigned long);
    va_end(rest);
    if (option == PR_SET_SECCOMP)
        process_confine();
    return REAL(prctl)(option, words[0], words[1], words[2], words[3]);
}

/*
 * A sandbox that allows no descriptors would leave no room for a relay. AddressSanitizer makes this
 * call before it is ready.
 */
EXPORT __attribute__((no_sanitize("address"))) int setrlimit(__rlimit_resource_t resource,
                                                             const struct rlimit *limit)
{
    if (resource == RLIMIT_NOFILE && limit->rlim_cur < SANDBOX_LIMIT)
        process_confine();
    return REAL(setrlimit)(resource, limit);
}

EXPORT __attribute__((no_sanitize("address"))) int setrlimit64(__rlimit_resource_t resource,
                                                               const struct rlimit64 *limit)
{
    return setrlimit(resource, (const struct rlimit *)limit);
}

/* The tables, though untouched, and each channel would count against the limit of locked memory. */
EXPORT int mlockall(int flags)
{
    static atomic_bool has_shrunk;
    struct rlimit limit;
    if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < LOCKED_LIMIT &&
        !atomic_exchange(&has_shrunk, true)) {
        process_confine();
        WITH_TABLE(descriptors_shrink(); connections_shrink());
    }
    return REAL(mlockall)(flags);
}

/* Doorbells reach only their own network namespace, so all of a process's must be in one. */
static void before_network_change(void)
{
    if (doorbell_is_open(&mailbox) || !__libc_single_threaded)
        process_confine();
}

EXPORT int unshare(int flags)
{
    if (flags & CLONE_NEWNET)
        before_network_change();
    return REAL(unshare)(flags);
}

EXPORT int setns(int fd, int kinds)
{
    if (!kinds || (kinds & CLONE_NEWNET))
        before_network_change();
    return REAL(setns)(fd, kinds);
}

/* ---- The start and the end of a program ---- */

static void release_sockets(int status, void *unused)
{
    (void)status;
    (void)unused;
    if (process_is_vfork_child()) {
        end_vfork();
        return;
    }
    if (!descriptors_end() || is_confined || this_thread.inside)
        return;
    table_lock();
    EACH_SOCKET(fd)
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
    register_fork_handlers();
    /* Registered this early and for no library, it runs after every destructor. */
    on_exit(release_sockets, NULL);
    WITH_TABLE(adopt_inherited());
}
