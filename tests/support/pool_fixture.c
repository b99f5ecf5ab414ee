#include "support/pool_fixture.h"

#include "support/check.h"

void pool_fixture_init(struct pool_fixture *pool_fixture)
{
    static const uint8_t entropy[RUNTIME_ENTROPY_SIZE] = {1, 2, 3, [20] = 4};
    const struct allocator allocator = {test_heap_allocate, test_heap_release, &pool_fixture->heap};
    pool_fixture->heap = (struct test_heap){0};
    runtime_init(&pool_fixture->runtime, &allocator, 256 * MIB, false, entropy, 1000 * SECOND);
    pool_init(&pool_fixture->pool, &pool_fixture->runtime);
}

void pool_fixture_finish(struct pool_fixture *pool_fixture)
{
    pool_destroy(&pool_fixture->pool);
    assert_int_equal(pool_fixture->heap.objects, 0);
    assert_int_equal(pool_fixture->heap.bytes, 0);
    assert_int_equal(pool_fixture->runtime.memory.used, 0);
}

void pool_fixture_advance(struct pool_fixture *pool_fixture, uint64_t duration)
{
    struct runtime *runtime = &pool_fixture->runtime;
    const uint64_t end = runtime->now + duration;
    do {
        runtime->now = MIN(end, MAX(runtime->timers.next, runtime->now + 1));
        timer_wheel_run(&runtime->timers, runtime->now);
    } while (runtime->now < end);
}
