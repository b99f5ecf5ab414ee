/* How spinning is given up, and taken up again. */
#include "event/busy_poll.h"
#include "support/check.h"

/* Returns how many of the waits spun. */
static unsigned wait_often(struct spin *spin, unsigned waits, bool spinning_pays)
{
    unsigned spins = 0;
    for (unsigned i = 0; i < waits; i++) {
        if (!spin_is_advised(spin))
            continue;
        spins++;
        if (spinning_pays)
            spin_hit(spin);
        else
            spin_missed(spin);
    }
    return spins;
}

static void a_stray_miss_changes_nothing(void **state)
{
    struct spin spin = {0};
    (void)state;
    for (int round = 0; round < 20; round++) {
        assert_int_equal(wait_often(&spin, 1, false), 1);
        assert_int_equal(wait_often(&spin, 10, true), 10);
    }
}

static void spinning_in_vain_dwindles_but_never_ends(void **state)
{
    struct spin spin = {0};
    (void)state;
    assert_int_equal(wait_often(&spin, 1023, false), 10);
    assert_int_equal(wait_often(&spin, 100 * 512, false), 100);
}

static void one_hit_brings_spinning_back(void **state)
{
    struct spin spin = {0};
    (void)state;
    wait_often(&spin, 100000, false);
    assert_true(wait_often(&spin, 512, true) > 0);
    assert_int_equal(wait_often(&spin, 1000, true), 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stray_miss_changes_nothing),
        cmocka_unit_test(spinning_in_vain_dwindles_but_never_ends),
        cmocka_unit_test(one_hit_brings_spinning_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
