#include "os/doorbell.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/stat.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/internal_fd.h"
#include "os/repeatable.h"

#define DOORBELL_RINGS (UINT64_C(1) << 63)

int doorbell_new(void)
{
    const int fd = internal_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE));
    if (fd < 0)
        return -errno;
    if (eventfd_write(fd, DOORBELL_RINGS) < 0) {
        const int error = -errno;
        close(fd);
        return error;
    }
    return fd;
}

static bool take_one(int fd)
{
    eventfd_t taken;
    const struct iovec into = {&taken, sizeof taken};
    return repeatable_read_now(fd, &into) == (ssize_t)sizeof taken;
}

void doorbell_ring(int fd)
{
    /* It fails only if the peer has emptied the bell, and so given up its own wake-ups. */
    (void)take_one(fd);
}

/* AT_STATX_DONT_SYNC keeps a FUSE file system, which the peer may be serving, from blocking us. */
static bool describe(int fd, struct statx *status)
{
    return syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, status) == 0;
}

bool doorbell_is_anonymous(int fd, int own)
{
    struct statx theirs;
    struct statx ours;
    return describe(fd, &theirs) && describe(own, &ours) &&
           theirs.stx_dev_major == ours.stx_dev_major && theirs.stx_dev_minor == ours.stx_dev_minor;
}

bool doorbell_is_plausible(int fd, int own)
{
    return doorbell_is_anonymous(fd, own) && take_one(fd);
}
