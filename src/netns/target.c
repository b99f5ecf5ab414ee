#include "netns/target.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int target_explain_path(const char *path, const char *kind, struct sheaf_error *error)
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
        return target_explain_path(path, name, error);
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

static int enter_userns(const char *path, struct sheaf_error *error)
{
    const int user = open_namespace(path, CLONE_NEWUSER, error);
    if (user < 0)
        return user;
    return is_ours(user, "/proc/self/ns/user") || setns(user, CLONE_NEWUSER) == 0
               ? 0
               : explain_setns(path, error);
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
    const int result = target->userns_path ? enter_userns(target->userns_path, error) : 0;
    if (result < 0 || setns(network, CLONE_NEWNET) == 0)
        return result;
    const int owner =
        target->userns_path || target->joins_no_userns ? -1 : ioctl(network, NS_GET_USERNS);
    return owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0
               ? 0
               : explain_setns(target->path, error);
}

int target_attach(const struct target *target, const struct network *network,
                  struct guest_namespace *namespace, struct sheaf_error *error)
{
    struct child child;
    const int pid = control_fork(&child, error);
    if (pid < 0)
        return pid;
    if (pid == 0) {
        const int tap =
            enter(target, error) < 0 ? -1 : interface_open(&target->device, network, error);
        if (tap < 0)
            control_send_error(child.channel, error);
        else
            guest_namespace_send(child.channel, tap, target->device.name);
        _exit(EXIT_SUCCESS);
    }
    const int result =
        guest_namespace_receive(namespace, child.channel, "the process in the namespace", error);
    control_close_channel(&child);
    waitpid(pid, NULL, 0);
    return result;
}
