/*
 * A frontend's memory. A process cannot grant its own pages: the kernel's gntalloc hands out pages
 * that are granted until they are unmapped, 1,024 in all unless it is told otherwise.
 */
#ifndef DRIVERS_XEN_GNTALLOC_H
#define DRIVERS_XEN_GNTALLOC_H

#include "drivers/netif/connection.h"
#include "drivers/xen/libraries.h"

#define GNTALLOC_LIMIT 1024U
#define GNTALLOC_CONNECTION_PAGES (2 + RING_SLOTS) /* two rings, and the receive buffers */
#define GNTALLOC_REGION_PAGES 752U /* whole clusters, with a few pages to spare for others */

/* Zeroed, it may be closed. It must not move. */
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

/* Buffers and loans keep their pages. */
void gntalloc_close(struct gntalloc *gntalloc);

/* For one connection, with one reference; or NULL. */
struct grant_space *gntalloc_new_space(struct gntalloc *gntalloc, struct memory *memory);

#endif
