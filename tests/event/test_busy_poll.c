/* How spinning is given up, and taken up again. */
#include "event/loop.h"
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
            spin_hit(spin, SPIN_MISS_DEBT);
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

static void misses_make_spinning_rare_but_never_stop_it(void **state)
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

static void cheap_hits_do_not_pay_for_a_miss_after_every_few(void **state)
{
    struct spin spin = {0};
    unsigned misses = 0;
    (void)state;
    for (unsigned i = 0; i < 100000; i++) {
        if (!spin_is_advised(&spin))
            continue;
        if (i % 3) {
            spin_hit(&spin, 1);
        } else {
            spin_missed(&spin);
            misses++;
        }
    }
    assert_in_range(misses, 1, 100000 / 256);
}

struct check {
    int result;
    unsigned calls;
};

static int answer_check(void *context, bool ask_kernel)
{
    struct check *check = context;
    assert_true(ask_kernel); /* as always while an answer is expected */
    check->calls++;
    return check->result;
}

/* Returns how often the check was called. */
static unsigned busy_poll(struct sheaf_loop *loop, int result)
{
    struct check check = {.result = result};
    loop_expect_answer(loop);
    assert_int_equal(loop_busy_poll(loop, NEVER, answer_check, &check), 0);
    return check.calls;
}

static void a_check_ends_a_spin_as_a_hit_or_without_effect(void **state)
{
    static const struct {
        int result;
        unsigned debt;
    } cases[] = {{0, SPIN_MISS_DEBT}, {-1, SPIN_MISS_DEBT}, {1, 0}};
    struct sheaf_loop *loop;
    struct sheaf_wakeup *wakeup;
    (void)state;
    assert_int_equal(sheaf_loop_new(&loop), 0);
    assert_int_equal(sheaf_wakeup_new(loop, NULL, NULL, &wakeup), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_int_equal(busy_poll(loop, 1), 0); /* it spins only after work */
        sheaf_wakeup_send(wakeup);
        assert_int_equal(sheaf_loop_run(loop, 0), 1);
        assert_in_range(busy_poll(loop, cases[i].result), 1, cases[i].result ? 1 : UINT32_MAX);
        assert_int_equal(loop->spin.debt, cases[i].debt);
    }
    sheaf_loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stray_miss_changes_nothing),
        cmocka_unit_test(misses_make_spinning_rare_but_never_stop_it),
        cmocka_unit_test(one_hit_brings_spinning_back),
        cmocka_unit_test(cheap_hits_do_not_pay_for_a_miss_after_every_few),
        cmocka_unit_test(a_check_ends_a_spin_as_a_hit_or_without_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
