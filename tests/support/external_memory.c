#include "support/external_memory.h"

#include <stdlib.h>

#include "buf/region.h"
#include "support/check.h"

struct lent_memory {
    struct store store;
    struct external_memory *external;
};

static void release(struct store *store)
{
    struct lent_memory *memory = CONTAINER_OF(store, struct lent_memory, store);
    memory->external->released++;
    free(store->base);
    free(memory);
}

bool external_memory_attach(struct external_memory *external, struct pool *pool,
                            struct chain *chain, enum store_kind kind, const void *data,
                            size_t length)
{
    struct lent_memory *memory = malloc(sizeof *memory);
    void *bytes;
    assert_non_null(memory);
    assert_int_equal(posix_memalign(&bytes, REGION_PAGE, length), 0);
    memcpy(bytes, data, length);
    store_init(&memory->store, kind, bytes, length, release);
    memory->external = external;
    external->lent++;
    const bool attached = chain_attach(pool, chain, &memory->store, bytes, length);
    store_put(&memory->store);
    return attached; /* NOLINT(clang-analyzer-unix.Malloc): release() frees it */
}
