#include "preload/aio/control_block.h"

#include <errno.h>
#include <stdatomic.h>

/* This marks our blocks. glibc stores a scheduling policy in that field whenever it takes one. */
#define NO_POLICY 0x53484546

static atomic_int generation;

bool block_is_ours(const struct aiocb *block)
{
    return block->__policy == NO_POLICY;
}

int block_error(const struct aiocb *block)
{
    const int error = __atomic_load_n(&block->__error_code, __ATOMIC_ACQUIRE);
    return error == EINPROGRESS && block->__abs_prio != generation ? ECANCELED : error;
}

int block_generation(void)
{
    return generation;
}

void block_next_generation(void)
{
    generation++;
}

void block_begin(struct aiocb *block)
{
    block->__policy = NO_POLICY;
    block->__abs_prio = generation;
    block->__return_value = -1;
    __atomic_store_n(&block->__error_code, EINPROGRESS, __ATOMIC_RELEASE);
}

void block_end(struct aiocb *block, ssize_t result)
{
    block->__return_value = result < 0 ? -1 : result;
    __atomic_store_n(&block->__error_code, result < 0 ? (int)-result : 0, __ATOMIC_RELEASE);
}
