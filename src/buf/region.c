/*
 * The allocator is first fit over a bitmap, with a cache of clusters in front. The range is a
 * sparse mapping, so low addresses are used first and none of its bytes is touched here.
 */
#include "buf/region.h"

#include "base/util.h"
#include "buf/cluster.h"

#define UNIT CLUSTER_MIN
#define WORD_BITS 64
#define NO_UNIT SIZE_MAX

#define SHRINK_GAIN_MIN MIB

/* Enough for the windows of a few fast streams. More waits elsewhere, and costs a further copy. */
#define UNSHRINKABLE_CLUSTERS_MAX (16 * MIB)

struct region_class {
    struct cluster *idle; /* the latest first, since it is the warmest */
    size_t idle_count;
    size_t search_from; /* no cluster of this class fits below this unit */
};

struct region {
    struct memory *memory;
    uint8_t *base;
    size_t size;
    void (*unmap)(void *base, size_t size);
    size_t references;
    size_t used;    /* by clusters and pages that are handed out */
    size_t pinned;  /* of those */
    size_t peak;    /* of `used`, since the latest trim */
    size_t held;    /* used, or in an idle cluster */
    size_t touched; /* the peak of `held`, since it last shrank */
    struct region_shrinker *shrinker;
    struct cache cache;
    struct region_class classes[CLUSTER_CLASSES];
    uint64_t taken[]; /* a bit for each unit */
};

static size_t bookkeeping_size(size_t size)
{
    return sizeof(struct region) + (size / UNIT / WORD_BITS + 1) * sizeof(uint64_t);
}

/* The gain must pay for the copy, and for the faults of a stream whose needs vary. */
static bool is_worth_shrinking(const struct region *region, size_t needed)
{
    return region->touched >= needed + needed / 2 + SHRINK_GAIN_MIN && region_can_move(region);
}

static bool trim(struct cache *cache)
{
    struct region *region = CONTAINER_OF(cache, struct region, cache);
    const size_t needed = region->peak;
    region->peak = region->used;
    if (!is_worth_shrinking(region, needed))
        return is_worth_shrinking(region, region->used);
    region->shrinker->shrink(region->shrinker);
    return false;
}

static void add_use(struct region *region, size_t size)
{
    region->references++;
    region->used += size;
    region->peak = MAX(region->peak, region->used);
}

static void end_use(struct region *region, size_t size)
{
    region->used -= size;
    if (is_worth_shrinking(region, region->used))
        memory_ask_for_trim(region->memory);
    region_put(region);
}

struct region *region_new(struct pool *pool, uint8_t *base, size_t size,
                          void (*unmap)(void *base, size_t size))
{
    struct region *region = memory_allocate(&pool->runtime->memory, bookkeeping_size(size));
    if (!region)
        return NULL;
    region->memory = &pool->runtime->memory;
    region->base = base;
    region->size = size;
    region->unmap = unmap;
    region->references = 1;
    region->cache.trim = trim;
    memory_add_cache(region->memory, &region->cache);
    return region;
}

/* The first unit from `unit` on that is taken (or free), or `end` if none is before that. */
static size_t scan(const struct region *region, size_t unit, size_t end, bool taken)
{
    while (unit < end) {
        const uint64_t word = region->taken[unit / WORD_BITS];
        const uint64_t wanted = (taken ? word : ~word) >> unit % WORD_BITS;
        if (wanted)
            return MIN(end, unit + lowest_bit(wanted));
        unit += WORD_BITS - unit % WORD_BITS;
    }
    return end;
}

static void flip(struct region *region, size_t unit, size_t count)
{
    while (count) {
        const size_t bits = MIN(count, WORD_BITS - unit % WORD_BITS);
        region->taken[unit / WORD_BITS] ^= UINT64_MAX >> (WORD_BITS - bits) << unit % WORD_BITS;
        unit += bits;
        count -= bits;
    }
}

static size_t find_run(const struct region *region, size_t unit, size_t count, size_t alignment)
{
    const size_t end = region->size / UNIT;
    for (;;) {
        unit = (scan(region, unit, end, false) + alignment - 1) & ~(alignment - 1);
        if (unit + count > end)
            return NO_UNIT;
        const size_t obstacle = scan(region, unit, unit + count, true);
        if (obstacle == unit + count)
            return unit;
        unit = obstacle;
    }
}

static void give_back(struct region *region, const uint8_t *bytes, size_t size)
{
    const size_t unit = (size_t)(bytes - region->base) / UNIT;
    flip(region, unit, size / UNIT);
    region->held -= size;
    for (unsigned size_class = 0; size_class < CLUSTER_CLASSES; size_class++) {
        size_t *search_from = &region->classes[size_class].search_from;
        *search_from = MIN(*search_from, unit & ~(cluster_size(size_class) / UNIT - 1));
    }
}

static void discard_cluster(struct region *region, struct cluster *cluster)
{
    give_back(region, cluster->store.base, cluster->store.size);
    memory_release(region->memory, cluster, sizeof *cluster);
}

static struct cluster *pop_idle(struct region_class *cache)
{
    struct cluster *cluster = cache->idle;
    cache->idle = cluster->next_idle;
    cache->idle_count--;
    return cluster;
}

