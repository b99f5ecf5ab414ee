/* A watch belongs to a file and not to its name, so each link on the way needs its own. */
#include "sandbox/path_watch.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define SYMLINKS_MAX 40 /* as in Linux */

/* The count of a file's names is one of its attributes. */
#define LOSES_NAME (IN_ATTRIB | IN_MOVE_SELF)

static bool watch(int inotify, const char *path, uint32_t events)
{
    return inotify_add_watch(inotify, path, events | IN_ONESHOT | IN_MASK_ADD) >= 0;
}

/* Watches the path's first link and replaces it by its target. Returns 1, 0 if there is none, or
 * -1. */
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
        if (!watch(inotify, part, IN_DONT_FOLLOW | LOSES_NAME)) {
            const bool is_watched = watch(inotify, folder, IN_CREATE | IN_MOVED_TO | IN_MOVE_SELF);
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

bool path_watch_symlinks(int inotify, const char *path)
{
    char resolved[PATH_MAX];
    int result = 1;
    (void)snprintf(resolved, sizeof resolved, "%s", path);
    for (unsigned links = 0; result > 0 && links <= SYMLINKS_MAX; links++)
        result = follow_link(inotify, resolved);
    return result == 0;
}

bool path_watch_file(int inotify, const char *path)
{
    return watch(inotify, path, IN_MODIFY | LOSES_NAME) || errno == ENOENT;
}
