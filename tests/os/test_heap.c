/* The heap: objects stay intact, and pages that hold none go back to the system. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/prng.h"
#include "os/heap.h"
#include "support/check.h"

#define CLUSTER (64 * KIB + 128)

struct object {
    uint8_t *bytes;
    size_t size;
};

static bool trim(struct heap *heap)
{
    return heap->cache.trim(&heap->cache);
}

static bool is_resident(uint8_t *byte)
{
    unsigned char state = 0;
    return mincore(byte - (uintptr_t)byte % (size_t)getpagesize(), 1, &state) == 0 && (state & 1);
}

static struct object take(struct heap *heap, size_t size, size_t mark)
{
    uint8_t *bytes = heap_get(heap, size);
    assert_non_null(bytes);
    assert_int_equal((uintptr_t)bytes % _Alignof(max_align_t), 0);
    return (struct object){memset(bytes, (int)(mark % 255 + 1), size), size};
}

static void give_back(struct heap *heap, struct object object, size_t mark)
{
    assert_int_equal(object.bytes[0], mark % 255 + 1);
    assert_int_equal(memcmp(object.bytes, object.bytes + 1, object.size - 1), 0);
    heap_put(heap, object.bytes, object.size);
}

static void objects_of_any_size_survive_their_neighbours_and_trims(void **state)
{
    (void)state;
    static struct object objects[2000];
    struct prng random = {1};
    struct heap heap;
    heap_init(&heap);
    give_back(&heap, take(&heap, HEAP_OBJECT_MAX, 0), 0);
    for (size_t round = 0; round < 40000; round++) {
        const size_t i = (size_t)(prng_next(&random) % ARRAY_LENGTH(objects));
        const size_t most = (size_t)1 << prng_next(&random) % 18;
        if (objects[i].bytes)
            give_back(&heap, objects[i], i);
        objects[i] = take(&heap, 1 + (size_t)(prng_next(&random) % most), i);
        if (round % 1000 < 2)
            trim(&heap);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(objects); i++)
        give_back(&heap, objects[i], i);
    heap_destroy(&heap);
}

static void pages_go_back_from_between_survivors(void **state)
{
    (void)state;
    static const size_t sizes[] = {48, 600, 2200, CLUSTER};
    static struct object objects[100000];
    for (size_t kind = 0; kind < ARRAY_LENGTH(sizes); kind++) {
        const size_t count = 4 * MIB / sizes[kind];
        const size_t gap = count / 16;
        struct heap heap;
        heap_init(&heap);
        for (size_t i = 0; i < count; i++)
            objects[i] = take(&heap, sizes[kind], i);
        for (size_t i = 0; i < count; i++) {
            if (i % gap)
                give_back(&heap, objects[i], i);
        }
        assert_true(trim(&heap));
        assert_false(trim(&heap));
        size_t resident = 0;
        for (size_t i = 0; i < count; i++)
            resident += i % gap && is_resident(objects[i].bytes + sizes[kind] / 2);
        /* A survivor keeps a page or two, and its block's header one. */
        assert_in_range(resident * sizes[kind], 0, (size_t)17 * 3 * (size_t)getpagesize());
        for (size_t i = 0; i < count; i += gap)
            give_back(&heap, objects[i], i);
        heap_destroy(&heap);
    }
}

static void a_block_in_steady_use_keeps_its_pages(void **state)
{
    (void)state;
    struct heap heap;
    struct object object;
    heap_init(&heap);
    for (int round = 0; round < 5; round++) {
        object = take(&heap, CLUSTER, 0);
        give_back(&heap, object, 0);
        assert_true(trim(&heap));
        assert_true(is_resident(object.bytes + CLUSTER - 1));
    }
    assert_false(trim(&heap));
    assert_false(is_resident(object.bytes));
    heap_destroy(&heap);
}

static void an_empty_block_serves_another_size(void **state)
{
    (void)state;
    struct heap heap;
    heap_init(&heap);
    const struct object large = take(&heap, CLUSTER, 0);
    give_back(&heap, large, 0);
    const struct object small = take(&heap, 1, 1);
    assert_ptr_equal(small.bytes, large.bytes);
    give_back(&heap, small, 1);
    heap_destroy(&heap);
}

static void equal_objects_start_at_different_lines_of_their_pages(void **state)
{
    (void)state;
    static const size_t sizes[] = {KIB, 4 * KIB, 40000, CLUSTER};
    struct object objects[200];
    for (size_t kind = 0; kind < ARRAY_LENGTH(sizes); kind++) {
        size_t starts[4 * KIB / CACHE_LINE] = {0};
        struct heap heap;
        heap_init(&heap);
        for (size_t i = 0; i < ARRAY_LENGTH(objects); i++) {
            objects[i] = take(&heap, sizes[kind], i);
            starts[(uintptr_t)objects[i].bytes % (4 * KIB) / CACHE_LINE]++;
        }
        for (size_t line = 0; line < ARRAY_LENGTH(starts); line++)
            assert_in_range(starts[line], 0, 8);
        for (size_t i = 0; i < ARRAY_LENGTH(objects); i++)
            give_back(&heap, objects[i], i);
        heap_destroy(&heap);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(objects_of_any_size_survive_their_neighbours_and_trims),
        cmocka_unit_test(pages_go_back_from_between_survivors),
        cmocka_unit_test(a_block_in_steady_use_keeps_its_pages),
        cmocka_unit_test(an_empty_block_serves_another_size),
        cmocka_unit_test(equal_objects_start_at_different_lines_of_their_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
