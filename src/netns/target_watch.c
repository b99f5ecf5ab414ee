#include "netns/target_watch.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "netns/target.h"

#define PROC "/proc/"
#define POLL_INTERVAL SECOND

static void on_process_exit(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    const struct target_watch *watch = context;
    *watch->is_gone = true;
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
    const int result =
        fd < 0 ? -errno
               : sheaf_watch_new(loop, fd, SHEAF_READABLE, on_process_exit, watch, &unused);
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
    const int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd >= 0 && inotify_add_watch(fd, folder, IN_DELETE | IN_MOVE | IN_MOVE_SELF) >= 0)
        return sheaf_watch_new(loop, fd, SHEAF_READABLE, on_folder_change, watch, &unused);
    if (fd >= 0)
        close(fd);
    const int result = sheaf_timer_new(loop, check_path, watch, &watch->timer);
    if (!result)
        sheaf_timer_set(watch->timer, sheaf_now() + POLL_INTERVAL);
    return result;
}

int target_watch_start(struct target_watch *watch, struct sheaf_loop *loop, const char *path,
                       bool *is_gone, struct sheaf_error *error)
{
    char copy[PATH_MAX];
    char folder[PATH_MAX];
    struct stat status;
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder) || stat(path, &status) < 0)
        return target_explain_path(path, "network", error);
    *watch = (struct target_watch){.is_gone = is_gone, .inode = status.st_ino};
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
