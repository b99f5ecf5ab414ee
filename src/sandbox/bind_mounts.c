#include "sandbox/bind_mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* musl and glibc before 2.36 lack these names and their calls. Where libc has them, both clash. */
#ifndef MOUNT_ATTR_RDONLY
#include <linux/mount.h>
#endif
#ifndef STATX_TYPE
#include <linux/stat.h>
#endif
#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

#include "base/util.h"
#include "os/small_file.h"
#include "os/unix_socket.h"
#include "process/log.h"

#define RESOLV_CONF "/etc/resolv.conf"

/* A folder that is sure to exist. A tmpfs hides it for a moment, while a new file is made there. */
#define SCRATCH_FOLDER "/dev/net"

#define RETRY_INTERVAL_MIN MILLISECOND
#define RETRY_INTERVAL_MAX SECOND

/* Closing an inotify descriptor takes milliseconds, so a short run does not open one. */
#define INOTIFY_DELAY SECOND

/* After the first come daemons that would look names up on the host's side of the gateway. */
static const char *const paths[] = {
    RESOLV_CONF,
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
};

#define RESOLV_CONF_SIZE 8192

/* Linux removes a mount when the host replaces the file beneath it, so these are kept watched. */
struct bind_mounts {
    const struct network *network;
    struct sheaf_loop *loop;
    struct sheaf_timer *timer;
    uint64_t retry_interval;
    int inotify;           /* or -1 */
    uint64_t watch_from;   /* when to open `inotify` */
    unsigned ever_mounted; /* a bit for each path */

    /* The host's resolv.conf under the mount: its target if it is a link, or else itself. */
    char link_target[PATH_MAX];
    int original;
    int copy; /* what the command sees */
    char text[RESOLV_CONF_SIZE];
};

/* Unlike mount(), this mounts over a symbolic link itself, wherever it points now or later. */
static int bind_over(const char *source, const char *target, uint64_t attributes)
{
    const int tree =
        (int)syscall(SYS_open_tree, AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0)
        return -errno;
    const struct mount_attr change = {.attr_set = attributes};
    const bool failed =
        syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &change, sizeof change) ||
        syscall(SYS_move_mount, tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
    const int result = failed ? -errno : 0;
    close(tree);
    return result;
}

int bind_mount_read_only(const char *path, struct sheaf_error *error)
{
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) ||
        !(S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)))
        return 0;
    const int result = bind_over(real, real, MOUNT_ATTR_RDONLY);
    if (result < 0)
        return error_set(error, result,
                         "cannot protect %s from the command: %s; choose another path", path,
                         strerror(-result));
    return 0;
}

/* ---- resolv.conf ---- */

