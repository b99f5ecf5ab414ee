/* Tests the keyed hash, the random generators, and the counters' names. */
#include "base/prng.h"
#include "support/check.h"
#include "support/pool_fixture.h"

/*
 * The vectors are CPython 3.11's hash(bytes(range(n))), which is SipHash-1-3. Its key is zero under
 * PYTHONHASHSEED=0, and the one below under PYTHONHASHSEED=1.
 */
static void the_hash_is_siphash_1_3(void **state)
{
    (void)state;
    static const uint64_t unkeyed[] = {UINT64_C(0xead411e67ebe2eea), UINT64_C(0x8972188433a5c5b7),
                                       UINT64_C(0x31185a47af932f3a), UINT64_C(0x31ef8061c910629b),
                                       UINT64_C(0x95bc321ab41d8206)};
    static const struct hash_key key = {
        {UINT64_C(0xaed66ce184be2329), UINT64_C(0xebe9bbf1f1499052)}};
    uint64_t words[ARRAY_LENGTH(unkeyed)];
    for (size_t i = 0; i < ARRAY_LENGTH(unkeyed); i++) {
        words[i] = UINT64_C(0x0706050403020100) + i * UINT64_C(0x0808080808080808);
        assert_int_equal(hash_words(&(struct hash_key){{0}}, words, i + 1), unkeyed[i]);
    }
    assert_int_equal(hash_words(&key, words, 3), UINT64_C(0x19b4e5f288f874ce));
}

static void every_byte_of_entropy_changes_every_secret(void **state)
{
    (void)state;
    const struct allocator allocator = {test_heap_allocate, test_heap_release, NULL};
    struct runtime plain;
    struct runtime changed;
    for (size_t i = 0; i < RUNTIME_ENTROPY_SIZE; i++) {
        uint8_t entropy[RUNTIME_ENTROPY_SIZE] = {0};
        runtime_init(&plain, &allocator, MIB, false, entropy, 0);
        entropy[i] = 1;
        runtime_init(&changed, &allocator, MIB, false, entropy, 0);
        assert_int_not_equal(plain.secret.words[0], changed.secret.words[0]);
        assert_int_not_equal(plain.secret.words[1], changed.secret.words[1]);
        assert_memory_not_equal(&changed.secret, &changed.random_key, sizeof changed.secret);
        const uint64_t first = runtime_random(&changed);
        assert_int_not_equal(first, runtime_random(&plain));
        assert_int_not_equal(first, runtime_random(&changed));
    }
}

static void the_generator_spreads_evenly_below_its_bound(void **state)
{
    (void)state;
    struct prng prng = {0};
    unsigned hits[10] = {0};
    for (int i = 0; i < 100000; i++)
        hits[prng_below(&prng, ARRAY_LENGTH(hits))]++;
    for (size_t i = 0; i < ARRAY_LENGTH(hits); i++)
        assert_in_range(hits[i], 9600, 10400);
}

static void each_counter_is_read_under_its_own_name(void **state)
{
    (void)state;
    struct counters counters = {0};
    const char *names[4] = {NULL};
    size_t index = 0;
    uint64_t value;
    counters.events[EVENT_FRAMES_SENT] = 1;
    counters.copied[COPY_KEEP] = 2;
    counters.dropped[DROP_NO_MEMORY] = 3;
    for (const char *name; (name = counters_read(&counters, index, &value)); index++)
        names[value] = name;
    assert_int_equal(index, sizeof counters / sizeof value);
    assert_string_equal(names[1], "frames_sent");
    assert_string_equal(names[2], "copy.keep");
    assert_string_equal(names[3], "drop.no_memory");
    assert_int_equal(counters_total_copied(&counters), 2);
    assert_int_equal(counters_total_dropped(&counters), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hash_is_siphash_1_3),
        cmocka_unit_test(every_byte_of_entropy_changes_every_secret),
        cmocka_unit_test(the_generator_spreads_evenly_below_its_bound),
        cmocka_unit_test(each_counter_is_read_under_its_own_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
