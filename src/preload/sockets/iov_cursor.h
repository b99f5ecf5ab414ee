/* Walks through a program's array of buffers (struct iovec), for vectored reads and writes. */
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

/* Returns 0, or -EFAULT or -EINVAL for an invalid array. */
static inline int iov_cursor_start(struct iov_cursor *cursor, const struct iovec *array,
                                   size_t count)
{
    *cursor = (struct iov_cursor){.piece = array};
    if (count && !array)
        return -EFAULT;
    for (size_t i = 0; i < count; i++) {
        if (array[i].iov_len > SSIZE_MAX)
            return -EINVAL;
        if (array[i].iov_len && !array[i].iov_base)
            return -EFAULT;
        cursor->left = MIN(cursor->left + array[i].iov_len, TRANSFER_MAX);
    }
    return 0;
}

/* Returns the next contiguous bytes. Some must be left. */
static inline struct iovec iov_cursor_next(struct iov_cursor *cursor)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `left` is their sum */
    for (; cursor->offset == cursor->piece->iov_len; cursor->piece++)
        cursor->offset = 0;
    return (struct iovec){(uint8_t *)cursor->piece->iov_base + cursor->offset,
                          MIN(cursor->piece->iov_len - cursor->offset, cursor->left)};
}

/* `length` is no more than iov_cursor_next() gave. */
static inline void iov_cursor_advance(struct iov_cursor *cursor, size_t length)
{
    cursor->offset += length;
    cursor->left -= length;
    cursor->done += length;
}

/* Checks the array of readv() or writev(). Returns the number of its bytes, or -errno. */
static inline ssize_t iov_total(const struct iovec *array, int count)
{
    struct iov_cursor cursor;
    const int error =
        count < 0 || count > IOV_MAX ? -EINVAL : iov_cursor_start(&cursor, array, (size_t)count);
    return error ? error : (ssize_t)cursor.left;
}

#endif
