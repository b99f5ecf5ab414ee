/* Numbers, port ranges and prefixes as text. */
#include "base/util.h"
#include "config/address_text.h"
#include "config/number.h"
#include "support/check.h"

#define REFUSED (UINT64_MAX - 1)

static void quantities_are_exact(void **state)
{
    static const struct {
        const char *text;
        enum number_kind kind;
        uint64_t value;
    } cases[] = {
        {"18446744073709551615", NUMBER_WHOLE, UINT64_MAX},
        {"18446744073709551616", NUMBER_WHOLE, REFUSED},
        {"7.0", NUMBER_WHOLE, 7},
        {"7.5", NUMBER_WHOLE, REFUSED},
        {".", NUMBER_WHOLE, REFUSED},
        {"0.30000000000000004", NUMBER_SECONDS, 300 * MILLISECOND},
        {"0.0000000001", NUMBER_SECONDS, REFUSED},
        {"1.5 ms", NUMBER_DURATION, 1500 * MICROSECOND},
        {"0", NUMBER_DURATION, 0},
        {"1", NUMBER_DURATION, REFUSED},
        {"1.999999999999999T", NUMBER_BYTES, (UINT64_C(2) << 40) - 1},
        {"16777216T", NUMBER_BYTES, REFUSED},
        {"2.5Mbit/s", NUMBER_RATE, 2500000},
        {"1Mbps", NUMBER_RATE, REFUSED},
        {"0.0001%", NUMBER_PERCENT, 1},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        uint64_t value = REFUSED;
        assert_int_equal(quantity_parse(cases[i].text, cases[i].kind, 0, UINT64_MAX, &value),
                         cases[i].value != REFUSED);
        assert_int_equal(value, cases[i].value);
    }
}

static void a_port_range_is_plain_digits_in_order(void **state)
{
    static const char *const wrong[] = {"",     "0",   "65536", "+80",   "80.0",
                                        "0x50", "80-", "-80",   "81-80", "1-2-3"};
    uint16_t first;
    uint16_t last;
    (void)state;
    assert_true(port_range_parse(" 1 - 65535 ", &first, &last));
    assert_true(first == 1 && last == 65535);
    assert_true(port_range_parse("080", &first, &last));
    assert_true(first == 80 && last == 80);
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_false(port_range_parse(wrong[i], &first, &last));
}

static void a_prefix_says_which_part_is_wrong(void **state)
{
    struct sheaf_address address;
    unsigned length;
    (void)state;
    assert_int_equal(prefix_parse(" 192.0.2.7 / 24", &address, &length), PREFIX_VALID);
    assert_true(address.bytes[15] == 7 && length == 24);
    assert_int_equal(prefix_parse("::1", &address, &length), PREFIX_NO_LENGTH);
    assert_int_equal(length, 128);
    assert_int_equal(prefix_parse("192.0.2.0/33", &address, &length), PREFIX_BAD_LENGTH);
    assert_int_equal(prefix_parse("::/", &address, &length), PREFIX_BAD_LENGTH);
    assert_int_equal(prefix_parse("/8", &address, &length), PREFIX_BAD_ADDRESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities_are_exact),
        cmocka_unit_test(a_port_range_is_plain_digits_in_order),
        cmocka_unit_test(a_prefix_says_which_part_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