/* Returns whether there were any. */
static bool discard_idle_clusters(struct region *region)
{
    bool any = false;
    for (unsigned size_class = 0; size_class < CLUSTER_CLASSES; size_class++) {
        for (struct region_class *cache = &region->classes[size_class]; cache->idle; any = true)
            discard_cluster(region, pop_idle(cache));
    }
    return any;
}

/* Takes `size` bytes at a multiple of the size of `size_class`, or returns NULL. */
static uint8_t *take(struct region *region, size_t size, unsigned size_class)
{
    size_t *search_from = &region->classes[size_class].search_from;
    const size_t alignment = cluster_size(size_class) / UNIT;
    const size_t count = size / UNIT;
    size_t unit = find_run(region, *search_from, count, alignment);
    if (unit == NO_UNIT && discard_idle_clusters(region))
        unit = find_run(region, *search_from, count, alignment);
    if (unit == NO_UNIT)
        return NULL;
    flip(region, unit, count);
    region->held += size;
    region->touched = MAX(region->touched, region->held);
    if (count == alignment)
        *search_from = unit + count;
    return region->base + unit * UNIT;
}

void region_put(struct region *region)
{
    if (--region->references)
        return;
    discard_idle_clusters(region);
    list_remove(&region->cache.node);
    region->unmap(region->base, region->size);
    memory_release(region->memory, region, bookkeeping_size(region->size));
}

void region_change_pool(struct region *region, struct pool *pool)
{
    region->memory = &pool->runtime->memory;
}

static size_t whole_pages(size_t size)
{
    return (size + REGION_PAGE - 1) & ~(REGION_PAGE - 1);
}

void *region_allocate(struct region *region, size_t size)
{
    if (size == 0 || size > region->size)
        return NULL;
    void *pages = take(region, whole_pages(size), cluster_class(REGION_PAGE));
    if (pages)
        add_use(region, whole_pages(size));
    return pages;
}

void region_release(struct region *region, void *pages, size_t size)
{
    give_back(region, pages, whole_pages(size));
    end_use(region, whole_pages(size));
}

bool region_has_room(const struct region *region, size_t size)
{
    const size_t share = region->size - region->size / 4;
    return size <= share - MIN(region->used, share);
}

bool region_can_spare(const struct region *region, size_t size)
{
    return region_has_room(region, size) &&
           (region_can_move(region) || region->used - region->pinned < UNSHRINKABLE_CLUSTERS_MAX);
}

size_t region_extent(struct region *region)
{
    discard_idle_clusters(region);
    for (size_t word = region->size / UNIT / WORD_BITS + 1; word-- > 0;) {
        if (region->taken[word])
            return (word * WORD_BITS + highest_bit(region->taken[word]) + 1) * UNIT;
    }
    return 0;
}

void region_set_shrinker(struct region *region, struct region_shrinker *shrinker)
{
    region->shrinker = shrinker;
}

void region_pin(struct region *region, size_t size)
{
    region->pinned += size;
}

void region_unpin(struct region *region, size_t size)
{
    region->pinned -= size;
}

bool region_can_move(const struct region *region)
{
    return region->shrinker && !region->pinned;
}

void region_copy_used(struct region *region, uint8_t *fresh)
{
    const size_t end = region->size / UNIT;
    discard_idle_clusters(region);
    for (size_t unit = scan(region, 0, end, true); unit < end;) {
        const size_t stop = scan(region, unit, end, false);
        memcpy(fresh + unit * UNIT, region->base + unit * UNIT, (stop - unit) * UNIT);
        unit = scan(region, stop, end, true);
    }
    region->touched = region->held;
}

static void release_cluster(struct store *store)
{
    struct cluster *cluster = CONTAINER_OF(store, struct cluster, store);
    struct region *region = cluster->region;
    const unsigned size_class = cluster_class(store->size);
    struct region_class *cache = &region->classes[size_class];
    const size_t size = store->size;
    memory_refund(region->memory, size);
    if (region->memory->caching && cache->idle_count < cluster_idle_limit(size_class)) {
        cluster->next_idle = cache->idle;
        cache->idle = cluster;
        cache->idle_count++;
    } else {
        discard_cluster(region, cluster);
    }
    end_use(region, size);
}

static struct cluster *carve_cluster(struct region *region, unsigned size_class)
{
    struct cluster *cluster = memory_allocate(region->memory, sizeof *cluster);
    if (!cluster)
        return NULL;
    cluster->region = region;
    cluster->store.base = take(region, cluster_size(size_class), size_class);
    if (cluster->store.base)
        return cluster;
    memory_release(region->memory, cluster, sizeof *cluster);
    return NULL;
}

struct store *region_cluster(struct region *region, unsigned size_class)
{
    struct region_class *cache = &region->classes[size_class];
    const size_t size = cluster_size(size_class);
    if (!memory_charge(region->memory, size))
        return NULL;
    struct cluster *cluster = cache->idle ? pop_idle(cache) : carve_cluster(region, size_class);
    if (!cluster) {
        memory_refund(region->memory, size);
        return NULL;
    }
    store_init(&cluster->store, STORE_CLUSTER, cluster->store.base, size, release_cluster);
    cluster->store.filled = 0;
    add_use(region, size);
    return &cluster->store;
}
