/* The decision to use threads, against a model of the machine. */
#include "support/check.h"
#include "workers/cpus.h"
#include "workers/placement.h"

#define PERIODS_A_SECOND (SECOND / SCALING_PERIOD)

struct machine {
    unsigned cpus;
    unsigned busy_units;
    uint64_t demand;     /* what the units would use */
    uint64_t available;  /* what others and quotas leave of the CPUs */
    uint64_t shown_idle; /* beyond that, as for a shared quota */
    uint64_t rate_max;   /* as for two siblings of one core; 0 for none */
    struct scaling scaling;
    unsigned threads;
    uint64_t now;
};

/* Returns how many of the periods had several threads. */
static unsigned run(struct machine *machine, unsigned periods)
{
    unsigned threaded = 0;
    while (periods--) {
        const unsigned threads = MAX(machine->threads, 1);
        const uint64_t busy = MIN(MIN(machine->demand, machine->available), threads * WHOLE_CPU);
        const bool can_shed = busy >= threads * SATURATED;
        const struct load_sample sample = {
            .threads = threads,
            .threads_max = MIN(machine->cpus, machine->busy_units),
            .rate = machine->rate_max ? MIN(busy, machine->rate_max) : busy,
            .busy = busy,
            .idle = can_shed ? machine->available - busy + machine->shown_idle : 0};
        machine->now += SCALING_PERIOD;
        machine->threads = scaling_decide(&machine->scaling, &sample, machine->now);
        threaded += threads > 1;
    }
    return threaded;
}

static void threads_follow_the_load(void **state)
{
    (void)state;
    struct machine machine = {.cpus = 8, .busy_units = 4, .available = 8 * WHOLE_CPU};
    static const struct {
        uint64_t demand;
        unsigned threads;
    } steps[] = {{500, 1}, {9000, 4}, {1500, 2}, {9000, 4}, {500, 1}, {0, 1}, {9000, 4}, {0, 1}};
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        machine.demand = steps[i].demand;
        run(&machine, 2 * PERIODS_A_SECOND);
        assert_int_equal(machine.threads, steps[i].threads);
    }
}

static void no_thread_starts_without_an_idle_cpu_and_a_second_unit(void **state)
{
    (void)state;
    struct machine machines[] = {
        {.cpus = 8, .busy_units = 4, .demand = 9000, .available = 1300},
        {.cpus = 1, .busy_units = 4, .demand = 9000, .available = 1000, .shown_idle = 7000},
        {.cpus = 8, .busy_units = 1, .demand = 9000, .available = 8000},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(machines); i++)
        assert_int_equal(run(&machines[i], 10 * PERIODS_A_SECOND), 0);
}

static void threads_that_gain_nothing_are_tried_ever_more_rarely(void **state)
{
    (void)state;
    struct machine machines[] = {
        {.cpus = 2, .busy_units = 2, .demand = 9000, .available = 2000, .rate_max = 1050},
        {.cpus = 8, .busy_units = 8, .demand = 9000, .available = 1000, .shown_idle = 7000},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(machines); i++) {
        run(&machines[i], 100 * PERIODS_A_SECOND);
        assert_in_range(run(&machines[i], 1000 * PERIODS_A_SECOND), 1, 5 * PERIODS_A_SECOND);
    }
}

static void threads_end_when_the_machine_becomes_busy(void **state)
{
    (void)state;
    struct machine machine = {.cpus = 2, .busy_units = 2, .demand = 9000, .available = 2000};
    run(&machine, 2 * PERIODS_A_SECOND);
    assert_int_equal(machine.threads, 2);
    machine.available = WHOLE_CPU;
    run(&machine, PERIODS_A_SECOND / 2);
    assert_int_equal(machine.threads, 1);
}

static struct list *list_of(struct work_unit *units, size_t count)
{
    static struct list list;
    list_init(&list);
    for (size_t i = 0; i < count; i++)
        list_append(&list, &units[i].node);
    return &list;
}

static void placement_evens_the_load_and_leaves_idle_units_alone(void **state)
{
    (void)state;
    struct work_unit units[] = {{.cost = 200, .thread = 1},
                                {.cost = 500, .thread = 1},
                                {.cost = 300, .thread = 1},
                                {.cost = 0, .thread = 2},
                                {.cost = 0, .thread = 3}};
    struct list *list = list_of(units, ARRAY_LENGTH(units));
    assert_int_equal(placement_group(list), 3);
    assert_int_equal(placement_plan(list, 2), 500);
    assert_int_equal(units[1].planned, 1);
    assert_int_equal(units[3].planned, 2);
    assert_in_range(units[4].planned, 1, 2);
}

static void partners_count_as_one_unless_they_rarely_talk(void **state)
{
    (void)state;
    struct work_unit units[4] = {{.cost = 100}, {.cost = 100}, {.cost = 100}, {.cost = 100}};
    struct list *list = list_of(units, ARRAY_LENGTH(units));
    for (unsigned i = 0; i < PARTNER_PACKETS_MIN; i++) {
        for (size_t from = 0; from < 3; from++)
            work_unit_sent_to(&units[from], &units[(from + 1) % 3]);
    }
    work_unit_sent_to(&units[3], &units[0]);
    assert_int_equal(placement_group(list), 2);
    assert_int_equal(placement_plan(list, 4), 300);
    assert_true(units[0].planned == units[1].planned && units[1].planned == units[2].planned);
    assert_int_not_equal(units[3].planned, units[0].planned);
}

static void only_our_own_cpus_count_as_idle(void **state)
{
    (void)state;
    static const char text[] = "cpu  9 9 9 9000 9000 9\ncpu0 1 1 1 10 20 1\ncpu1 1 1 1 100 200 1\n"
                               "cpu12 1 1 1 1000 2000 1\ncpu99999 1 1 1 5 5\ncpu13 1 1 1 4";
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(0, &set);
    CPU_SET(12, &set);
    CPU_SET(13, &set);
    assert_int_equal(cpus_parse_idle_ticks(text, &set), 3030);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_the_load),
        cmocka_unit_test(no_thread_starts_without_an_idle_cpu_and_a_second_unit),
        cmocka_unit_test(threads_that_gain_nothing_are_tried_ever_more_rarely),
        cmocka_unit_test(threads_end_when_the_machine_becomes_busy),
        cmocka_unit_test(placement_evens_the_load_and_leaves_idle_units_alone),
        cmocka_unit_test(partners_count_as_one_unless_they_rarely_talk),
        cmocka_unit_test(only_our_own_cpus_count_as_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
