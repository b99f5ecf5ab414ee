/*
 * Finds statistics sockets in /proc/PID/net/unix, which lists the abstract names in a process's
 * network namespace. Anybody can make one, so the credentials of the connection decide.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/unix_socket.h"
#include "stat/client.h"
#include "stat/proc_path.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* Under `sheaf exec`, this and the program's pid name the process that its stack has moved to. */
#define MOVED_STACK_TITLE "sheaf-stack "

struct process {
    pid_t pid;
    long own_pid; /* as it sees itself, in its PID namespace */
    pid_t parent;
    uid_t user;
    bool is_named_sheaf;
    bool has_threads; /* as a program has in which `sheaf exec` runs a stack */
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool read_process(pid_t pid, struct process *process)
{
    FILE *status = fopen(proc_path(pid, "status").text, "re");
    if (!status)
        return false;
    *process = (struct process){.pid = pid, .own_pid = pid, .user = (uid_t)-1};
    for (char line[512]; fgets(line, sizeof line, status);) {
        const char *first = strchr(line, '\t');
        const char *second = first ? strchr(first + 1, '\t') : NULL;
        if (starts_with(line, "Name:\tsheaf"))
            process->is_named_sheaf = true;
        else if (first && starts_with(line, "PPid:"))
            process->parent = (pid_t)strtol(first, NULL, 10);
        else if (first && starts_with(line, "Threads:"))
            process->has_threads = strtol(first, NULL, 10) > 1;
        else if (second && starts_with(line, "Uid:"))
            process->user = (uid_t)strtoul(second, NULL, 10);
        else if (second && starts_with(line, "NSpid:"))
            process->own_pid = strtol(strrchr(line, '\t'), NULL, 10);
    }
    fclose(status);
    return true;
}

/* A user has the right to enter a network namespace from inside the user namespace that owns it. */
static bool enter_network_of(pid_t pid)
{
    const int network = open(proc_path(pid, "ns/net").text, O_RDONLY | O_CLOEXEC);
    return network >= 0 && (setns(network, CLONE_NEWNET) == 0 ||
                            (setns(ioctl(network, NS_GET_USERNS), CLONE_NEWUSER) == 0 &&
                             setns(network, CLONE_NEWNET) == 0));
}

/* There is no way back out of a user namespace, so a child goes and fetches the socket. */
static int socket_in_network_of(pid_t pid)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCKET_TYPE, 0, ends) < 0)
        return -errno;
    const pid_t child = fork();
    if (child == 0) {
        if (enter_network_of(pid))
            unix_send(ends[1], "", 1, &(struct descriptors){1, {socket(AF_UNIX, SOCKET_TYPE, 0)}});
        _exit(0);
    }
    int result = child < 0 ? -errno : -EPERM;
    if (child > 0)
        waitpid(child, NULL, 0);
    char byte;
    struct descriptors fetched;
    if (unix_receive(ends[0], &byte, sizeof byte, &fetched) > 0 && fetched.count == 1)
        result = fetched.fds[0];
    close(ends[0]);
    close(ends[1]);
    return result;
}

