/* Gets unpredictable bytes from the kernel. */
#ifndef OS_ENTROPY_H
#define OS_ENTROPY_H

#include <errno.h>
#include <unistd.h>

/* Up to 256 bytes. Early in a boot it waits until the kernel has gathered enough. */
static inline int entropy_fill(void *bytes, size_t length)
{
    return getentropy(bytes, length) ? -errno : 0;
}

#endif
