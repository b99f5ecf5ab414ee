/* Called by the name `pasta` or `slirp4netns`, the command is a drop-in replacement for that tool.
 */
#ifndef CLI_COMPAT_COMPAT_H
#define CLI_COMPAT_COMPAT_H

#include "process/log.h"

/* Whether the path ends in one of those names. */
bool compat_has(const char *path);

/* The first word is such a path. */
enum status compat_command(int count, char **words);

#endif
