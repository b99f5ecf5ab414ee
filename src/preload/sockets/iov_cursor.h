/* A place in a program's array of buffers. */
#ifndef PRELOAD_SOCKETS_IOV_CURSOR_H
#define PRELOAD_SOCKETS_IOV_CURSOR_H

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/util.h"

/* Linux moves no more in one call. */
#define TRANSFER_MAX ((size_t)0x7ffff000)

struct iov_cursor {
    const struct iovec *piece;
    size_t offset; /* in that piece */
    size_t left;   /* in all */
    size_t done;
};

/* -EFAULT or -EINVAL for an array that cannot be right. */
static inline int iov_cursor_start(struct iov_cursor *iov_cursor, const struct iovec *array,
                                   size_t count)
{
    *iov_cursor = (struct iov_cursor){.piece = array};
    if (count && !array)
        return -EFAULT;
    for (size_t i = 0; i < count; i++) {
        if (array[i].iov_len > SSIZE_MAX)
            return -EINVAL;
        if (array[i].iov_len && !array[i].iov_base)
            return -EFAULT;
        iov_cursor->left = MIN(iov_cursor->left + array[i].iov_len, TRANSFER_MAX);
    }
    return 0;
}

/* The next contiguous bytes. Some must be left. */
static inline struct iovec iov_cursor_next(struct iov_cursor *iov_cursor)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `left` is their sum */
    for (; iov_cursor->offset == iov_cursor->piece->iov_len; iov_cursor->piece++)
        iov_cursor->offset = 0;
    return (struct iovec){(uint8_t *)iov_cursor->piece->iov_base + iov_cursor->offset,
                          MIN(iov_cursor->piece->iov_len - iov_cursor->offset, iov_cursor->left)};
}

/* By no more than iov_cursor_next() gave. */
static inline void iov_cursor_advance(struct iov_cursor *iov_cursor, size_t length)
{
    iov_cursor->offset += length;
    iov_cursor->left -= length;
    iov_cursor->done += length;
}

#endif
