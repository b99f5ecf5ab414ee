/* A place in a program's array of buffers. */
#ifndef PRELOAD_SOCKETS_PIECES_H
#define PRELOAD_SOCKETS_PIECES_H

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/util.h"

/* Linux moves no more in one call. */
#define TRANSFER_MAX ((size_t)0x7ffff000)

struct pieces {
    const struct iovec *piece;
    size_t offset; /* in that piece */
    size_t left;   /* in all */
    size_t done;
};

/* -EFAULT or -EINVAL for an array that cannot be right. */
static inline int pieces_start(struct pieces *pieces, const struct iovec *array, size_t count)
{
    *pieces = (struct pieces){.piece = array};
    if (count && !array)
        return -EFAULT;
    for (size_t i = 0; i < count; i++) {
        if (array[i].iov_len > SSIZE_MAX)
            return -EINVAL;
        if (array[i].iov_len && !array[i].iov_base)
            return -EFAULT;
        pieces->left = MIN(pieces->left + array[i].iov_len, TRANSFER_MAX);
    }
    return 0;
}

/* The next contiguous bytes. Some must be left. */
static inline struct iovec pieces_next(struct pieces *pieces)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `left` is their sum */
    for (; pieces->offset == pieces->piece->iov_len; pieces->piece++)
        pieces->offset = 0;
    return (struct iovec){(uint8_t *)pieces->piece->iov_base + pieces->offset,
                          MIN(pieces->piece->iov_len - pieces->offset, pieces->left)};
}

/* By no more than pieces_next() gave. */
static inline void pieces_advance(struct pieces *pieces, size_t length)
{
    pieces->offset += length;
    pieces->left -= length;
    pieces->done += length;
}

#endif
