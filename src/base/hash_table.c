#include "base/hash_table.h"

#include <errno.h>

#include "base/util.h"

#define FIRST_BUCKETS 16

static size_t buckets_size(size_t count)
{
    return count * sizeof(struct table_node *);
}

static void push(struct table_node **bucket, struct table_node *node)
{
    node->next = *bucket;
    *bucket = node;
}

static void resize(struct table *table, size_t mask)
{
    struct table_node **buckets = memory_allocate(table->memory, buckets_size(mask + 1));
    if (!buckets)
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        while (table->buckets[i]) {
            struct table_node *node = table->buckets[i];
            table->buckets[i] = node->next;
            push(&buckets[node->hash & mask], node);
        }
    }
    memory_release(table->memory, table->buckets, buckets_size(table->mask + 1));
    table->buckets = buckets;
    table->mask = mask;
}

static bool trim(struct cache *cache)
{
    struct table *table = CONTAINER_OF(cache, struct table, cache);
    size_t mask = table->mask;
    while (mask >= FIRST_BUCKETS && table->count < mask / 8)
        mask /= 2;
    if (mask == table->mask)
        return false;
    resize(table, mask);
    return true;
}

int table_init(struct table *table, struct memory *memory)
{
    *table = (struct table){.memory = memory, .mask = FIRST_BUCKETS - 1, .cache.trim = trim};
    table->buckets = memory_allocate(memory, buckets_size(FIRST_BUCKETS));
    if (!table->buckets)
        return -ENOMEM;
    memory_add_cache(memory, &table->cache);
    return 0;
}

void table_destroy(struct table *table)
{
    list_remove(&table->cache.node);
    memory_release(table->memory, table->buckets, buckets_size(table->mask + 1));
    *table = (struct table){0};
}

void table_insert(struct table *table, struct table_node *node, uint32_t hash)
{
    if (table->count > table->mask)
        resize(table, table->mask * 2 + 1);
    node->hash = hash;
    push(&table->buckets[hash & table->mask], node);
    table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
    struct table_node **place = &table->buckets[node->hash & table->mask];
    while (*place != node)
        place = &(*place)->next;
    *place = node->next;
    table->count--;
}

struct table_node *table_walk(const struct table *table, const struct table_node *node)
{
    if (node && node->next)
        return node->next;
    if (!table->count)
        return NULL;
    for (size_t i = node ? (node->hash & table->mask) + 1 : 0; i <= table->mask; i++) {
        if (table->buckets[i])
            return table->buckets[i];
    }
    return NULL;
}

/* It counts with the bits reversed, so the two halves of a bucket that splits follow each other. */
uint32_t table_next_bucket(const struct table *table, uint32_t bucket)
{
    uint32_t bit = (uint32_t)(table->mask / 2 + 1);
    for (; bucket & bit; bit /= 2)
        bucket &= ~bit;
    return (bucket | bit) & (uint32_t)table->mask;
}
