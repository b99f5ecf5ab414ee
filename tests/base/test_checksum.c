/* Tests the checksum functions of the machine that runs the tests. */
#include "checksum_sweep.h"
#include "support/check.h"

static void the_example_of_rfc_1071_sums_to_ddf2(void **state)
{
    (void)state;
    const uint8_t bytes[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
    const uint16_t sum = checksum_scalar(bytes, sizeof bytes);
    assert_memory_equal(&sum, "\xdd\xf2", sizeof sum);
}

static void scalar_agrees_with_the_plain_sum(void **state)
{
    (void)state;
    assert_int_equal(checksum_sweep(checksum_scalar), 0);
}

static void the_selected_one_agrees_with_the_plain_sum(void **state)
{
    (void)state;
#ifdef __x86_64__
    assert_int_equal(checksum_select() != checksum_scalar, __builtin_cpu_supports("avx2") != 0);
#elif defined(__aarch64__)
    assert_true(checksum_select() != checksum_scalar);
#endif
    assert_int_equal(checksum_sweep(checksum_select()), 0);
}

static void folding_keeps_every_carry(void **state)
{
    (void)state;
    assert_int_equal(checksum_fold(0), 0);
    assert_int_equal(checksum_fold(UINT64_MAX), 0xffff);
    assert_int_equal(checksum_fold(UINT64_C(0xffffffff00000001)), 1);
    assert_int_equal(checksum_fold(0x1ffff), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_of_rfc_1071_sums_to_ddf2),
        cmocka_unit_test(scalar_agrees_with_the_plain_sum),
        cmocka_unit_test(the_selected_one_agrees_with_the_plain_sum),
        cmocka_unit_test(folding_keeps_every_carry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
