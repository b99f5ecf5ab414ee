/* Nothing else may go in this file: the preload library leaves it out. */
#include "os/internal_fd.h"

int internal_fd(int fd)
{
    return fd;
}
