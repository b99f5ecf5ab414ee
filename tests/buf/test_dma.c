/* What a DMA map costs in descriptors and copies, under the limits of a ring link. */
#include <errno.h>

#include "buf/dma.h"
#include "fixture.h"

#define SLOTS 18

static const struct dma_limits ring = {SLOTS, REGION_PAGE, REGION_PAGE, 65535};

static void crossing_pages_costs_descriptors_and_no_copy(void **state)
{
    (void)state;
    struct dma_segment segments[SLOTS];
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_external(&fixture, &chain, STORE_CALLER, 4000 + 65535);
    chain_trim_front(fixture.pool, &chain, 4000);
    assert_int_equal(dma_load(fixture.pool, &ring, &chain, fixture.region, segments), 17);
    assert_ptr_equal(segments[0].data, chain.head->data);
    assert_int_equal(segments[0].length, 96);
    assert_int_equal(counters_total_copied(&fixture.pool_fixture.runtime.counters), 0);
    assert_false(chain.head->store->copied);
    chain_clear(fixture.pool, &chain);
    fixture_finish(&fixture);
}

static void neighbouring_buffers_share_a_descriptor(void **state)
{
    (void)state;
    struct dma_segment segments[SLOTS];
    struct fixture fixture;
    struct chain chain = {0};
    struct chain rest = {0};
    fixture_start(&fixture, MIB, false);
    append_written(&fixture, &chain, fixture.region, 3000);
    assert_true(split_chain(fixture.pool, &chain, 1000, &rest));
    chain_join(&chain, &rest);
    assert_int_equal(dma_map(&ring, chain_start(&chain), 3000, segments), 1);
    assert_int_equal(segments[0].length, 3000);
    chain_clear(fixture.pool, &chain);
    fixture_finish(&fixture);
}

static void too_many_pieces_are_defragmented_once(void **state)
{
    (void)state;
    struct dma_segment segments[SLOTS];
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    for (int i = 0; i <= SLOTS; i++)
        append_external(&fixture, &chain, STORE_CALLER, 300);
    struct store *original = chain.head->store;
    store_get(original);

    fixture.pool_fixture.heap.fail_from = 1;
    assert_int_equal(dma_load(fixture.pool, &ring, &chain, fixture.region, segments), -ENOMEM);
    assert_false(original->copied);
    fixture.pool_fixture.heap.fail_from = 0;
    for (int i = 0; i < 2; i++)
        assert_int_equal(dma_load(fixture.pool, &ring, &chain, fixture.region, segments), 2);
    assert_int_equal(fixture.copied[COPY_DEFRAGMENT], (SLOTS + 1) * 300);
    assert_true(original->copied);
    assert_true(region_holds(&fixture, segments[0].data));
    assert_chain_holds(&chain, fixture.noise, (SLOTS + 1) * 300);
    store_put(original);
    chain_clear(fixture.pool, &chain);
    fixture_finish(&fixture);
}

static void a_chain_past_the_total_is_refused_uncopied(void **state)
{
    (void)state;
    struct dma_segment segments[SLOTS];
    struct fixture fixture;
    struct chain chain = {0};
    fixture_start(&fixture, MIB, false);
    append_external(&fixture, &chain, STORE_CALLER, ring.total + 1);
    assert_int_equal(dma_load(fixture.pool, &ring, &chain, NULL, segments), -EMSGSIZE);
    assert_int_equal(fixture.copied[COPY_DEFRAGMENT], 0);
    chain_clear(fixture.pool, &chain);
    fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crossing_pages_costs_descriptors_and_no_copy),
        cmocka_unit_test(neighbouring_buffers_share_a_descriptor),
        cmocka_unit_test(too_many_pieces_are_defragmented_once),
        cmocka_unit_test(a_chain_past_the_total_is_refused_uncopied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
