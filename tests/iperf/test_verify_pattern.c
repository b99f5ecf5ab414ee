/* The pattern of verified streams: any split gives the same bytes, and any damage shows. */
#include <string.h>

#include "iperf/verify_pattern.h"
#include "support/check.h"

#define SIZE 1024

static const uint64_t origins[] = {0, 3, UINT32_MAX - 500, UINT64_C(1) << 52};

static void any_split_and_alignment_give_the_same_bytes(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof origins / sizeof *origins; i++) {
        uint8_t single[SIZE];
        for (size_t at = 0; at < SIZE; at++)
            pattern_fill(single + at, 1, origins[i] + at);
        for (size_t cut = 0; cut <= SIZE; cut++) {
            uint8_t room[SIZE + 33] = {0};
            uint8_t *bytes = room + cut % 32;
            pattern_fill(bytes + cut, SIZE - cut, origins[i] + cut);
            pattern_fill(bytes, cut, origins[i]);
            assert_memory_equal(bytes, single, SIZE);
            assert_int_equal(bytes[SIZE], 0);
            assert_int_equal(pattern_check(bytes + cut, SIZE - cut, origins[i] + cut), SIZE - cut);
        }
    }
}

static void a_flipped_bit_is_found_where_it_is(void **state)
{
    (void)state;
    uint8_t bytes[SIZE];
    pattern_fill(bytes, SIZE, 5);
    for (size_t at = 0; at < SIZE; at++) {
        bytes[at] ^= (uint8_t)(1U << at % 8);
        assert_int_equal(pattern_check(bytes, SIZE, 5), at);
        bytes[at] ^= (uint8_t)(1U << at % 8);
    }
}

static void a_block_from_elsewhere_or_of_zeros_shows_at_once(void **state)
{
    (void)state;
    uint8_t bytes[SIZE] = {0};
    assert_true(pattern_check(bytes, SIZE, 0) < 8);
    pattern_fill(bytes, SIZE, 0);
    for (unsigned shift = 0; shift < 64; shift++)
        assert_true(pattern_check(bytes, SIZE, UINT64_C(1) << shift) < 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_and_alignment_give_the_same_bytes),
        cmocka_unit_test(a_flipped_bit_is_found_where_it_is),
        cmocka_unit_test(a_block_from_elsewhere_or_of_zeros_shows_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
