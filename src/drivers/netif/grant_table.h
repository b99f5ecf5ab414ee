/* A Xen version 1 grant table, which says which of our pages a peer may use, and how. */
#ifndef DRIVERS_NETIF_GRANT_TABLE_H
#define DRIVERS_NETIF_GRANT_TABLE_H

#include <stdatomic.h>

#include "drivers/netif/grant_budget.h"
#include "drivers/netif/ring.h"

#define GRANTS_PER_PAGE 512U
#define GRANTS_RESERVED 8U
#define GRANT_PAGES_MAX 32U

enum grant_flag {
    GRANT_PERMIT_ACCESS = 0x1,
    GRANT_TYPE_MASK = 0x3,
    GRANT_READ_ONLY = 0x4,
};

/* It is written and read as one word, so nobody sees half of it. */
union grant_entry {
    struct {
        uint16_t flags;
        uint16_t domain;
        uint32_t frame;
    };
    uint64_t word;
};

/* The free references, which many connections may share. It needs no freeing and must not move. */
struct grant_table {
    struct grant_budget budget;
    uint32_t size;
    uint32_t cursor;
    uint64_t idle[GRANT_PAGES_MAX * GRANTS_PER_PAGE / 64]; /* a bit for each reference */
};

/* A table as one peer sees it: with the entries that are meant for it, and zeros for all others. */
struct grant_view {
    struct grant_table *table;
    _Atomic uint64_t *entries; /* as many as the table's size */
    uint32_t held;
};

/* Of 1 to GRANT_PAGES_MAX pages. */
void grant_table_init(struct grant_table *table, unsigned pages);

/* Grants pages under mostly consecutive references. An account must have taken `count` first. */
void grant_issue(struct grant_view *view, const uint32_t *frames, size_t count, bool writable,
                 uint32_t *references);

/* Frees the references. If `frozen`, the peer can go on using their entries. */
void grant_revoke(struct grant_view *view, const uint32_t *references, size_t count, bool frozen);

#endif
