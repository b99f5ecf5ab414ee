/* Fetches a TAP device from another namespace, while the gateway stays in the host's. */
#include "netns/target.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "netns/tcp_sockets.h"
#include "process/control_channel.h"
#include "process/log.h"

int target_explain_absence(const char *path, const char *kind, struct sheaf_error *error)
{
    return error_set(error, -EIO,
                     "cannot open the %s namespace %.300s: %s; name one of yours that exists", kind,
                     path, strerror(errno));
}

static int open_namespace(const char *path, int kind, struct sheaf_error *error)
{
    const char *name = kind == CLONE_NEWNET ? "network" : "user";
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return target_explain_absence(path, name, error);
    if (ioctl(fd, NS_GET_NSTYPE) != kind)
        return error_set(error, -EIO,
                         "%.300s is no %s namespace; give a path like /proc/PID/ns/%.*s", path,
                         name, kind == CLONE_NEWNET ? 3 : 4, name);
    return fd;
}

static bool is_ours(int namespace, const char *own_path)
{
    struct stat ours;
    struct stat theirs;
    return stat(own_path, &ours) == 0 && fstat(namespace, &theirs) == 0 &&
           ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static int explain(const char *path, struct sheaf_error *error)
{
    return error_set(error, -EPERM,
                     "cannot enter the namespace %.300s: %s; run as the user who made it, or in "
                     "its user namespace",
                     path, strerror(errno));
}

static int join_user(const char *path, struct sheaf_error *error)
{
    const int user = open_namespace(path, CLONE_NEWUSER, error);
    if (user < 0)
        return user;
    return is_ours(user, "/proc/self/ns/user") || setns(user, CLONE_NEWUSER) == 0
               ? 0
               : explain(path, error);
}

static int enter(const struct target *target, struct sheaf_error *error)
{
    const int network = open_namespace(target->path, CLONE_NEWNET, error);
    if (network < 0)
        return network;
    if (is_ours(network, "/proc/self/ns/net"))
        return error_set(error, -EIO,
                         "%.300s is the gateway's own network; name another, once it is made",
                         target->path);
    const int result = target->user_path ? join_user(target->user_path, error) : 0;
    if (result < 0 || setns(network, CLONE_NEWNET) == 0)
        return result;
    const int owner =
        target->user_path || target->joins_no_user ? -1 : ioctl(network, NS_GET_USERNS);
    return owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0
               ? 0
               : explain(target->path, error);
}

/* 0 if the kernel does not say. */
static int queue_length_of(const char *name)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    const int control = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return ioctl(control, SIOCGIFTXQLEN, &request) == 0 ? request.ifr_qlen : 0;
}

/* The child's end closes what it opened. */
static int visit(const struct target *target, const struct network *network, int channel,
                 struct sheaf_error *error)
{
    int result = enter(target, error);
    const int tap = result < 0 ? result : interface_attach(target->device.name, false, error);
    if (tap < 0)
        return tap;
    if (target->setup == SETUP_DEVICE)
        result = interface_prepare(&target->device, error);
    else if (target->setup == SETUP_ALL)
        result = interface_configure(&target->device, network, error);
    if (result < 0)
        return result;
    struct descriptors descriptors = {.count = 1, .fds = {tap}};
    socket_table_open(&descriptors);
    control_send_ready(channel, &descriptors);
    control_send(channel, &(struct note){.kind = CONTROL_READY,
                                         .number = queue_length_of(target->device.name)});
    return 0;
}

int target_fetch_tap(const struct target *target, const struct network *network,
                     struct tap_handover *tap, struct descriptors *descriptors,
                     struct sheaf_error *error)
{
    struct child child;
    int result = control_fork(&child, error);
    if (result == 0) {
        if (visit(target, network, child.channel, error) < 0)
            control_send_error(child.channel, error);
        _exit(STATUS_DONE);
    }
    if (result < 0)
        return result;
    result = control_await_ready(child.channel, "the process in the namespace", descriptors, error);
    if (!result) {
        tap->fd = descriptors->fds[0];
        tap->queue_length = (uint32_t)control_receive(child.channel).number;
    }
    close(child.channel);
    waitpid(child.pid, NULL, 0);
    return result;
}
