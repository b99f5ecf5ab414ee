/*
 * Keeps a request's state in the program's struct aiocb. It uses the fields that glibc uses for its
 * own, so a block may serve a file and a socket in turn, and libc's aio_return() works for both.
 */
#ifndef PRELOAD_AIO_CONTROL_BLOCK_H
#define PRELOAD_AIO_CONTROL_BLOCK_H

#include <aio.h>
#include <stdbool.h>

/* The first three take no lock, and are safe in a signal handler. */

/* Whether its latest request went to Sheaf. */
bool block_is_ours(const struct aiocb *block);

/* Does aio_error() for one of ours. */
int block_error(const struct aiocb *block);

/*
 * The generation rises in the child of a fork and at exit. A request of an earlier one counts as
 * cancelled, and its block is not written: that is the parent's, or may have been on main()'s
 * stack.
 */
int block_generation(void);
void block_next_generation(void);

/* Marks the block as ours and in progress. */
void block_begin(struct aiocb *block);

/* Stores a count or a negated errno. The program may reuse or free the block from then on. */
void block_end(struct aiocb *block, ssize_t result);

#endif
