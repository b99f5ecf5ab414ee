/* Tests when the entries of an expiry list time out, and which is evicted first. */
#include <string.h>

#include "gateway/expiry_list.h"
#include "support/check.h"

#define COUNT 8

static struct expiry_list list;
static struct expiry_entry members[COUNT];

/* Member `i` was used at second `i`. */
static void fill(const char *classes)
{
    const struct expiry_limits limits = {COUNT, 30 * SECOND, 180 * SECOND, 20 * SECOND};
    expiry_list_init(&list, &limits, NULL, NULL);
    for (size_t i = 0; classes[i]; i++) {
        members[i] = (struct expiry_entry){0};
        expiry_list_touch(&list, &members[i], (enum eviction_class)(classes[i] - '0'), i * SECOND);
    }
}

static void each_eviction_class_has_its_lifetime(void **state)
{
    (void)state;
    uint64_t due;
    fill("210");
    static const size_t order[] = {2, 0, 1};
    static const uint64_t seconds[] = {32, 180, 181};
    for (size_t i = 0; i < ARRAY_LENGTH(order); i++) {
        assert_ptr_equal(expiry_list_first_due(&list, &due), &members[order[i]]);
        assert_int_equal(due, seconds[i] * SECOND);
        expiry_list_remove(&list, &members[order[i]]);
    }
    assert_null(expiry_list_first_due(&list, &due));
    assert_int_equal(due, NEVER);
}

static void a_use_restarts_the_lifetime_and_keeps_the_class(void **state)
{
    (void)state;
    uint64_t due;
    fill("1");
    expiry_list_touch(&list, &members[0], EVICTION_SHORT_LIVED, 100 * SECOND);
    expiry_list_first_due(&list, &due);
    assert_int_equal(due, 280 * SECOND);
    assert_int_equal(list.count, 1);
}

static void short_lived_entries_are_evicted_first_but_keep_a_share(void **state)
{
    (void)state;
    fill("21111100");
    assert_true(expiry_list_is_full(&list));
    assert_ptr_equal(expiry_list_victim(&list, 10 * SECOND), &members[6]);
    fill("21111110");
    assert_ptr_equal(expiry_list_victim(&list, 10 * SECOND), &members[1]);
}

static void long_lived_entries_are_evicted_only_when_idle(void **state)
{
    (void)state;
    fill("22222222");
    assert_null(expiry_list_victim(&list, 20 * SECOND - 1));
    assert_ptr_equal(expiry_list_victim(&list, 20 * SECOND), &members[0]);
    fill("22222220");
    assert_ptr_equal(expiry_list_victim(&list, 10 * SECOND), &members[7]);
}

static void end(struct expiry_list *its_list, struct expiry_entry *entry)
{
    expiry_list_remove(its_list, entry);
}

static void a_new_entry_brings_the_timer_forward_and_clearing_stops_it(void **state)
{
    (void)state;
    const struct expiry_limits limits = {2, MILLISECOND, 3600 * SECOND, 3600 * SECOND};
    struct sheaf_loop *loop;
    assert_int_equal(sheaf_loop_new(&loop), 0);
    memset(members, 0, sizeof members);
    expiry_list_init(&list, &limits, end, loop);
    expiry_list_touch(&list, &members[0], EVICTION_LONG_LIVED, sheaf_now());
    expiry_list_touch(&list, &members[1], EVICTION_SHORT_LIVED, sheaf_now());
    for (const uint64_t deadline = sheaf_now() + 20 * SECOND; list.count == 2;)
        assert_true(sheaf_loop_run(loop, deadline) > 0);
    assert_true(list_is_linked(&members[0].node));

    expiry_list_touch(&list, &members[2], EVICTION_LONG_LIVED, sheaf_now());
    assert_false(expiry_list_make_room(&list, sheaf_now()));
    expiry_list_clear(&list);
    assert_int_equal(list.count, 0);
    assert_false(timer_is_armed(&list.timer));
    sheaf_loop_free(loop);
}

static void an_empty_list_does_not_wake_the_loop(void **state)
{
    (void)state;
    struct sheaf_loop *loop;
    assert_int_equal(sheaf_loop_new(&loop), 0);
    memset(members, 0, sizeof members);
    expiry_list_init(&list, &(struct expiry_limits){.count = 1, .short_lifetime = SECOND}, end,
                     loop);
    for (int use = 0; use < 2; use++) {
        expiry_list_touch(&list, &members[0], EVICTION_SHORT_LIVED, sheaf_now());
        assert_true(timer_is_armed(&list.timer));
    }
    expiry_list_remove(&list, &members[0]);
    assert_int_equal(sheaf_loop_prepare(loop), NEVER);
    sheaf_loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_eviction_class_has_its_lifetime),
        cmocka_unit_test(a_use_restarts_the_lifetime_and_keeps_the_class),
        cmocka_unit_test(short_lived_entries_are_evicted_first_but_keep_a_share),
        cmocka_unit_test(long_lived_entries_are_evicted_only_when_idle),
        cmocka_unit_test(a_new_entry_brings_the_timer_forward_and_clearing_stops_it),
        cmocka_unit_test(an_empty_list_does_not_wake_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
