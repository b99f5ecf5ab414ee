/* Nothing else may go in this file, because the preload library replaces it at link time. */
#include "os/internal_fd.h"

int internal_fd(int fd)
{
    return fd;
}
