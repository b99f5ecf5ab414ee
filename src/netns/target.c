#include "netns/target.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"

static int explain_path(const char *path, const char *kind, struct sheaf_error *error)
{
    return error_set(error, -EIO,
                     "cannot open the %s namespace %.300s: %s; name one of yours that exists", kind,
                     path, strerror(errno));
}

static int open_namespace(const char *path, int kind, struct sheaf_error *error)
{
    const bool is_network = kind == CLONE_NEWNET;
    const char *name = is_network ? "network" : "user";
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return explain_path(path, name, error);
    if (ioctl(fd, NS_GET_NSTYPE) != kind)
        return error_set(error, -EIO, "%.300s is no %s namespace; give a path like /proc/PID/ns/%s",
                         path, name, is_network ? "net" : "user");
    return fd;
}

static bool is_ours(int namespace, const char *own_path)
{
    struct stat ours;
    struct stat theirs;
    return stat(own_path, &ours) == 0 && fstat(namespace, &theirs) == 0 &&
           ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static int explain_setns(const char *path, struct sheaf_error *error)
{
    return error_set(error, -EPERM,
                     "cannot enter the namespace %.300s: %s; run as the user who made it, or in "
                     "its user namespace",
                     path, strerror(errno));
}

/* It leaves descriptors open, for the child's exit to close. */
static int enter(const struct target *target, struct sheaf_error *error)
{
    const int network = open_namespace(target->path, CLONE_NEWNET, error);
    if (network < 0)
        return network;
    if (is_ours(network, "/proc/self/ns/net"))
        return error_set(error, -EIO,
                         "%.300s is the gateway's own network; name another, once it is made",
                         target->path);
    const char *userns = target->userns_path;
    const int user = userns ? open_namespace(userns, CLONE_NEWUSER, error) : 0;
    if (user < 0)
        return user;
    if (userns && !is_ours(user, "/proc/self/ns/user") && setns(user, CLONE_NEWUSER) < 0)
        return explain_setns(userns, error);
    if (setns(network, CLONE_NEWNET) == 0)
        return 0;
    const int owner = userns || target->joins_no_userns ? -1 : ioctl(network, NS_GET_USERNS);
    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || setns(network, CLONE_NEWNET) < 0)
        return explain_setns(target->path, error);
    return 0;
}

int target_attach(const struct target *target, const struct network *network,
                  struct control_message *device, struct sheaf_error *error)
{
    struct child child;
    const int pid = control_fork(&child, error);
    if (pid < 0)
        return pid;
    if (pid == 0) {
        if (enter(target, error) < 0 ||
            interface_hand_over(&target->device, network, child.channel, error) < 0)
            control_send_error(child.channel, error);
        _exit(EXIT_SUCCESS);
    }
    const int result =
        control_await_ready(child.channel, "the process in the namespace", device, error);
    close(child.channel);
    waitpid(pid, NULL, 0);
    return result;
}

/* ---- Noticing that the namespace has gone ---- */

#define PROC "/proc/"
#define POLL_INTERVAL SECOND

static void on_process_exit(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    *(bool *)context = true;
}

static int watch_process(struct target_watch *watch, struct sheaf_loop *loop, long pid,
                         struct sheaf_error *error)
{
    if (pid == getpid())
        return error_set(error, -EINVAL,
                         "a path under /proc/self never goes away, so nothing would say when to "
                         "quit; add --no-netns-quit, or give a PID");
    struct sheaf_watch *unused;
    const int fd = (int)syscall(SYS_pidfd_open, pid, 0U);
    const int result = fd < 0 ? -errno
                              : sheaf_watch_new(loop, fd, SHEAF_READABLE, on_process_exit,
                                                watch->is_gone, &unused);
    if (result < 0)
        return error_set(error, -EIO, "cannot watch process %ld: %s; add --no-netns-quit", pid,
                         strerror(-result));
    return 0;
}

static void check_path(void *context)
{
    const struct target_watch *watch = context;
    struct stat status;
    if (stat(watch->path, &status) < 0 ? errno == ENOENT || errno == ENOTDIR
                                       : status.st_ino != watch->inode)
        *watch->is_gone = true;
    if (watch->timer)
        sheaf_timer_set(watch->timer, sheaf_now() + POLL_INTERVAL);
}

static void on_folder_change(int fd, unsigned events, void *context)
{
    (void)events;
    char ignored[4 * KIB]; /* enough for any one event */
    if (read(fd, ignored, sizeof ignored) > 0)
        check_path(context);
}

/* A user has few inotify instances, and may have more containers. Those poll on a timer. */
static int watch_folder(struct target_watch *watch, struct sheaf_loop *loop, const char *folder)
{
    struct sheaf_watch *unused;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd >= 0 && inotify_add_watch(fd, folder, IN_DELETE | IN_MOVE | IN_MOVE_SELF) >= 0)
        return sheaf_watch_new(loop, fd, SHEAF_READABLE, on_folder_change, watch, &unused);
    descriptor_close(&fd);
    const int result = sheaf_timer_new(loop, check_path, watch, &watch->timer);
    if (!result)
        sheaf_timer_set(watch->timer, sheaf_now() + POLL_INTERVAL);
    return result;
}

int target_watch_start(struct target_watch *watch, struct sheaf_loop *loop, const char *path,
                       struct sheaf_error *error)
{
    char copy[PATH_MAX];
    char folder[PATH_MAX];
    struct stat status;
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder) || stat(path, &status) < 0)
        return explain_path(path, "network", error);
    watch->inode = status.st_ino;
    if (strncmp(folder, PROC, strlen(PROC)) == 0)
        return watch_process(watch, loop, strtol(folder + strlen(PROC), NULL, 10), error);

    snprintf(copy, sizeof copy, "%s", path);
    snprintf(watch->path, sizeof watch->path, "%s/%.*s", folder, NAME_MAX, basename(copy));
    const int result = watch_folder(watch, loop, folder);
    if (result < 0)
        return error_set(error, result, "cannot watch %.300s: %s; check the limits in 'ulimit -a'",
                         folder, strerror(-result));
    return 0;
}
