/*
 * The state of a program's control block. It lies in the fields that glibc uses for its own, so a
 * block may serve a file and a socket in turn, and libc's aio_return() does for both.
 */
#ifndef PRELOAD_AIO_CONTROL_BLOCK_H
#define PRELOAD_AIO_CONTROL_BLOCK_H

#include <aio.h>
#include <stdbool.h>

/* The first three take no lock, and are safe in a signal handler. */

/* Whether its latest request went to Sheaf. */
bool block_is_ours(const struct aiocb *block);

/* What aio_error() says of one of ours. */
int block_error(const struct aiocb *block);

/*
 * Rises in the child of a fork and at exit. A request of an earlier era counts as cancelled, and
 * nothing is written to its block: that is the parent's, or may have been in the frame of main().
 */
int block_generation(void);
void block_next_generation(void);

/* Makes it ours and in progress. */
void block_begin(struct aiocb *block);

/* Stores a count or a negated errno. The program may reuse or free the block from then on. */
void block_end(struct aiocb *block, ssize_t result);

#endif
