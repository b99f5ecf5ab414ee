/* Replaces the calls that set and read a socket's options and flags. */
#ifndef PRELOAD_LOCAL_OPTIONS_H
#define PRELOAD_LOCAL_OPTIONS_H

#include <stdbool.h>

/* Whether the socket has an option that a channel could not honour, perhaps from its listener. */
bool options_need_kernel(int fd);

#endif
