/*
 * This is an intrusive hash table, which grows as it fills and shrinks when memory is trimmed. The
 * caller hashes with a secret key, and compares its own keys.
 */
#ifndef BASE_HASH_TABLE_H
#define BASE_HASH_TABLE_H

#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

struct table_node {
    struct table_node *next;
    uint32_t hash;
};

struct table {
    struct memory *memory;
    struct table_node **buckets;
    size_t mask;
    size_t count;
    struct cache cache;
};

int table_init(struct table *table, struct memory *memory);

/* Accepts a zeroed table. The nodes stay the caller's. */
void table_destroy(struct table *table);

/* Cannot fail: without memory to grow, buckets get longer. */
void table_insert(struct table *table, struct table_node *node, uint32_t hash);
void table_remove(struct table *table, struct table_node *node);

/* The first node from `node` on that has this hash. */
static inline struct table_node *table_match(struct table_node *node, uint32_t hash)
{
    while (node && node->hash != hash)
        node = node->next;
    return node;
}

static inline struct table_node *table_find(const struct table *table, uint32_t hash)
{
    return table_match(table->buckets[hash & table->mask], hash);
}

static inline struct table_node *table_find_next(const struct table_node *node)
{
    return table_match(node->next, node->hash);
}

/* Visits the nodes that have this hash. The body must not remove `node` and go on. */
#define TABLE_EACH_MATCH(node, table, hash)                            \
    for (struct table_node * (node) = table_find(table, hash); (node); \
         (node) = table_find_next(node))

/* Visits every node: start with NULL, end at NULL. Take the next before removing a node. */
struct table_node *table_walk(const struct table *table, const struct table_node *node);

/*
 * For a walk during which the table changes: the bucket after this one, from 0 until 0 comes again.
 * A node that stays in the table is met exactly once, however the table is resized meanwhile, if
 * those for which table_has_passed() is true are left out.
 */
uint32_t table_next_bucket(const struct table *table, uint32_t bucket);

/* Whether the walk met this node before the table shrank and put it in the walk's `bucket`. */
static inline bool table_has_passed(uint32_t bucket, const struct table_node *node)
{
    const uint32_t differing = bucket ^ node->hash;
    return (bucket & differing & (~differing + 1)) != 0;
}

#endif
