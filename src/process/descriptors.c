#include "process/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

/* With `only_inherited`, it also keeps those that close on exec, and the standard three. */
static void close_all_but(int one, int other, bool only_inherited)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != one && fd != other && fd != dirfd(folder) &&
            (!only_inherited || (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)))
            close(fd);
    }
    closedir(folder);
}

void descriptors_drop_inherited(void)
{
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDWR | O_CLOEXEC) == STDIN_FILENO)
        dup3(STDIN_FILENO, STDOUT_FILENO, O_CLOEXEC);
    close_all_but(-1, -1, true);
}

/* musl has no close_range(), and neither has Linux before 5.9. */
void descriptors_keep_only(int one, int other)
{
    const unsigned low = (unsigned)MIN(one, other);
    const unsigned high = (unsigned)MAX(one, other);
    if (syscall(SYS_close_range, high + 1, ~0U, 0U) < 0) {
        close_all_but(one, other, false);
        return;
    }
    if (low > 0)
        syscall(SYS_close_range, 0U, low - 1, 0U);
    if (high > low + 1)
        syscall(SYS_close_range, low + 1, high - 1, 0U);
}

void descriptors_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
