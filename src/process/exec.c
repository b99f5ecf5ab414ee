#include "process/exec.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "process/log.h"

static bool is_in_path(const char *name)
{
    for (const char *folder = getenv("PATH"); folder;) {
        char path[PATH_MAX];
        const int length = (int)strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (access(path, F_OK) == 0)
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

_Noreturn void exec_or_exit(char **words)
{
    execvp(words[0], words);
    int error = errno;
    /* That error also comes from any folder of PATH that is closed to the user. */
    if (error == EACCES && !strchr(words[0], '/') && !is_in_path(words[0]))
        error = ENOENT;
    const bool is_missing = error == ENOENT || error == ENOTDIR;
    log_message("cannot run '%.200s': %s; %s", words[0], strerror(error),
                is_missing ? "check its name and PATH" : "check that it is an executable program");
    _exit(is_missing ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}
