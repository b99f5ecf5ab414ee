#include "drivers/netif/grant_table.h"

#include <string.h>

#include "base/util.h"

#define WORD_BITS 64U

/* References are reused within this many more than twice those held, to stay in the cache. */
#define WINDOW_SLACK 1024U

void grant_table_init(struct grant_table *table, unsigned pages)
{
    table->size = pages * GRANTS_PER_PAGE;
    table->cursor = 0;
    memset(table->idle, 0xff, sizeof table->idle);
    table->idle[0] <<= GRANTS_RESERVED;
    grant_budget_init(&table->budget, table->size - GRANTS_RESERVED);
}

/* The first idle reference from `from` on, going round. There must be one. */
static uint32_t find_idle(const struct grant_table *table, uint32_t from)
{
    for (;; from = (from / WORD_BITS + 1) * WORD_BITS) {
        if (from >= table->size)
            from = 0;
        const uint64_t bits = table->idle[from / WORD_BITS] >> from % WORD_BITS;
        if (bits & 1)
            return from;
        if (bits)
            return from + lowest_bit(bits);
    }
}

void grant_issue(struct grant_view *view, const uint32_t *frames, size_t count, bool writable,
                 uint32_t *references)
{
    struct grant_table *table = view->table;
    const uint16_t flags = writable ? GRANT_PERMIT_ACCESS : GRANT_PERMIT_ACCESS | GRANT_READ_ONLY;
    uint32_t cursor = table->cursor < 2 * table->budget.held + WINDOW_SLACK ? table->cursor : 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t reference = find_idle(table, cursor);
        const union grant_entry entry = {.flags = flags, .frame = frames[i]};
        table->idle[reference / WORD_BITS] &= ~(UINT64_C(1) << reference % WORD_BITS);
        atomic_store_explicit(&view->entries[reference], entry.word, memory_order_relaxed);
        references[i] = reference;
        cursor = reference + 1;
    }
    table->cursor = cursor;
    view->held += (uint32_t)count;
}

void grant_revoke(struct grant_view *view, const uint32_t *references, size_t count, bool frozen)
{
    struct grant_table *table = view->table;
    for (size_t i = 0; i < count; i++) {
        if (!frozen)
            atomic_store_explicit(&view->entries[references[i]], 0, memory_order_relaxed);
        table->idle[references[i] / WORD_BITS] |= UINT64_C(1) << references[i] % WORD_BITS;
    }
    view->held -= (uint32_t)count;
}
