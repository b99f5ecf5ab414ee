/* Deferred copies: their bytes, their count, and the references that they hold meanwhile. */
#include "buf/copy_out.h"

#include "base/prng.h"
#include "support/check.h"
#include "support/pool_fixture.h"

#define SIZE (2 * MIB)

static void stay(struct store *store)
{
    (void)store;
}

static void pieces_of_any_size_and_order_arrive_once(void **state)
{
    (void)state;
    static uint8_t from[SIZE];
    static uint8_t expected[SIZE];
    static uint8_t to[SIZE];
    struct pool_fixture pool_fixture;
    struct store borrowed;
    struct deferred_copies deferred = {0};
    struct prng prng = {1};
    pool_fixture_init(&pool_fixture);
    store_init(&borrowed, STORE_PEER, from, SIZE, stay);
    for (size_t i = 0; i < SIZE; i++)
        from[i] = (uint8_t)prng_next(&prng);

    size_t done = 0;
    for (size_t source = 0; done + 4 * DEFERRED_COPY_MIN < SIZE;) {
        const size_t length = 1 + prng_below(&prng, 3 * DEFERRED_COPY_MIN);
        if (prng_below(&prng, 3) == 0 || source + length + 1 > SIZE)
            source = prng_below(&prng, SIZE / 2);
        struct chain chain = {0};
        assert_true(chain_attach(&pool_fixture.pool, &chain, &borrowed, from + source, length + 1));
        deferred_copies_add(&pool_fixture.pool, &deferred, &chain, to + done, length);
        chain_clear(&pool_fixture.pool, &chain);
        assert_int_equal(borrowed.references, 1 + deferred.count);
        assert_true(length < DEFERRED_COPY_MIN || deferred.count > 0);
        memcpy(expected + done, from + source, length);
        done += length;
        source += length;
    }
    deferred_copies_finish(&pool_fixture.pool, &deferred);
    assert_int_equal(memcmp(to, expected, SIZE), 0);
    assert_int_equal(pool_fixture.runtime.counters.copied[COPY_PLACE], done);
    assert_int_equal(borrowed.references, 1);
    pool_fixture_finish(&pool_fixture);
}

static void a_copy_is_exact_at_any_distance_within_a_page(void **state)
{
    (void)state;
    static uint8_t pages[8][4096];
    uint8_t *from = (uint8_t *)pages;
    struct pool_fixture pool_fixture;
    pool_fixture_init(&pool_fixture);
    for (size_t i = 0; i < 3 * sizeof pages[0]; i++)
        from[i] = (uint8_t)(1 + i % 251);
    for (size_t distance = 0; distance <= COPY_SLOW_DISTANCE; distance++) {
        uint8_t *to = from + 4 * sizeof pages[0] + distance;
        const size_t length = 3 * COPY_PIECE - 8 + distance;
        memset(to, 0, length + 1);
        copy_payload(&pool_fixture.pool, COPY_PLACE, to, from, length);
        assert_memory_equal(to, from, length);
        assert_int_equal(to[length], 0);
    }
    pool_fixture_finish(&pool_fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_of_any_size_and_order_arrive_once),
        cmocka_unit_test(a_copy_is_exact_at_any_distance_within_a_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
