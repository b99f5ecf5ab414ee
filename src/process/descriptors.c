/* The descriptors of a process that serves in the background. */
#include "process/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"

void descriptors_drop_inherited(void)
{
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDWR | O_CLOEXEC) == STDIN_FILENO)
        dup3(STDIN_FILENO, STDOUT_FILENO, O_CLOEXEC);
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
    closedir(folder);
}

void descriptors_keep_only(int one, int other)
{
    const unsigned low = (unsigned)MIN(one, other);
    const unsigned high = (unsigned)MAX(one, other);
    if (low > 0)
        close_range(0, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
}

void descriptors_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
