/*
 * A frontend gets its memory from the kernel's gntalloc, since a process cannot grant its own
 * pages. They stay granted until they are unmapped, so a slot's grant is only looked up. By default
 * the kernel hands out 1,024 pages in all.
 */
#ifndef DRIVERS_XEN_GNTALLOC_H
#define DRIVERS_XEN_GNTALLOC_H

#include "drivers/netif/connection.h"
#include "drivers/xen/libraries.h"

#define GNTALLOC_LIMIT 1024U
#define GNTALLOC_CONNECTION_PAGES (2 + RING_SLOTS) /* two rings, and the receive buffers */
#define GNTALLOC_REGION_PAGES 752U /* whole clusters, with a few pages to spare for others */

/* A zeroed one may be closed. It must not move. */
struct gntalloc {
    xengntshr_handle *handle;
    uint32_t backend;
    struct region *region; /* which the backend can read, for all connections */
    uint8_t *region_start;
    struct grant_budget budget;
    uint32_t region_grants[GNTALLOC_REGION_PAGES];
};

int gntalloc_open(struct gntalloc *gntalloc, struct pool *pool, uint32_t backend,
                  struct sheaf_error *error);

/* Buffers that are still in use keep their pages. */
void gntalloc_close(struct gntalloc *gntalloc);

/* For one connection, with one reference; or NULL. */
struct grant_space *gntalloc_new_space(struct gntalloc *gntalloc, struct memory *memory);

#endif
