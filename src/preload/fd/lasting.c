#include "preload/fd/lasting.h"

#include <fcntl.h>
#include <unistd.h>

#include "os/internal_fd.h"
#include "preload/fd/table.h"
#include "preload/libc.h"

/* Its F_SETSIG, by which the next program finds it. A regular file never sends a signal. */
#define MARK SIGURG

int lasting_fd = -1;

static int find_inherited(void)
{
    const int least = descriptors_private_start();
    for (int fd = least; fd < least + PRIVATE_ROOM; fd++) {
        if (REAL(fcntl)(fd, F_GETSIG) == MARK)
            return fd;
    }
    return -1;
}

void lasting_fd_set(int fd)
{
    const int earlier = lasting_fd >= 0 ? lasting_fd : find_inherited();
    lasting_fd = internal_fd(fd >= 0 ? fd : earlier);
    if (fd >= 0 && earlier >= 0) {
        descriptor_detach(earlier);
        REAL(close)(earlier);
    }
    if (lasting_fd < 0)
        return;
    REAL(fcntl)(lasting_fd, F_SETSIG, MARK);
    REAL(fcntl)(lasting_fd, F_SETFD, 0);
}
