#include "process/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "config/link_open.h"
#include "os/small_file.h"
#include "process/log.h"

#define GENERATIONS_MAX 256
#define KILL_BATCH 1024

sigset_t process_block_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    return all;
}

static bool is_in_path(const char *name)
{
    for (const char *folder = getenv("PATH"); folder;) {
        char path[PATH_MAX];
        const int length = (int)strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (access(path, F_OK) == 0)
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

_Noreturn void exec_or_exit(char **words)
{
    execvp(words[0], words);
    int error = errno;
    /* That error also comes from any folder of PATH that is closed to the user. */
    if (error == EACCES && !strchr(words[0], '/') && !is_in_path(words[0]))
        error = ENOENT;
    const bool is_missing = error == ENOENT || error == ENOTDIR;
    log_message("cannot run '%.200s': %s; %s", words[0], strerror(error),
                is_missing ? "check its name and PATH" : "check that it is an executable program");
    _exit(is_missing ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

/* ---- SIGBUS ---- */

static struct guard guard;
static struct sigaction before;

/* Any other fault recurs on return, and then meets what handled it before. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    const int saved = errno;
    const bool is_fault = info->si_code > 0;
    if (!is_fault || !guard_handle_fault(&guard, info->si_addr))
        sigaction(number, &before, NULL);
    if (!is_fault)
        (void)raise(number);
    errno = saved;
}

void sigbus_protect_links(struct sheaf_loop *loop)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    list_init(&guard.mappings);
    struct link_environment *environment = link_environment_of(loop);
    if (environment && sigaction(SIGBUS, &action, &before) == 0)
        environment->guard = &guard;
}

/* ---- Descriptors ---- */

/* With `only_inherited`, it also keeps those that close on exec, and the standard three. */
static void close_all_but(int one, int other, bool only_inherited)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != one && fd != other && fd != dirfd(folder) &&
            (!only_inherited || (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)))
            close(fd);
    }
    closedir(folder);
}

void descriptors_drop_inherited(void)
{
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDWR | O_CLOEXEC) == STDIN_FILENO)
        dup3(STDIN_FILENO, STDOUT_FILENO, O_CLOEXEC);
    close_all_but(-1, -1, true);
}

/* musl has no close_range(), and neither has Linux before 5.9. */
void descriptors_keep_only(int one, int other)
{
    const unsigned low = (unsigned)MIN(one, other);
    const unsigned high = (unsigned)MAX(one, other);
    if (syscall(SYS_close_range, high + 1, ~0U, 0U) < 0) {
        close_all_but(one, other, false);
        return;
    }
    if (low > 0)
        syscall(SYS_close_range, 0U, low - 1, 0U);
    if (high > low + 1)
        syscall(SYS_close_range, low + 1, high - 1, 0U);
}

void descriptors_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* ---- Ancestors and descendants ---- */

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

void process_kill_descendants(bool only_other_userns)
{
    /* Without children, waitpid() fails, and that spares reading /proc. */
    while ((only_other_userns || waitpid(-1, NULL, WNOHANG | __WALL) >= 0) &&
           kill_children(only_other_userns))
        continue;
}
