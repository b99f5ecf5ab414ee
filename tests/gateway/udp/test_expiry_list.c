/* When datagram flows time out, and which is given up first. */
#include "gateway/udp/expiry_list.h"
#include "support/check.h"

#define COUNT 8

static struct ages ages;
static struct age members[COUNT];

/* Member `i` was used at second `i`. */
static void fill(const char *standings)
{
    const struct expiry_limits limits = {COUNT, 30 * SECOND, 180 * SECOND, 20 * SECOND};
    expiry_list_init(&ages, &limits);
    for (size_t i = 0; standings[i]; i++) {
        members[i] = (struct age){0};
        expiry_list_touch(&ages, &members[i], (enum eviction_class)(standings[i] - '0'),
                          i * SECOND);
    }
}

static void each_standing_has_its_lifetime(void **state)
{
    (void)state;
    uint64_t due;
    fill("210");
    static const size_t order[] = {2, 0, 1};
    static const uint64_t seconds[] = {32, 180, 181};
    for (size_t i = 0; i < ARRAY_LENGTH(order); i++) {
        assert_ptr_equal(expiry_list_first_due(&ages, &due), &members[order[i]]);
        assert_int_equal(due, seconds[i] * SECOND);
        expiry_list_remove(&ages, &members[order[i]]);
    }
    assert_null(expiry_list_first_due(&ages, &due));
    assert_int_equal(due, NEVER);
}

static void a_use_starts_the_lifetime_again_and_keeps_the_standing(void **state)
{
    (void)state;
    uint64_t due;
    fill("1");
    expiry_list_touch(&ages, &members[0], EVICTION_SHORT_LIVED, 100 * SECOND);
    expiry_list_first_due(&ages, &due);
    assert_int_equal(due, 280 * SECOND);
    assert_int_equal(ages.count, 1);
}

static void the_brief_go_first_but_keep_a_share(void **state)
{
    (void)state;
    fill("21111100");
    assert_true(expiry_list_is_full(&ages));
    assert_ptr_equal(expiry_list_victim(&ages, 10 * SECOND), &members[6]);
    fill("21111110");
    assert_ptr_equal(expiry_list_victim(&ages, 10 * SECOND), &members[1]);
}

static void what_lasts_goes_only_when_idle(void **state)
{
    (void)state;
    fill("22222222");
    assert_null(expiry_list_victim(&ages, 20 * SECOND - 1));
    assert_ptr_equal(expiry_list_victim(&ages, 20 * SECOND), &members[0]);
    fill("22222220");
    assert_ptr_equal(expiry_list_victim(&ages, 10 * SECOND), &members[7]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_standing_has_its_lifetime),
        cmocka_unit_test(a_use_starts_the_lifetime_again_and_keeps_the_standing),
        cmocka_unit_test(the_brief_go_first_but_keep_a_share),
        cmocka_unit_test(what_lasts_goes_only_when_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
