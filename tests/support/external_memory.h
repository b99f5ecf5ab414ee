/*
 * This helper attaches memory from outside the pool to a chain, as a peer or the application would.
 * The memory is freed on release, so the sanitizers catch a late use.
 */
#ifndef TESTS_SUPPORT_EXTERNAL_MEMORY_H
#define TESTS_SUPPORT_EXTERNAL_MEMORY_H

#include "buf/chain.h"

/* Counts the pieces that were attached and released. It starts zeroed. */
struct external_memory {
    size_t lent;
    size_t released;
};

/* Appends a page-aligned copy of `data`, of a kind from STORE_CALLER on. False without memory. */
bool external_memory_attach(struct external_memory *external, struct pool *pool,
                            struct chain *chain, enum store_kind kind, const void *data,
                            size_t length);

#endif
