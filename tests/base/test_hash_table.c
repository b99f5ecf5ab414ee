/* Tests the hash table against an array of flags. */
#include <errno.h>

#include "base/hash_table.h"
#include "base/prng.h"
#include "support/check.h"
#include "support/pool_fixture.h"

#define ITEMS 600

struct item {
    struct table_node node;
    bool present;
};

/* Three items share each hash. */
static uint32_t hash_of(size_t index)
{
    return (uint32_t)(index / 3) * 2654435761U;
}

static bool contains(const struct table *table, const struct item *item, uint32_t hash)
{
    const struct table_node *node = table_find(table, hash);
    for (; node && node != &item->node; node = table_find_next(node))
        assert_int_equal(node->hash, hash);
    return node != NULL;
}

static void exercise(uint64_t failing_allocation, size_t expected_buckets)
{
    struct item items[ITEMS] = {0};
    struct prng prng = {1};
    struct pool_fixture pool_fixture;
    struct table table;
    pool_fixture_init(&pool_fixture);
    pool_fixture.heap.fail_from = failing_allocation;
    assert_int_equal(table_init(&table, &pool_fixture.runtime.memory), 0);
    for (int step = 0; step < 20000; step++) {
        const size_t index = prng_below(&prng, ITEMS);
        struct item *item = &items[index];
        assert_int_equal(contains(&table, item, hash_of(index)), item->present);
        if (item->present)
            table_remove(&table, &item->node);
        else
            table_insert(&table, &item->node, hash_of(index));
        item->present = !item->present;
    }
    assert_int_equal(table.mask + 1, expected_buckets);
    for (struct table_node *node = table_walk(&table, NULL), *next; node; node = next) {
        next = table_walk(&table, node);
        table_remove(&table, node);
        CONTAINER_OF(node, struct item, node)->present = false;
    }
    assert_int_equal(table.count, 0);
    for (size_t i = 0; i < ITEMS; i++)
        assert_false(items[i].present);
    table_destroy(&table);
    pool_fixture_finish(&pool_fixture);
}

static void it_grows_with_its_nodes(void **state)
{
    (void)state;
    exercise(0, 512);
}

static void it_works_on_without_memory_to_grow(void **state)
{
    (void)state;
    exercise(3, 32);
}

static void a_table_that_could_not_start_can_be_destroyed(void **state)
{
    (void)state;
    struct pool_fixture pool_fixture;
    struct table table = {0};
    pool_fixture_init(&pool_fixture);
    table_destroy(&table);
    pool_fixture.heap.fail_from = 1;
    assert_int_equal(table_init(&table, &pool_fixture.runtime.memory), -ENOMEM);
    table_destroy(&table);
    pool_fixture_finish(&pool_fixture);
}

static void a_walk_meets_each_node_once_while_the_table_grows(void **state)
{
    (void)state;
    enum {
        STAYING = 14,
        ADDED_AT_ONCE = 3
    };
    struct item items[ITEMS] = {0};
    struct pool_fixture pool_fixture;
    struct table table;
    pool_fixture_init(&pool_fixture);
    assert_int_equal(table_init(&table, &pool_fixture.runtime.memory), 0);
    size_t added = 0;
    uint32_t bucket = 0;
    do {
        for (const size_t goal = added ? added + ADDED_AT_ONCE : STAYING;
             added < goal && added < ITEMS; added++)
            table_insert(&table, &items[added].node, hash_of(added));
        for (struct table_node *node = table.buckets[bucket]; node; node = node->next) {
            struct item *item = CONTAINER_OF(node, struct item, node);
            assert_false(item->present);
            item->present = true;
        }
    } while ((bucket = table_next_bucket(&table, bucket)));
    assert_int_equal(table.mask + 1, 1024);
    for (size_t i = 0; i < STAYING; i++)
        assert_true(items[i].present);
    table_destroy(&table);
    pool_fixture_finish(&pool_fixture);
}

static void a_walk_meets_each_node_once_when_the_table_shrinks(void **state)
{
    (void)state;
    enum {
        STAYING = 10
    };
    struct pool_fixture pool_fixture;
    pool_fixture_init(&pool_fixture);
    for (unsigned shrink_at = 0; shrink_at < 1024; shrink_at += 7) {
        struct item items[ITEMS] = {0};
        struct table table;
        assert_int_equal(table_init(&table, &pool_fixture.runtime.memory), 0);
        for (size_t i = 0; i < ITEMS; i++)
            table_insert(&table, &items[i].node, hash_of(i));
        for (size_t i = STAYING; i < ITEMS; i++)
            table_remove(&table, &items[i].node);
        uint32_t bucket = 0;
        unsigned steps = 0;
        size_t met = 0;
        do {
            if (steps++ == shrink_at)
                memory_trim(&pool_fixture.runtime.memory);
            for (struct table_node *node = table.buckets[bucket & table.mask]; node;
                 node = node->next) {
                if (table_has_passed(bucket, node))
                    continue;
                struct item *item = CONTAINER_OF(node, struct item, node);
                assert_false(item->present);
                item->present = true;
                met++;
            }
        } while ((bucket = table_next_bucket(&table, bucket)));
        assert_int_equal(met, STAYING);
        assert_int_equal(table.mask + 1, 64);
        table_destroy(&table);
    }
    pool_fixture_finish(&pool_fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_grows_with_its_nodes),
        cmocka_unit_test(a_walk_meets_each_node_once_while_the_table_grows),
        cmocka_unit_test(a_walk_meets_each_node_once_when_the_table_shrinks),
        cmocka_unit_test(it_works_on_without_memory_to_grow),
        cmocka_unit_test(a_table_that_could_not_start_can_be_destroyed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
