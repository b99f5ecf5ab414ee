#include "netns/userns.h"

#include <errno.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "os/small_file.h"

#define MAP_SIZE 4096 /* the kernel takes no longer one */
#define CAPABILITIES_MAX 64

static int explain_refusal(int result, struct sheaf_error *error)
{
    const char *cure = "check the limits in 'ulimit -a'";
    if (result == EPERM || result == EACCES)
        cure = "allow them as root with the sysctl kernel.unprivileged_userns_clone=1 or "
               "kernel.apparmor_restrict_unprivileged_userns=0, or in the container's seccomp "
               "profile; a chroot cannot have them";
    else if (result == ENOSPC)
        cure = "raise the sysctls user.max_user_namespaces, user.max_net_namespaces and "
               "user.max_mnt_namespaces as root, or nest less deeply";
    else if (result == EINVAL)
        cure = "use a kernel with CONFIG_USER_NS and CONFIG_NET_NS";
    return error_set(error, -result, "cannot make user namespaces: %s; %s",
                     result == ENOSPC ? "their limit is reached" : strerror(result), cure);
}

int userns_unshare(struct sheaf_error *error)
{
    /* A new user namespace starts with a full bounding set. */
    uint64_t lacking = 0;
    for (unsigned long bit = 0; bit < CAPABILITIES_MAX; bit++)
        lacking |= (uint64_t)(prctl(PR_CAPBSET_READ, bit) == 0) << bit;
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS))
        return explain_refusal(errno, error);
    /* AppArmor refuses by giving a namespace in which capabilities do not work. */
    if (prctl(PR_CAPBSET_DROP, (unsigned long)CAPABILITIES_MAX) && errno == EPERM)
        return explain_refusal(errno, error);
    for (unsigned long bit = 0; bit < CAPABILITIES_MAX; bit++) {
        if (lacking >> bit & 1 && prctl(PR_CAPBSET_DROP, bit))
            return explain_refusal(errno, error);
    }
    return 0;
}

static int write_map(pid_t process, const char *name, const char *text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return small_file_write(path, text);
}

/* Maps every id that exists in our own namespace. */
static int map_all(pid_t process, const char *name)
{
    char path[64];
    char ours[3 * MAP_SIZE];
    char theirs[MAP_SIZE] = "";
    snprintf(path, sizeof path, "/proc/self/%s", name);
    const int result = small_file_read(path, ours, sizeof ours);
    if (result < 0)
        return result;
    size_t length = 0;
    for (char *at = ours; length < sizeof theirs;) {
        const unsigned long first = strtoul(at, &at, 10);
        (void)strtoul(at, &at, 10);
        const unsigned long count = strtoul(at, &at, 10);
        if (!count)
            return write_map(process, name, theirs);
        length += (size_t)snprintf(theirs + length, sizeof theirs - length, "%lu %lu %lu\n", first,
                                   first, count);
    }
    return -E2BIG;
}

static int map_one(pid_t process, const char *name, unsigned id)
{
    char text[64];
    snprintf(text, sizeof text, "%u %u 1\n", id, id);
    return write_map(process, name, text);
}

int userns_map_ids(pid_t process, struct sheaf_error *error)
{
    const uid_t user = geteuid();
    int result = 0;
    if (user != 0 || map_all(process, "uid_map") < 0)
        result = map_one(process, "uid_map", user);
    if (!result && (user != 0 || map_all(process, "gid_map") < 0)) {
        result = write_map(process, "setgroups", "deny");
        if (!result)
            result = map_one(process, "gid_map", getegid());
    }
    if (result == -ENOENT)
        return error_set(error, result,
                         "cannot map the user, since /proc is not this pid namespace's; mount it");
    return result < 0 ? explain_refusal(-result, error) : 0;
}
