#include "drivers/xen/gntalloc.h"

#include <errno.h>

#include "os/shared_memory.h"

_Static_assert(GNTALLOC_REGION_PAGES + GNTALLOC_CONNECTION_PAGES <= GNTALLOC_LIMIT,
               "gntalloc's default");

struct gntalloc_space {
    struct grant_space space;
    struct gntalloc *gntalloc; /* only while connected */
    struct memory *memory;
    uint8_t *pages;
    size_t pages_allocated;
    uint32_t grants[GNTALLOC_CONNECTION_PAGES];
};

static struct gntalloc_space *shared_of(struct grant_space *space)
{
    return CONTAINER_OF(space, struct gntalloc_space, space);
}

int gntalloc_open(struct gntalloc *gntalloc, struct pool *pool, uint32_t backend,
                  struct sheaf_error *error)
{
    const size_t size = GNTALLOC_REGION_PAGES * NETIF_PAGE;
    gntalloc->backend = backend;
    grant_budget_init(&gntalloc->budget, GNTALLOC_REGION_PAGES + GNTALLOC_CONNECTION_PAGES);
    gntalloc->handle = xen.xengntshr_open(&xen.null_logger, 0);
    if (!gntalloc->handle)
        return xen_explain_open_failure(error, "gntalloc", "xen-gntalloc");
    gntalloc->region_start = xen.xengntshr_share_pages(
        gntalloc->handle, backend, GNTALLOC_REGION_PAGES, gntalloc->region_grants, false);
    if (!gntalloc->region_start)
        return error_set(error, -ENOSPC,
                         "cannot grant pages: %s; allow %u for each xen-front link in "
                         "/sys/module/xen_gntalloc/parameters/limit",
                         strerror(errno), GNTALLOC_LIMIT);

    /* Unmapping is all that the library's own call does, and the region may outlive the handle. */
    gntalloc->region = region_new(pool, gntalloc->region_start, size, shared_memory_unmap);
    if (gntalloc->region)
        return 0;
    shared_memory_unmap(gntalloc->region_start, size);
    return error_set(error, -ENOMEM, "there is no memory for a xen- link");
}

void gntalloc_close(struct gntalloc *gntalloc)
{
    if (gntalloc->region)
        region_put(gntalloc->region);
    if (gntalloc->handle)
        xen.xengntshr_close(gntalloc->handle);
}

static uint8_t *allocate(struct grant_space *space, size_t pages)
{
    struct gntalloc_space *shared = shared_of(space);
    if (pages > GNTALLOC_CONNECTION_PAGES - shared->pages_allocated)
        return NULL;
    uint8_t *first = shared->pages + shared->pages_allocated * NETIF_PAGE;
    shared->pages_allocated += pages;
    return first;
}

static bool grant(struct grant_space *space, const struct dma_segment *segments, size_t count,
                  bool writable, uint32_t *references)
{
    const struct gntalloc_space *shared = shared_of(space);
    const uint8_t *start = writable ? shared->pages : shared->gntalloc->region_start;
    const uint32_t *grants = writable ? shared->grants : shared->gntalloc->region_grants;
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
    struct gntalloc_space *shared = shared_of(space);
    shared_memory_unmap(shared->pages, GNTALLOC_CONNECTION_PAGES * NETIF_PAGE);
    memory_release(shared->memory, shared, sizeof *shared);
}

struct grant_space *gntalloc_new_space(struct gntalloc *gntalloc, struct memory *memory)
{
    static const struct grant_calls calls = {
        .allocate = allocate, .grant = grant, .revoke = keep_granted, .destroy = destroy};
    struct gntalloc_space *shared = memory_allocate(memory, sizeof *shared);
    if (!shared)
        return NULL;
    shared->space = (struct grant_space){.calls = &calls,
                                         .references = 1,
                                         .region = gntalloc->region,
                                         .region_start = (uintptr_t)gntalloc->region_start,
                                         .region_size = GNTALLOC_REGION_PAGES * NETIF_PAGE,
                                         .budget = &gntalloc->budget};
    shared->gntalloc = gntalloc;
    shared->memory = memory;
    shared->pages = xen.xengntshr_share_pages(gntalloc->handle, gntalloc->backend,
                                              GNTALLOC_CONNECTION_PAGES, shared->grants, true);
    if (shared->pages)
        return &shared->space;
    memory_release(memory, shared, sizeof *shared);
    return NULL;
}