/* Once there is a mount over the host's file, its path no longer leads there. */
static void open_original(struct bind_mounts *mounts)
{
    char link[PATH_MAX - sizeof "/etc/"] = "";
    descriptor_close(&mounts->original);
    mounts->original = open(RESOLV_CONF, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    mounts->link_target[0] = '\0';
    if (readlink(RESOLV_CONF, link, sizeof link - 1) > 0)
        (void)snprintf(mounts->link_target, sizeof mounts->link_target, "%s%s",
                       *link == '/' ? "" : "/etc/", link);
}

static bool starts_with_word(const char *line, const char *word)
{
    const size_t length = strlen(word);
    return !strncmp(line, word, length) && (line[length] == ' ' || line[length] == '\t');
}

/* Gives the host's file with the gateway in place of its name servers. */
static void compose_resolv_conf(const struct bind_mounts *mounts, char *text, size_t size)
{
    char original[RESOLV_CONF_SIZE];
    char resolver[SHEAF_ADDRESS_TEXT_SIZE];
    if (mounts->link_target[0]) {
        small_file_read(mounts->link_target, original, sizeof original);
    } else {
        const ssize_t count = pread(mounts->original, original, sizeof original - 1, 0);
        original[MAX(count, 0)] = '\0';
    }
    sheaf_address_format(&mounts->network->subnets[FAMILY_IPV4].resolver, resolver);
    size_t length = (size_t)snprintf(text, size, "nameserver %s\n", resolver);
    char *rest = NULL;
    for (const char *line = strtok_r(original, "\r\n", &rest); line && length < size;
         line = strtok_r(NULL, "\r\n", &rest)) {
        if (starts_with_word(line, "search") || starts_with_word(line, "domain") ||
            starts_with_word(line, "options"))
            length += (size_t)snprintf(text + length, size - length, "%s\n", line);
    }
}

/* The copy is never empty. What the command wrote there stays until the host's file changes. */
static int update_resolv_conf(struct bind_mounts *mounts)
{
    char text[RESOLV_CONF_SIZE];
    compose_resolv_conf(mounts, text, sizeof text);
    const size_t length = strlen(text);
    if (strcmp(text, mounts->text) == 0)
        return 0;
    if (pwrite(mounts->copy, text, length, 0) < 0 || ftruncate(mounts->copy, (off_t)length))
        return -errno;
    memcpy(mounts->text, text, length + 1);
    return 0;
}

static int mount_resolv_conf(struct bind_mounts *mounts)
{
    open_original(mounts);
    if (mount("sheaf", SCRATCH_FOLDER, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "size=64k"))
        return -errno;
    descriptor_close(&mounts->copy);
    mounts->copy = open(SCRATCH_FOLDER "/resolv.conf", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    mounts->text[0] = '\0';
    int result = mounts->copy < 0 ? -errno : update_resolv_conf(mounts);
    if (!result)
        result = bind_over(SCRATCH_FOLDER "/resolv.conf", RESOLV_CONF, 0);
    umount2(SCRATCH_FOLDER, MNT_DETACH);
    return result;
}

/*
 * ---- Watching paths with inotify ----
 *
 * A watch belongs to a file and not to its name, so each link on the way needs its own. Each watch
 * reports once. These functions return false or -1 if a change could be missed.
 */

#define SYMLINKS_MAX 40 /* as in Linux */

/* The count of a file's names is one of its attributes. */
#define LOSES_NAME (IN_ATTRIB | IN_MOVE_SELF)

static bool add_watch(int inotify, const char *path, uint32_t events)
{
    return inotify_add_watch(inotify, path, events | IN_ONESHOT | IN_MASK_ADD) >= 0;
}

/* Watches the path's first link and replaces it by its target. Returns 1, or 0 if it has none. */
static int follow_link(int inotify, char path[PATH_MAX])
{
    char folder[PATH_MAX] = "/";
    char part[PATH_MAX];
    for (const char *rest = path; *rest;) {
        char link[PATH_MAX] = "";
        rest = strchrnul(rest + 1, '/');
        (void)snprintf(part, sizeof part, "%.*s", (int)(rest - path), path);
        if (readlink(part, link, 1) < 0 && errno == EINVAL) {
            memcpy(folder, part, strlen(part) + 1);
            continue;
        }
        /* Each is read after its watch is set, since it may have changed just before. */
        if (!add_watch(inotify, part, IN_DONT_FOLLOW | LOSES_NAME)) {
            const bool is_watched =
                add_watch(inotify, folder, IN_CREATE | IN_MOVED_TO | IN_MOVE_SELF);
            return is_watched && readlink(part, link, 1) < 0 && errno == ENOENT ? 0 : -1;
        }
        if (readlink(part, link, sizeof link - 1) < 0 ||
            snprintf(part, sizeof part, "%s%s%s%s", *link == '/' ? "" : folder,
                     *link == '/' ? "" : "/", link, rest) >= PATH_MAX)
            return -1;
        memcpy(path, part, strlen(part) + 1);
        return 1;
    }
    return 0;
}

/* Watches the symbolic links on an absolute path, and the part of it that does not exist yet. */
static bool watch_symlinks(int inotify, const char *path)
{
    char resolved[PATH_MAX];
    int result = 1;
    (void)snprintf(resolved, sizeof resolved, "%s", path);
    for (unsigned links = 0; result > 0 && links <= SYMLINKS_MAX; links++)
        result = follow_link(inotify, resolved);
    return result == 0;
}

static bool watch_original(const struct bind_mounts *mounts)
{
    char open_file[sizeof "/proc/self/fd/2147483647"];
    (void)snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", mounts->original);
    const char *path = mounts->link_target[0] ? mounts->link_target : open_file;
    return (path == open_file || watch_symlinks(mounts->inotify, path)) &&
           (add_watch(mounts->inotify, path, IN_MODIFY | LOSES_NAME) || errno == ENOENT);
}

/* ---- Keeping the mounts in place ---- */

/* Returns -ENOENT if the path does not exist. */
static int mount_path(struct bind_mounts *mounts, size_t index, bool even_if_mounted)
{
    struct statx status;
    if (syscall(SYS_statx, AT_FDCWD, paths[index], AT_SYMLINK_NOFOLLOW, 0, &status))
        return -ENOENT;
    mounts->ever_mounted |= 1U << index;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT && !even_if_mounted)
        return 0;
    return index == 0 ? mount_resolv_conf(mounts) : bind_over("/dev/null", paths[index], 0);
}

static sheaf_watch_handler on_change;

/* Has inotify report the next change that moves no mount. Returns false if one could be missed. */
static bool watch_paths(struct bind_mounts *mounts)
{
    struct sheaf_watch *unused;
    if (mounts->inotify < 0 && ((mounts->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0 ||
                                sheaf_watch_new(mounts->loop, mounts->inotify, SHEAF_READABLE,
                                                on_change, mounts, &unused) < 0)) {
        descriptor_close(&mounts->inotify);
        return false;
    }
    char ignored[4 * KIB];
    bool is_watched = (read(mounts->inotify, ignored, sizeof ignored) > 0 || errno == EAGAIN) &&
                      watch_original(mounts);
    for (size_t i = 1; i < ARRAY_LENGTH(paths) && is_watched; i++)
        is_watched = watch_symlinks(mounts->inotify, paths[i]);
    return is_watched;
}

/* While a file is missing or cannot be watched, the timer has this run again. */
static void restore(void *context)
{
    struct bind_mounts *mounts = context;
    const bool is_watched = sheaf_now() >= mounts->watch_from && watch_paths(mounts);
    bool is_complete = true;
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        if (mount_path(mounts, i, false) < 0 && mounts->ever_mounted >> i & 1)
            is_complete = false;
    }
    update_resolv_conf(mounts);
    const uint64_t interval = is_complete ? RETRY_INTERVAL_MAX : mounts->retry_interval;
    sheaf_timer_set(mounts->timer, is_complete && is_watched ? NEVER : sheaf_now() + interval);
    mounts->retry_interval =
        is_complete ? RETRY_INTERVAL_MIN : MIN(2 * mounts->retry_interval, RETRY_INTERVAL_MAX);
}

static void on_change(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    restore(context);
}

int bind_mounts_start(struct sheaf_loop *loop, const struct network *network,
                      struct sheaf_error *error)
{
    static struct bind_mounts mounts;
    mounts = (struct bind_mounts){.network = network,
                                  .loop = loop,
                                  .retry_interval = RETRY_INTERVAL_MIN,
                                  .inotify = -1,
                                  .watch_from = sheaf_now() + INOTIFY_DELAY,
                                  .ever_mounted = 1,
                                  .original = -1,
                                  .copy = -1};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        const int result = mount_path(&mounts, i, true);
        if (result == -ENOENT && i == 0)
            log_message("the command cannot resolve names while there is no " RESOLV_CONF
                        "; make one, even an empty one");
        else if (result < 0 && result != -ENOENT)
            return error_set(error, result,
                             "cannot mount over %s: %s; use Linux 5.14 or later, with no security "
                             "policy against mounts",
                             paths[i], strerror(-result));
    }
    int result = sheaf_timer_new(loop, restore, &mounts, &mounts.timer);
    if (!result)
        sheaf_timer_set(mounts.timer, sheaf_now());
    /* This file reports POLLERR once whenever a mount has come or gone. */
    const int table = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    struct sheaf_watch *unused;
    if (!result && table >= 0)
        result = sheaf_watch_new(loop, table, SHEAF_FAILED, on_change, &mounts, &unused);
    return result < 0 ? error_out_of_resources(error, result, "start the command") : 0;
}
