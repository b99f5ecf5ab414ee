/* Tests the timer wheel against an array of deadlines. */
#include "base/prng.h"
#include "base/timer_wheel.h"
#include "base/util.h"
#include "support/check.h"

#define ALARMS 64

struct alarm {
    struct timer timer;
    struct model *model;
    uint64_t deadline; /* NEVER unless armed */
    uint64_t armed_in; /* the number of the run */
};

struct model {
    struct timer_wheel wheel;
    struct alarm alarms[ALARMS];
    struct prng prng;
    uint64_t now;
    uint64_t runs;
    uint64_t last_fired; /* its deadline */
    unsigned fired;
    bool rearms; /* a timer that fires changes timers */
};

/* Short and long spans are equally likely. */
static uint64_t random_span(struct model *model, unsigned bits)
{
    return prng_below(&model->prng, UINT64_C(1) << prng_below(&model->prng, bits));
}

static void arm(struct model *model, size_t index, uint64_t deadline)
{
    struct alarm *alarm = &model->alarms[index];
    alarm->deadline = deadline;
    alarm->armed_in = model->runs;
    timer_arm(&model->wheel, &alarm->timer, deadline);
}

static void change_one(struct model *model)
{
    const size_t index = prng_below(&model->prng, ALARMS);
    const uint64_t choice = prng_below(&model->prng, 8);
    const uint64_t span = random_span(model, 44);
    if (choice < 2)
        arm(model, index, NEVER);
    else
        arm(model, index, choice == 2 ? model->now - MIN(span, model->now) : model->now + span);
}

static void fire(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    struct model *model = alarm->model;
    assert_true(alarm->deadline <= model->now);
    assert_true(alarm->armed_in < model->runs);
    assert_false(timer_is_armed(timer));
    model->last_fired = alarm->deadline;
    model->fired++;
    alarm->deadline = NEVER;
    for (int i = 0; model->rearms && i < 2; i++)
        change_one(model);
}

static void start(struct model *model, uint64_t now, void (*handler)(struct timer *timer))
{
    *model = (struct model){.now = now, .prng = {now}};
    timer_wheel_init(&model->wheel, now);
    for (size_t i = 0; i < ALARMS; i++)
        model->alarms[i] = (struct alarm){.timer.fire = handler, .model = model, .deadline = NEVER};
}

static uint64_t check_next(const struct model *model)
{
    uint64_t earliest = NEVER;
    for (size_t i = 0; i < ALARMS; i++) {
        const struct alarm *alarm = &model->alarms[i];
        assert_int_equal(timer_is_armed(&alarm->timer), alarm->deadline != NEVER);
        earliest = MIN(earliest, alarm->deadline);
    }
    assert_true(model->wheel.next <= earliest);
    assert_int_equal(model->wheel.next == NEVER, earliest == NEVER);
    return earliest;
}

static void run(struct model *model, uint64_t now)
{
    model->now = now;
    model->runs++;
    model->fired = 0;
    const unsigned fired = timer_wheel_run(&model->wheel, now);
    assert_int_equal(fired, model->fired);
    for (size_t i = 0; i < ALARMS; i++)
        assert_true(model->alarms[i].deadline > now || model->alarms[i].armed_in == model->runs);
    check_next(model);
    if (!model->rearms)
        assert_true(model->wheel.next > now);
}

static void random_timers_fire_when_due_and_only_then(void **state)
{
    (void)state;
    const uint64_t starts[] = {0, 1000 * SECOND, (UINT64_C(1) << 58) - 5000, INT64_MAX - SECOND};
    struct model model;
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(starts); i++) {
        start(&model, starts[i / 2], fire);
        model.rearms = i % 2;
        for (int step = 0; step < 10000; step++) {
            change_one(&model);
            check_next(&model);
            if (step % 16 == 0 && model.wheel.next != NEVER)
                run(&model, MAX(model.now, model.wheel.next));
            else if (step % 4 == 0)
                run(&model, model.now + random_span(&model, 36));
        }
    }
}

static void a_sleeper_wakes_seldom_and_exactly_on_time(void **state)
{
    (void)state;
    struct model model;
    start(&model, 1000 * SECOND, fire);
    const uint64_t deadline = model.now + 7200 * SECOND + 123;
    arm(&model, 0, model.now + 1);
    arm(&model, 1, deadline);
    arm(&model, 2, deadline);
    while (model.wheel.next != NEVER)
        run(&model, model.wheel.next);
    assert_int_equal(model.now, deadline);
    assert_in_range(model.runs, 2, TIMER_LEVELS);
}

static void a_cancelled_timer_causes_no_wake_up(void **state)
{
    (void)state;
    struct model model;
    start(&model, 0, fire);
    arm(&model, 0, MILLISECOND);
    arm(&model, 1, NEVER - 1);
    timer_cancel(&model.wheel, &model.alarms[0].timer);
    assert_int_equal(model.wheel.next, NEVER - 1);
    timer_cancel(&model.wheel, &model.alarms[1].timer);
    assert_int_equal(model.wheel.next, NEVER);
}

static void fire_in_order(struct timer *timer)
{
    const struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    assert_true(alarm->deadline >> TIMER_TICK_BITS >= alarm->model->last_fired >> TIMER_TICK_BITS);
    fire(timer);
}

static void a_late_run_fires_in_the_order_of_deadlines(void **state)
{
    (void)state;
    struct model model;
    start(&model, SECOND, fire_in_order);
    for (size_t i = 0; i < ALARMS; i++)
        arm(&model, i, SECOND + random_span(&model, 40));
    run(&model, NEVER - 1);
    assert_int_equal(model.fired, ALARMS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_timers_fire_when_due_and_only_then),
        cmocka_unit_test(a_sleeper_wakes_seldom_and_exactly_on_time),
        cmocka_unit_test(a_cancelled_timer_causes_no_wake_up),
        cmocka_unit_test(a_late_run_fires_in_the_order_of_deadlines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
