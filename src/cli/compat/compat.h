/* The command under the names of two tools that it can replace. */
#ifndef CLI_COMPAT_COMPAT_H
#define CLI_COMPAT_COMPAT_H

#include "process/log.h"

/* Whether the path ends in slirp4netns or pasta. */
bool compat_has(const char *path);

/* The first word is such a path. */
enum status compat_command(int count, char **words);

#endif
