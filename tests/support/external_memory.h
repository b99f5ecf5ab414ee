/* Memory that a test lends to chains. It is freed on release, so the sanitizers see a late use. */
#ifndef TESTS_SUPPORT_EXTERNAL_MEMORY_H
#define TESTS_SUPPORT_EXTERNAL_MEMORY_H

#include "buf/chain.h"

/* A zeroed lender has lent nothing. */
struct external_memory {
    size_t lent;
    size_t released;
};

/* Appends a page-aligned copy of `data`, of a kind from STORE_CALLER on. False without memory. */
bool external_memory_attach(struct external_memory *external, struct pool *pool,
                            struct chain *chain, enum store_kind kind, const void *data,
                            size_t length);

#endif
