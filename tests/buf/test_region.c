/* A region's allocator, its accounting and its lifetime. */
#include <sys/mman.h>

#include "fixture.h"

#define UNITS (MIB / CLUSTER_MIN)
#define GRABS 48

struct grab {
    uint8_t *bytes; /* NULL if it holds nothing */
    size_t size;
    struct store *cluster; /* NULL for pages */
};

static void mark(const struct fixture *fixture, bool *taken, const struct grab *grab, bool now)
{
    const size_t first = (size_t)(grab->bytes - fixture->region_base) / CLUSTER_MIN;
    for (size_t unit = first; unit < first + grab->size / CLUSTER_MIN; unit++) {
        assert_true(unit < UNITS);
        assert_int_not_equal(taken[unit], now);
        taken[unit] = now;
    }
}

static uint8_t *lowest_fit(const struct fixture *fixture, const bool *taken, size_t size,
                           size_t alignment)
{
    for (size_t offset = 0; offset + size <= MIB; offset += alignment) {
        if (!memchr(taken + offset / CLUSTER_MIN, true, size / CLUSTER_MIN))
            return fixture->region_base + offset;
    }
    return NULL;
}

static void take_some(struct fixture *fixture, bool *taken, struct grab *grab)
{
    static const size_t cluster_sizes[] = {2 * KIB, 4 * KIB, 16 * KIB, 64 * KIB};
    const bool wants_cluster = prng_below(&fixture->prng, 2);
    *grab = (struct grab){0};
    if (wants_cluster) {
        grab->size = cluster_sizes[prng_below(&fixture->prng, ARRAY_LENGTH(cluster_sizes))];
        grab->cluster = pool_cluster(fixture->pool, fixture->region, grab->size - 1);
        grab->bytes = grab->cluster ? grab->cluster->base : NULL;
    } else {
        grab->size = (1 + prng_below(&fixture->prng, 40)) * REGION_PAGE;
        grab->bytes = region_allocate(fixture->region, grab->size - 1);
    }
    const uint8_t *lowest =
        lowest_fit(fixture, taken, grab->size, wants_cluster ? grab->size : REGION_PAGE);
    assert_int_equal(grab->bytes != NULL, lowest != NULL);
    if (!fixture->pool_fixture.runtime.memory.caching)
        assert_ptr_equal(grab->bytes, lowest);
    if (grab->bytes)
        mark(fixture, taken, grab, true);
}

static void return_one(struct fixture *fixture, bool *taken, struct grab *grab)
{
    mark(fixture, taken, grab, false);
    if (grab->cluster)
        store_put(grab->cluster);
    else
        region_release(fixture->region, grab->bytes, grab->size - 1);
    grab->bytes = NULL;
}

static void allocations_go_low_never_overlap_and_touch_nothing(void **state)
{
    (void)state;
    for (int caching = 0; caching < 2; caching++) {
        struct grab grabs[GRABS] = {0};
        bool taken[UNITS] = {0};
        struct fixture fixture;
        fixture_start(&fixture, MIB, caching);
        assert_int_equal(mprotect(fixture.region_base, MIB, PROT_NONE), 0);
        for (int step = 0; step < 20000; step++) {
            struct grab *grab = &grabs[prng_below(&fixture.prng, GRABS)];
            (grab->bytes ? return_one : take_some)(&fixture, taken, grab);
        }
        for (size_t i = 0; i < GRABS; i++) {
            if (grabs[i].bytes)
                return_one(&fixture, taken, &grabs[i]);
        }
        assert_null(region_allocate(fixture.region, MIB + 1));
        assert_null(region_allocate(fixture.region, SIZE_MAX));
        assert_ptr_equal(region_allocate(fixture.region, MIB), fixture.region_base);
        region_release(fixture.region, fixture.region_base, MIB);
        fixture_finish(&fixture);
    }
}

static void the_latest_cluster_is_reused_first(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, MIB, true);
    struct store *low = pool_cluster(fixture.pool, fixture.region, CLUSTER_MAX);
    struct store *high = pool_cluster(fixture.pool, fixture.region, CLUSTER_MAX);
    store_put(low);
    store_put(high);
    struct store *again = pool_cluster(fixture.pool, fixture.region, CLUSTER_MAX);
    assert_ptr_equal(again->base, fixture.region_base + CLUSTER_MAX);
    store_put(again);
    fixture_finish(&fixture);
}