/* Takes `fd`, or a negated errno, and connects it. -ENOENT if another process has the name. */
static int connect_and_verify(int fd, const struct process *process, uint64_t key)
{
    if (fd < 0)
        return fd;
    struct sockaddr_un address;
    const socklen_t length = stat_address(&address, process->own_pid, key);
    struct ucred peer;
    socklen_t size = sizeof peer;
    int result = fd;
    if (connect(fd, (const struct sockaddr *)&address, length) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        result = -errno;
    else if (peer.pid != process->pid || peer.uid != geteuid())
        result = -ENOENT;
    if (result < 0)
        close(fd);
    return result;
}

static int connect_in_either_namespace(const struct process *process, uint64_t key)
{
    const int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    const int here = connect_and_verify(fd < 0 ? -errno : fd, process, key);
    if (here >= 0)
        return here;
    const int there = connect_and_verify(socket_in_network_of(process->pid), process, key);
    return there == -EPERM && here != -ECONNREFUSED ? here : there;
}

/* -ENOENT if the process has no such socket, -EPERM if its network namespace is closed to us. */
static int connect_to(const struct process *process)
{
    FILE *sockets = fopen(proc_path(process->pid, "net/unix").text, "re");
    if (!sockets)
        return -errno;
    char start[64];
    snprintf(start, sizeof start, " @" STAT_NAME_START, process->own_pid);
    int result = -ENOENT;
    for (char line[512]; result < 0 && fgets(line, sizeof line, sockets);) {
        const char *name = strstr(line, start);
        if (!name)
            continue;
        const int fd =
            connect_in_either_namespace(process, strtoull(name + strlen(start), NULL, 16));
        if (fd != -ENOENT && fd != -ECONNREFUSED)
            result = fd;
    }
    fclose(sockets);
    return result;
}

/* `sheaf run` has its stack in a child, the gateway. */
static int connect_to_child(const struct process *parent)
{
    char name[32];
    snprintf(name, sizeof name, "task/%d/children", parent->pid);
    FILE *children = fopen(proc_path(parent->pid, name).text, "re");
    if (!children)
        return -ENOENT;
    int result = -ENOENT;
    for (char word[16]; result == -ENOENT && fscanf(children, "%15s", word) == 1;) {
        struct process child;
        if (read_process((pid_t)strtol(word, NULL, 10), &child) && child.is_named_sheaf)
            result = connect_to(&child);
    }
    fclose(children);
    return result;
}

/* Each network namespace has its own inode for these files, which anybody may see. */
static ino_t network_of(pid_t pid)
{
    struct stat status;
    return stat(proc_path(pid, "net/unix").text, &status) == 0 ? status.st_ino : 0;
}

/* Whether `stack` took over the stack of that process, or of one of its ancestors. */
static bool serves(pid_t stack, struct process process)
{
    char title[64];
    if (!starts_with(stat_process_title(stack, title, sizeof title), MOVED_STACK_TITLE) ||
        network_of(stack) != network_of(process.pid))
        return false;
    const long origin = strtol(title + strlen(MOVED_STACK_TITLE), NULL, 10);
    while (process.own_pid != origin) {
        if (!read_process(process.parent, &process))
            return false;
    }
    return true;
}

static int connect_to_moved_stack(const struct process *process)
{
    DIR *folder = opendir("/proc");
    if (!folder)
        return -ENOENT;
    int result = -ENOENT;
    for (const struct dirent *entry; result == -ENOENT && (entry = readdir(folder));) {
        struct process stack;
        if (read_process((pid_t)strtol(entry->d_name, NULL, 10), &stack) && stack.is_named_sheaf &&
            serves(stack.pid, *process))
            result = connect_to(&stack);
    }
    closedir(folder);
    return result;
}

size_t stat_find_all(pid_t pids[STAT_LISTED_MAX])
{
    size_t count = 0;
    DIR *folder = opendir("/proc");
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        if (pid <= 0 || !read_process(pid, &process) || process.user != geteuid() ||
            !(process.is_named_sheaf || process.has_threads))
            continue;
        const int fd = connect_to(&process);
        if (fd >= 0)
            close(fd);
        if (fd < 0 && fd != -EPERM && fd != -EAGAIN)
            continue;
        if (count < STAT_LISTED_MAX)
            pids[count] = pid;
        count++;
    }
    closedir(folder);
    return count;
}

int stat_connect(pid_t pid, struct sheaf_error *error)
{
    struct process process;
    if (!read_process(pid, &process))
        return error_set(error, -ESRCH,
                         "there is no process %d; leave out the PID to look for a Sheaf", pid);
    if (process.user != geteuid())
        return error_set(error, -EACCES,
                         "process %d belongs to user %u; run 'sheaf stat' as that user", pid,
                         process.user);
    int result = connect_to(&process);
    if (result == -ENOENT && process.is_named_sheaf)
        result = connect_to_child(&process);
    if (result == -ENOENT)
        result = connect_to_moved_stack(&process);
    const char *why =
        result == -ENOENT ? "is not a running Sheaf; leave out the PID to look for one"
        : result == -EPERM
            ? "is in a network namespace that you may not enter; run 'sheaf stat' in there"
        : result == -EAGAIN ? "accepts no more connections; check whether it is stopped"
                            : NULL;
    if (why)
        return error_set(error, result, "process %d %s", pid, why);
    return result < 0
               ? error_set(error, result, "cannot reach process %d: %s", pid, strerror(-result))
               : result;
}

const char *stat_process_title(pid_t pid, char *text, size_t size)
{
    FILE *file = fopen(proc_path(pid, "cmdline").text, "re");
    const size_t length = file ? fread(text, 1, size - 1, file) : 0;
    if (file)
        fclose(file);
    text[length] = '\0';
    for (size_t i = 0; i + 1 < length; i++) {
        if (text[i] == '\0')
            text[i] = ' ';
    }
    make_printable(text);
    return text;
}
