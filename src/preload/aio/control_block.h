/*
 * Keeps a request's state in the program's struct aiocb. It uses the fields that glibc uses for its
 * own, so a block may serve a file and a socket in turn, and libc's aio_return() works for both.
 * Reading that state takes no lock, and is safe in a signal handler.
 */
#ifndef PRELOAD_AIO_CONTROL_BLOCK_H
#define PRELOAD_AIO_CONTROL_BLOCK_H

#include <aio.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

/* This marks our blocks. glibc stores a scheduling policy in that field whenever it takes one. */
#define BLOCK_MARK 0x53484546

/*
 * It rises in the child of a fork and at exit. A request of an earlier generation counts as
 * cancelled, and its block is not written: that is the parent's, or may have been on main()'s
 * stack.
 */
extern atomic_int block_generation __attribute__((visibility("hidden")));

/* Whether its latest request went to Sheaf. */
static inline bool block_is_ours(const struct aiocb *block)
{
    return block->__policy == BLOCK_MARK;
}

/* Marks the block as ours and in progress. */
static inline void block_begin(struct aiocb *block)
{
    block->__policy = BLOCK_MARK;
    block->__abs_prio = block_generation;
    block->__return_value = -1;
    __atomic_store_n(&block->__error_code, EINPROGRESS, __ATOMIC_RELEASE);
}

/* Stores a count or a negated errno. The program may reuse or free the block from then on. */
static inline void block_end(struct aiocb *block, ssize_t result)
{
    block->__return_value = result < 0 ? -1 : result;
    __atomic_store_n(&block->__error_code, result < 0 ? (int)-result : 0, __ATOMIC_RELEASE);
}

/* Does aio_error() for one of ours. */
static inline int block_error(const struct aiocb *block)
{
    const int error = __atomic_load_n(&block->__error_code, __ATOMIC_ACQUIRE);
    return error == EINPROGRESS && block->__abs_prio != block_generation ? ECANCELED : error;
}

#endif
