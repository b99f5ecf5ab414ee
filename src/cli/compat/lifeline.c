/* Watches a descriptor, a process or a path for its end. What it opens lasts as long as we do. */
#include "cli/compat/lifeline.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define PROCESSES "/proc/"

/* Enough for any one event of a folder. */
#define DISCARD_SIZE 4096

static bool discard_input(int fd)
{
    char bytes[DISCARD_SIZE];
    const ssize_t length = read(fd, bytes, sizeof bytes);
    return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

static void descriptor_stirred(int fd, unsigned events, void *context)
{
    (void)events;
    ((struct service *)context)->is_over |= !discard_input(fd);
}

int lifeline_hold_descriptor(struct service *service, int fd, struct sheaf_error *error)
{
    const int result = service_watch(service, fd, descriptor_stirred, service, error);
    if (result == -EPERM)
        return error_set(error, result,
                         "the exit descriptor is a file, which never hangs up; pass a pipe");
    return result;
}

static void process_ended(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    ((struct service *)context)->is_over = true;
}

static int hold_process(struct service *service, long pid, struct sheaf_error *error)
{
    if (pid == getpid())
        return error_set(error, -EINVAL,
                         "a path under /proc/self never goes away, so nothing would say when to "
                         "quit; add --no-netns-quit, or give a PID");
    const int fd = (int)syscall(SYS_pidfd_open, pid, 0U);
    if (fd < 0)
        return error_set(error, -EIO, "cannot watch process %ld: %s; add --no-netns-quit", pid,
                         strerror(errno));
    return service_watch(service, fd, process_ended, service, error);
}

static void look_at_path(int fd, unsigned events, void *context)
{
    (void)events;
    const struct lifeline *lifeline = context;
    struct stat status;
    discard_input(fd);
    if (stat(lifeline->path, &status) < 0 ? errno == ENOENT || errno == ENOTDIR
                                          : status.st_ino != lifeline->inode)
        lifeline->service->is_over = true;
}

/* A user has few inotify instances, and may have more containers. The rest look once a second. */
static int open_alert(const char *folder)
{
    static const struct itimerspec each_second = {.it_interval.tv_sec = 1, .it_value.tv_sec = 1};
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd >= 0 && inotify_add_watch(fd, folder, IN_DELETE | IN_MOVE | IN_MOVE_SELF) >= 0)
        return fd;
    if (fd >= 0)
        close(fd);
    fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return fd < 0 || timerfd_settime(fd, 0, &each_second, NULL) < 0 ? -errno : fd;
}

int lifeline_hold_target(struct lifeline *lifeline, struct service *service,
                         const struct target *target, struct sheaf_error *error)
{
    char copy[sizeof target->path];
    char folder[PATH_MAX];
    struct stat status;
    memcpy(copy, target->path, sizeof copy);
    if (!realpath(dirname(copy), folder) || stat(target->path, &status) < 0)
        return target_explain_absence(target->path, "network", error);
    if (strncmp(folder, PROCESSES, strlen(PROCESSES)) == 0)
        return hold_process(service, strtol(folder + strlen(PROCESSES), NULL, 10), error);

    memcpy(copy, target->path, sizeof copy);
    *lifeline = (struct lifeline){.service = service, .inode = status.st_ino};
    snprintf(lifeline->path, sizeof lifeline->path, "%s/%.*s", folder, NAME_MAX, basename(copy));
    const int fd = open_alert(folder);
    if (fd < 0)
        return error_set(error, fd, "cannot watch %.300s: %s; check 'ulimit -n'", folder,
                         strerror(-fd));
    return service_watch(service, fd, look_at_path, lifeline, error);
}
