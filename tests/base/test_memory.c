/* Tests the memory limit and slabs. */
#include "base/memory.h"
#include "base/util.h"
#include "support/check.h"
#include "support/counting_heap.h"

#define LIMIT 1000
#define OBJECT 100
#define IDLE_LIMIT 4

struct fixture {
    struct test_heap heap;
    struct memory memory;
    struct slab slab;
};

static void start(struct fixture *fixture, bool caching)
{
    *fixture = (struct fixture){0};
    memory_init(&fixture->memory,
                &(struct allocator){test_heap_allocate, test_heap_release, &fixture->heap}, LIMIT,
                caching);
    slab_init(&fixture->slab, &fixture->memory, OBJECT, IDLE_LIMIT);
}

static void finish(struct fixture *fixture)
{
    slab_destroy(&fixture->slab);
    assert_int_equal(fixture->heap.bytes, 0);
    assert_int_equal(fixture->memory.used, 0);
    assert_int_equal(fixture->memory.cached, 0);
}

static void take_and_return(struct fixture *fixture, size_t count)
{
    void *objects[LIMIT / OBJECT];
    for (size_t i = 0; i < count; i++) {
        objects[i] = slab_get(&fixture->slab);
        assert_non_null(objects[i]);
    }
    for (size_t i = 0; i < count; i++)
        slab_put(&fixture->slab, objects[i]);
}

static void the_limit_is_exact_and_counts_charges(void **state)
{
    (void)state;
    static const uint8_t zeros[750];
    struct fixture fixture;
    start(&fixture, true);
    void *object = memory_allocate(&fixture.memory, sizeof zeros);
    assert_memory_equal(object, zeros, sizeof zeros);
    assert_false(memory_is_tight(&fixture.memory));
    assert_false(memory_charge(&fixture.memory, 251));
    assert_false(memory_charge(&fixture.memory, SIZE_MAX));
    assert_true(memory_charge(&fixture.memory, 250));
    assert_true(memory_is_tight(&fixture.memory));
    assert_null(memory_allocate(&fixture.memory, 1));
    memory_refund(&fixture.memory, 250);
    memory_release(&fixture.memory, object, sizeof zeros);
    finish(&fixture);
}

static void a_slab_reuses_up_to_its_idle_limit(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, true);
    take_and_return(&fixture, 8);
    take_and_return(&fixture, IDLE_LIMIT);
    assert_int_equal(fixture.heap.allocations, 8);
    assert_int_equal(fixture.heap.objects, IDLE_LIMIT);
    assert_int_equal(memory_in_use(&fixture.memory), 0);
    finish(&fixture);
}

static void without_caching_a_slab_keeps_nothing(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, false);
    take_and_return(&fixture, 2);
    assert_int_equal(fixture.heap.objects, 0);
    finish(&fixture);
}

static void idle_objects_give_way_before_a_refusal(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, true);
    take_and_return(&fixture, IDLE_LIMIT);
    assert_true(memory_charge(&fixture.memory, LIMIT - OBJECT));
    assert_int_equal(fixture.heap.objects, 1);
    memory_refund(&fixture.memory, LIMIT - OBJECT);
    fixture.heap.fail_from = 1;
    assert_null(memory_allocate(&fixture.memory, 1));
    assert_int_equal(fixture.heap.objects, 0);
    finish(&fixture);
}

static void a_trim_frees_what_a_whole_interval_did_not_need(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, true);
    take_and_return(&fixture, IDLE_LIMIT);
    memory_trim(&fixture.memory);
    assert_int_equal(fixture.heap.objects, IDLE_LIMIT);
    for (int interval = 0; interval < 3; interval++) {
        take_and_return(&fixture, 1);
        memory_trim(&fixture.memory);
        assert_int_equal(fixture.heap.objects, 1);
    }
    assert_int_equal(fixture.heap.allocations, IDLE_LIMIT);
    memory_trim(&fixture.memory);
    assert_int_equal(fixture.memory.used, 0);
    assert_false(memory_wants_trim(&fixture.memory));
    finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_limit_is_exact_and_counts_charges),
        cmocka_unit_test(a_slab_reuses_up_to_its_idle_limit),
        cmocka_unit_test(without_caching_a_slab_keeps_nothing),
        cmocka_unit_test(idle_objects_give_way_before_a_refusal),
        cmocka_unit_test(a_trim_frees_what_a_whole_interval_did_not_need),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
