#include "preload/launch/library_path.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/util.h"

/* Only root can write above it, unlike /tmp, and it is not mounted noexec, unlike /run. */
#define CACHE "/var/cache/sheaf"

/* In a build tree the library lies beside the executable. */
static bool find_original(const char *name, const char *installed, char path[PATH_MAX],
                          struct sheaf_error *error)
{
    const char *const places[] = {".", installed};
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return fail_with(error, "cannot tell where sheaf is installed; mount /proc");
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%s/%s/%s", folder, places[i], name);
        if (realpath(candidate, path) && access(path, R_OK) == 0)
            return true;
    }
    return fail_with(error, "%s is not in %.200s/%s; install Sheaf again", name, folder, installed);
}

static bool everybody_can_read(const char *path)
{
    char part[PATH_MAX];
    snprintf(part, sizeof part, "%s", path);
    for (mode_t needed = S_IROTH; part[0]; needed = S_IXOTH) {
        struct stat status;
        if (stat(part, &status) < 0 || !(status.st_mode & needed))
            return false;
        *strrchr(part, '/') = '\0';
    }
    return true;
}

/* Fails for a folder in which somebody else could replace the library. */
static bool make_own_folder(const char *path)
{
    struct stat status;
    if (mkdir(path, 0755) == 0)
        chmod(path, 0755); /* whatever the umask */
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == 0 &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static bool is_current(const char *copy, const struct stat *original)
{
    struct stat status;
    return stat(copy, &status) == 0 && status.st_size == original->st_size &&
           status.st_mtim.tv_sec == original->st_mtim.tv_sec &&
           status.st_mtim.tv_nsec == original->st_mtim.tv_nsec;
}

/* By a rename, since running programs have the old copy mapped and others may be starting. */
static bool replace(const char *copy, const char *path, const struct stat *original)
{
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%.200s.XXXXXX", copy);
    const int to = mkostemp(temporary, O_CLOEXEC);
    if (to < 0)
        return false;
    const int from = open(path, O_RDONLY | O_CLOEXEC);
    const struct timespec times[] = {original->st_atim, original->st_mtim};
    const bool is_done = from >= 0 &&
                         sendfile(to, from, NULL, (size_t)original->st_size) == original->st_size &&
                         fchmod(to, 0644) == 0 && futimens(to, times) == 0 && fsync(to) == 0 &&
                         rename(temporary, copy) == 0;
    if (!is_done)
        unlink(temporary);
    if (from >= 0)
        close(from);
    close(to);
    return is_done;
}

/* Each folder of libraries has one folder of copies, so a rebuild leaves nothing behind. */
static void switch_to_copy(const char *name, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    char copy[PATH_MAX];
    struct stat source;
    struct stat original;
    struct statvfs mount;
    snprintf(folder, sizeof folder, "%.*s/", (int)(strrchr(path, '/') - path), path);
    if (stat(folder, &source) < 0 || stat(path, &original) < 0 || !make_own_folder(CACHE) ||
        statvfs(CACHE, &mount) < 0 || (mount.f_flag & ST_NOEXEC))
        return;
    snprintf(folder, sizeof folder, CACHE "/%llx-%llx", (unsigned long long)source.st_dev,
             (unsigned long long)source.st_ino);
    snprintf(copy, sizeof copy, "%.100s/%s", folder, name);
    if (make_own_folder(folder) && (is_current(copy, &original) || replace(copy, path, &original)))
        memcpy(path, copy, sizeof copy);
}

bool library_find(const char *name, const char *installed, char path[PATH_MAX],
                  struct sheaf_error *error)
{
    if (!find_original(name, installed, path, error))
        return false;
    if (strpbrk(path, " :"))
        return fail_with(error,
                         "LD_PRELOAD cannot name '%.300s'; move it to a path without spaces or "
                         "colons",
                         path);
    if (geteuid() == 0 && !everybody_can_read(path))
        switch_to_copy(name, path);
    return true;
}
