/* Mounts over the resolver's files, and over the gateway's own. */
#include "sandbox/bind_mounts.h"

#include <sheaf/host.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "os/small_file.h"
#include "process/log.h"
#include "sandbox/path_watch.h"

#define RESOLV_CONF "/etc/resolv.conf"

/* A folder that is sure to exist, on which a new file is made. It is hidden only for a moment. */
#define BENCH "/dev/net"

/* After the first come daemons that would look names up on the host's side of the gateway. */
static const char *const paths[] = {
    RESOLV_CONF,
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
};

static bool starts_with_word(const char *line, const char *word)
{
    const size_t length = strlen(word);
    return !strncmp(line, word, length) && (line[length] == ' ' || line[length] == '\t');
}

/* Once it is covered, its path no longer leads there. */
static void hold_original(struct covers *covers)
{
    char link[PATH_MAX - sizeof "/etc/"] = "";
    if (covers->original >= 0)
        close(covers->original);
    covers->original = open(RESOLV_CONF, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    covers->target[0] = '\0';
    if (readlink(RESOLV_CONF, link, sizeof link - 1) > 0)
        (void)snprintf(covers->target, sizeof covers->target, "%s%s", *link == '/' ? "" : "/etc/",
                       link);
}

static void read_original(const struct covers *covers, char text[RESOLV_CONF_SIZE])
{
    if (covers->target[0]) {
        small_file_read(covers->target, text, RESOLV_CONF_SIZE);
        return;
    }
    const ssize_t length = pread(covers->original, text, RESOLV_CONF_SIZE - 1, 0);
    text[MAX(length, 0)] = '\0';
}

/* The host's file, with the gateway in place of its servers. */
static void compose(const struct covers *covers, char *text, size_t size)
{
    const struct network *network = covers->network;
    char hosts[RESOLV_CONF_SIZE];
    char resolver[SHEAF_ADDRESS_TEXT_SIZE];
    read_original(covers, hosts);
    sheaf_address_format(&network->subnets[FAMILY_IPV4].resolver, resolver);
    size_t length = (size_t)snprintf(text, size, "nameserver %s\n", resolver);
    char *rest = NULL;
    for (const char *line = strtok_r(hosts, "\r\n", &rest); line && length < size;
         line = strtok_r(NULL, "\r\n", &rest)) {
        if (starts_with_word(line, "search") || starts_with_word(line, "domain") ||
            starts_with_word(line, "options"))
            length += (size_t)snprintf(text + length, size - length, "%s\n", line);
    }
}

/* Unlike mount(), this covers a symbolic link itself, wherever it leads now or later. */
static int bind_over(const char *source, const char *target, uint64_t attributes)
{
    const int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0)
        return -errno;
    struct mount_attr change = {.attr_set = attributes};
    const bool failed = mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) ||
                        move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
    const int result = failed ? -errno : 0;
    close(tree);
    return result;
}

/* It is never empty meanwhile, and what the command wrote there stays until the host's changes. */
static int update_resolv_conf(struct covers *covers)
{
    char text[RESOLV_CONF_SIZE];
    compose(covers, text, sizeof text);
    const size_t length = strlen(text);
    if (strcmp(text, covers->text) == 0)
        return 0;
    if (pwrite(covers->copy, text, length, 0) < 0 || ftruncate(covers->copy, (off_t)length))
        return -errno;
    memcpy(covers->text, text, length + 1);
    return 0;
}

static int cover_resolv_conf(struct covers *covers)
{
    hold_original(covers);
    if (mount("sheaf", BENCH, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "size=64k"))
        return -errno;
    if (covers->copy >= 0)
        close(covers->copy);
    covers->copy = open(BENCH "/resolv.conf", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    covers->text[0] = '\0';
    int result = covers->copy < 0 ? -errno : update_resolv_conf(covers);
    if (!result)
        result = bind_over(BENCH "/resolv.conf", RESOLV_CONF, 0);
    umount2(BENCH, MNT_DETACH);
    return result;
}

/* -ENOENT if there is nothing to cover. */
static int lay(struct covers *covers, size_t index, bool over_mounts)
{
    struct statx status;
    if (statx(AT_FDCWD, paths[index], AT_SYMLINK_NOFOLLOW, 0, &status))
        return -ENOENT;
    covers->wanted |= 1U << index;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT && !over_mounts)
        return 0;
    return index == 0 ? cover_resolv_conf(covers) : bind_over("/dev/null", paths[index], 0);
}

int bind_mounts_init(struct covers *covers, const struct network *network,
                     struct sheaf_error *error)
{
    *covers =
        (struct covers){.network = network, .inotify = -1, .wanted = 1, .original = -1, .copy = -1};
    covers->changes = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        const int result = lay(covers, i, true);
        if (result == -ENOENT && i == 0)
            log_message("the command cannot resolve names while there is no " RESOLV_CONF
                        "; make one, even an empty one");
        else if (result < 0 && result != -ENOENT)
            return error_set(error, result,
                             "cannot mount over %s: %s; use Linux 5.14 or later, with no "
                             "security policy against mounts",
                             paths[i], strerror(-result));
    }
    return 0;
}

bool bind_mounts_restore(struct covers *covers)
{
    bool whole = true;
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        if (lay(covers, i, false) < 0 && covers->wanted >> i & 1)
            whole = false;
    }
    update_resolv_conf(covers);
    return whole;
}

static bool watch_original(const struct covers *covers)
{
    char held[sizeof "/proc/self/fd/2147483647"];
    if (covers->target[0])
        return path_watch_symlinks(covers->inotify, covers->target) &&
               path_watch_file(covers->inotify, covers->target);
    (void)snprintf(held, sizeof held, "/proc/self/fd/%d", covers->original);
    return path_watch_file(covers->inotify, held);
}

bool bind_mounts_watch(struct covers *covers)
{
    char events[4 * KIB];
    if (covers->inotify < 0)
        covers->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    bool is_watched = covers->inotify >= 0 &&
                      (read(covers->inotify, events, sizeof events) > 0 || errno == EAGAIN) &&
                      watch_original(covers);
    for (size_t i = 1; i < ARRAY_LENGTH(paths) && is_watched; i++)
        is_watched = path_watch_symlinks(covers->inotify, paths[i]);
    return is_watched;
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