static void clusters_count_against_the_limit_while_in_use_and_pages_never(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, MIB, true);
    struct memory *memory = &fixture.pool_fixture.runtime.memory;
    memory->limit = 100 * KIB;
    void *pages = region_allocate(fixture.region, 512 * KIB);
    struct store *cluster = pool_cluster(fixture.pool, fixture.region, CLUSTER_MAX);
    assert_non_null(pages);
    assert_non_null(cluster);
    assert_null(pool_cluster(fixture.pool, fixture.region, CLUSTER_MAX));
    store_put(cluster);
    assert_true(memory_in_use(memory) < KIB);
    region_release(fixture.region, pages, 512 * KIB);
    fixture_finish(&fixture);
}

static void a_region_outlives_its_link(void **state)
{
    (void)state;
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, true);
    struct region *region = fixture.region;
    void *pages = region_allocate(region, 1);
    append_written(&fixture, &chain, region, 100);
    region_put(region);
    fixture.region = NULL;
    region_release(region, pages, 1);
    assert_true(region_is_mapped(&fixture));
    assert_chain_holds(&chain, fixture.noise, 100);
    chain_clear(fixture.pool, &chain);
    fixture_finish(&fixture);
}

static void the_extent_ends_with_the_last_thing_in_use(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, MIB, true);
    void *pages = region_allocate(fixture.region, 200 * KIB);
    struct store *cluster = pool_cluster(fixture.pool, fixture.region, CLUSTER_MIN);
    assert_int_equal(region_extent(fixture.region), 202 * KIB);
    store_put(cluster);
    assert_int_equal(region_extent(fixture.region), 200 * KIB);
    region_release(fixture.region, pages, 200 * KIB);
    assert_int_equal(region_extent(fixture.region), 0);
    fixture_finish(&fixture);
}

struct counting_renewer {
    struct region_shrinker shrinker;
    unsigned calls;
};

static void count_call(struct region_shrinker *shrinker)
{
    CONTAINER_OF(shrinker, struct counting_renewer, shrinker)->calls++;
}

static void use_briefly(struct region *region, size_t size)
{
    region_release(region, region_allocate(region, size), size);
}

static void a_region_shrinks_some_time_after_a_burst(void **state)
{
    (void)state;
    struct counting_renewer owner = {.shrinker.shrink = count_call};
    struct fixture fixture;
    fixture_start(&fixture, 16 * MIB, true);
    region_set_shrinker(fixture.region, &owner.shrinker);
    for (size_t interval = 0; interval < 6; interval++) {
        use_briefly(fixture.region, (8 - interval % 3) * MIB);
        pool_fixture_advance(&fixture.pool_fixture, TRIM_INTERVAL);
        runtime_schedule_trim(&fixture.pool_fixture.runtime);
    }
    assert_int_equal(owner.calls, 0);
    pool_fixture_advance(&fixture.pool_fixture, 3 * TRIM_INTERVAL);
    assert_int_equal(owner.calls, 1);
    assert_int_equal(fixture.pool_fixture.runtime.timers.next, NEVER);
    fixture_finish(&fixture);
}

static void little_may_wait_in_a_region_that_cannot_shrink(void **state)
{
    (void)state;
    struct counting_renewer owner = {.shrinker.shrink = count_call};
    struct fixture fixture;
    fixture_start(&fixture, 64 * MIB, true);
    void *pages = region_allocate(fixture.region, 16 * MIB);
    assert_false(region_can_spare(fixture.region, 1));
    region_set_shrinker(fixture.region, &owner.shrinker);
    assert_true(region_can_spare(fixture.region, 32 * MIB));
    assert_false(region_can_spare(fixture.region, 33 * MIB));
    region_release(fixture.region, pages, 16 * MIB);
    fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_go_low_never_overlap_and_touch_nothing),
        cmocka_unit_test(the_latest_cluster_is_reused_first),
        cmocka_unit_test(clusters_count_against_the_limit_while_in_use_and_pages_never),
        cmocka_unit_test(a_region_outlives_its_link),
        cmocka_unit_test(the_extent_ends_with_the_last_thing_in_use),
        cmocka_unit_test(a_region_shrinks_some_time_after_a_burst),
        cmocka_unit_test(little_may_wait_in_a_region_that_cannot_shrink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
