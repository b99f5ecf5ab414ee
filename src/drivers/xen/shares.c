/* Pages that are granted for their whole life, so that a slot's grant is only looked up. */
#include "drivers/xen/shares.h"

#include <errno.h>

#include "os/shared_memory.h"

_Static_assert(SHARES_REGION_PAGES + SHARES_CONNECTION_PAGES <= SHARES_LIMIT, "gntalloc's default");

struct shared_space {
    struct grant_space space;
    struct shares *shares; /* only while connected */
    struct memory *memory;
    uint8_t *pages;
    size_t pages_allocated;
    uint32_t grants[SHARES_CONNECTION_PAGES];
};

static struct shared_space *shared_of(struct grant_space *space)
{
    return CONTAINER_OF(space, struct shared_space, space);
}

int shares_open(struct shares *shares, struct pool *pool, uint32_t backend,
                struct sheaf_error *error)
{
    const size_t size = SHARES_REGION_PAGES * NETIF_PAGE;
    shares->backend = backend;
    grant_budget_init(&shares->budget, SHARES_REGION_PAGES + SHARES_CONNECTION_PAGES);
    shares->handle = xen.xengntshr_open(&xen.silence, 0);
    if (!shares->handle)
        return xen_explain_device(error, "gntalloc", "xen-gntalloc");
    shares->region_start = xen.xengntshr_share_pages(shares->handle, backend, SHARES_REGION_PAGES,
                                                     shares->region_grants, false);
    if (!shares->region_start)
        return error_set(error, -ENOSPC,
                         "cannot grant pages: %s; allow %u for each xen-front link in "
                         "/sys/module/xen_gntalloc/parameters/limit",
                         strerror(errno), SHARES_LIMIT);

    /* Unmapping is all that the library's own call does, and the region may outlive the handle. */
    shares->region = region_new(pool, shares->region_start, size, shared_memory_unmap);
    if (shares->region)
        return 0;
    shared_memory_unmap(shares->region_start, size);
    return error_set(error, -ENOMEM, "there is no memory for a xen- link");
}

void shares_close(struct shares *shares)
{
    if (shares->region)
        region_put(shares->region);
    if (shares->handle)
        xen.xengntshr_close(shares->handle);
}

static uint8_t *allocate(struct grant_space *space, size_t pages)
{
    struct shared_space *shared = shared_of(space);
    if (pages > SHARES_CONNECTION_PAGES - shared->pages_allocated)
        return NULL;
    uint8_t *first = shared->pages + shared->pages_allocated * NETIF_PAGE;
    shared->pages_allocated += pages;
    return first;
}

static bool grant(struct grant_space *space, const struct dma_segment *segments, size_t count,
                  bool writable, uint32_t *references)
{
    const struct shared_space *shared = shared_of(space);
    const uint8_t *start = writable ? shared->pages : shared->shares->region_start;
    const uint32_t *grants = writable ? shared->grants : shared->shares->region_grants;
    for (size_t i = 0; i < count; i++)
        references[i] = grants[(size_t)(segments[i].data - start) / NETIF_PAGE];
    return true;
}

static void keep_granted(struct grant_space *space, const uint32_t *references, size_t count)
{
    (void)space;
    (void)references;
    (void)count;
}

static void destroy(struct grant_space *space)
{
    struct shared_space *shared = shared_of(space);
    shared_memory_unmap(shared->pages, SHARES_CONNECTION_PAGES * NETIF_PAGE);
    memory_release(shared->memory, shared, sizeof *shared);
}

struct grant_space *shares_new_space(struct shares *shares, struct memory *memory)
{
    static const struct grant_calls calls = {
        .allocate = allocate, .grant = grant, .revoke = keep_granted, .destroy = destroy};
    struct shared_space *shared = memory_allocate(memory, sizeof *shared);
    if (!shared)
        return NULL;
    shared->space = (struct grant_space){.calls = &calls,
                                         .references = 1,
                                         .region = shares->region,
                                         .region_start = (uintptr_t)shares->region_start,
                                         .region_size = SHARES_REGION_PAGES * NETIF_PAGE,
                                         .budget = &shares->budget};
    shared->shares = shares;
    shared->memory = memory;
    shared->pages = xen.xengntshr_share_pages(shares->handle, shares->backend,
                                              SHARES_CONNECTION_PAGES, shared->grants, true);
    if (shared->pages)
        return &shared->space;
    memory_release(memory, shared, sizeof *shared);
    return NULL;
}
