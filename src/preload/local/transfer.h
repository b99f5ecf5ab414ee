/* Carries out a read or a write on a TCP socket, whether or not it has a channel at the moment. */
#ifndef PRELOAD_LOCAL_TRANSFER_H
#define PRELOAD_LOCAL_TRANSFER_H

#include "preload/local/stream.h"

/* The result of a call that has done nothing, and must be left to libc. */
#define TRANSFER_DECLINED (-ENOTSOCK)

/* Starts the cursor on `array`, and returns a count, -errno or TRANSFER_DECLINED. */
ssize_t transfer_run(struct transfer *transfer, const struct iovec *array, size_t count);

#endif
