#include "tcp/reassembly.h"

#include "buf/copy_out.h"
#include "tcp/segment.h"

#define IDLE_RANGES 1024
#define SMALL_QUEUE (64 * KIB)

struct range {
    struct tree_node node;
    uint32_t start;
    struct chain data;
    size_t memory;
};

static struct range *range_of(const struct tree_node *node)
{
    return node ? CONTAINER_OF(node, struct range, node) : NULL;
}

static uint32_t end_of(const struct range *range)
{
    return range->start + (uint32_t)range->data.length;
}

void reassembly_pool_init(struct reassembly_pool *shared, struct pool *pool)
{
    shared->pool = pool;
    slab_init(&shared->ranges, &pool->runtime->memory, sizeof(struct range), IDLE_RANGES);
}

/*
 * All queues together may take a quarter of the stack's memory, and small ones a little more. An
 * empty queue may always take a segment, because without any SACK its sender would have to wait for
 * a timeout.
 */
static bool has_room(const struct reassembly_pool *shared, const struct reassembly *queue,
                     size_t memory_limit)
{
    const struct memory *memory = &shared->pool->runtime->memory;
    const size_t share = memory->limit / 8 * (queue->memory < SMALL_QUEUE ? 3 : 2);
    return queue->memory < memory_limit && (shared->memory < share || !queue->memory) &&
           !memory_is_tight(memory);
}

static void charge(struct reassembly_pool *shared, struct reassembly *queue, struct range *range,
                   size_t memory)
{
    range->memory += memory;
    queue->memory += memory;
    shared->memory += memory;
}

static void forget_recent(struct reassembly *queue, const struct range *range)
{
    size_t kept = 0;
    for (size_t i = 0; i < TCP_SACK_BLOCKS_MAX; i++) {
        struct range *recent = queue->recent[i];
        queue->recent[i] = NULL;
        if (recent != range)
            queue->recent[kept++] = recent;
    }
}

static void make_recent(struct reassembly *queue, struct range *range)
{
    if (queue->recent[0] == range && queue->unreported)
        return;
    queue->unreported++;
    forget_recent(queue, range);
    for (size_t i = TCP_SACK_BLOCKS_MAX - 1; i > 0; i--)
        queue->recent[i] = queue->recent[i - 1];
    queue->recent[0] = range;
}

static void remove_range(struct reassembly_pool *shared, struct reassembly *queue,
                         struct range *range)
{
    queue->memory -= range->memory;
    shared->memory -= range->memory;
    forget_recent(queue, range);
    tree_remove(&queue->ranges, &range->node);
    chain_clear(shared->pool, &range->data);
    slab_put(&shared->ranges, range);
}

/* The last range that starts at or before `number`, or NULL. */
static struct range *find_floor(const struct reassembly *queue, uint32_t number)
{
    struct range *floor = range_of(queue->ranges.last);
    if (!floor || !before(number, floor->start))
        return floor;
    floor = NULL;
    for (struct range *range = range_of(queue->ranges.root); range;) {
        const bool is_below = !before(number, range->start);
        floor = is_below ? range : floor;
        range = range_of(range->node.child[is_below]);
    }
    return floor;
}

/* Drops a range's bytes before `end`. Of several duplicates, RFC 2883 reports the lowest. */
static void trim_duplicate(struct reassembly_pool *shared, struct range *range, uint32_t end,
                           struct sack_block *duplicate)
{
    const uint32_t overlap = (uint32_t)MIN(end - range->start, range->data.length);
    if (duplicate->start == duplicate->end)
        *duplicate = (struct sack_block){range->start, range->start + overlap};
    chain_trim_front(shared->pool, &range->data, overlap);
}

/* Merges the ranges that `range` has grown to reach. */
static void merge_following(struct reassembly_pool *shared, struct reassembly *queue,
                            struct range *range, struct sack_block *duplicate)
{
    struct range *next = NULL;
    while ((next = range_of(tree_next(&range->node))) && !after(next->start, end_of(range))) {
        trim_duplicate(shared, next, end_of(range), duplicate);
        if (next->data.length) {
            chain_join(&range->data, &next->data);
            charge(shared, queue, range, next->memory);
        }
        remove_range(shared, queue, next);
    }
}

bool reassembly_insert(struct reassembly_pool *shared, struct reassembly *queue, uint32_t start,
                       struct chain *data, size_t memory_limit, struct sack_block *duplicate)
{
    struct range *range = find_floor(queue, start);
    const bool continues = range && !after(start, end_of(range));
    if (continues) {
        const size_t overlap = MIN(end_of(range) - start, data->length);
        *duplicate = (struct sack_block){start, start + (uint32_t)overlap};
        chain_trim_front(shared->pool, data, overlap);
        make_recent(queue, range);
        if (!data->length)
            return true;
    }
    if (!has_room(shared, queue, memory_limit))
        return false;
    if (!continues) {
        struct tree_node *previous = range ? &range->node : NULL;
        range = slab_get(&shared->ranges);
        if (!range)
            return false;
        *range = (struct range){.start = start};
        tree_insert_after(&queue->ranges, previous, &range->node);
        charge(shared, queue, range, sizeof *range);
    }
    charge(shared, queue, range, chain_copy_out_to(shared->pool, &range->data, data));
    if (!range->data.length) {
        remove_range(shared, queue, range);
        return false;
    }
    merge_following(shared, queue, range, duplicate);
    make_recent(queue, range);
    return !data->length;
}

bool reassembly_take(struct reassembly_pool *shared, struct reassembly *queue, uint32_t next,
                     struct chain *data, struct sack_block *duplicate)
{
    struct range *range = range_of(queue->ranges.first);
    if (!range || after(range->start, next))
        return false;
    trim_duplicate(shared, range, next, duplicate);
    chain_join(data, &range->data);
    remove_range(shared, queue, range);
    return true;
}

uint32_t reassembly_end(const struct reassembly *queue, uint32_t next)
{
    return queue->ranges.last ? end_of(range_of(queue->ranges.last)) : next;
}

void reassembly_clear(struct reassembly_pool *shared, struct reassembly *queue)
{
    while (queue->ranges.first)
        remove_range(shared, queue, range_of(queue->ranges.first));
}

size_t reassembly_report(struct reassembly *queue, struct sack_block *blocks, size_t room)
{
    size_t count = 0;
    queue->unreported = 0;
    for (; count < room && queue->recent[count]; count++)
        blocks[count] =
            (struct sack_block){queue->recent[count]->start, end_of(queue->recent[count])};
    const struct range *first = range_of(queue->ranges.first);
    if (!count && room && first)
        blocks[count++] = (struct sack_block){first->start, end_of(first)};
    return count;
}

const char *reassembly_audit(const struct reassembly *queue, uint32_t next)
{
    size_t memory = 0;
    if (!tree_is_valid(&queue->ranges))
        return "the reassembly tree is broken";
    for (const struct tree_node *node = queue->ranges.first; node; node = tree_next(node)) {
        const struct range *range = range_of(node);
        const char *fault = chain_audit(&range->data);
        if (fault)
            return fault;
        if (!range->data.length || !after(range->start, next))
            return "reassembly ranges touch or are empty";
        if (store_is_borrowed(range->data.tail->store))
            return "data out of order is borrowed";
        next = end_of(range);
        memory += range->memory;
    }
    return memory == queue->memory ? NULL : "the reassembly queue's memory is miscounted";
}
