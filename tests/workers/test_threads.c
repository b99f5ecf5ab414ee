/* Units on real threads. Under ThreadSanitizer this checks the rules of workers/workers.h. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "support/check.h"
#include "workers/workers.h"

#define UNITS 5
#define TIMEOUT (60 * SECOND)

/* Passes one token from an edge-triggered watch to a timer to deferred work, and round again. */
struct ticker {
    struct work_unit unit;
    int fd;
    struct timer timer;
    struct deferred_work work;
    struct deferred_work on_main;
    uint64_t laps;
    pthread_t thread;
    void *state;
};

static struct fixture {
    struct sheaf_loop *loop;
    struct workers *workers;
    struct ticker tickers[UNITS];
    uint64_t laps;      /* under the lock */
    uint64_t laps_seen; /* by the main loop */
    int states;
    int states_max;
    bool has_failed;
} fixture;

static void on_readable(int fd, unsigned events, void *context)
{
    struct ticker *ticker = context;
    (void)events;
    if (eventfd_read(fd, &(eventfd_t){0}) == 0)
        loop_arm_timer(ticker->unit.loop, &ticker->timer, sheaf_now() + 20 * MICROSECOND);
}

static void on_timer(struct timer *timer)
{
    struct ticker *ticker = CONTAINER_OF(timer, struct ticker, timer);
    loop_defer(ticker->unit.loop, &ticker->work);
}

static void end_lap(struct deferred_work *work)
{
    struct ticker *ticker = CONTAINER_OF(work, struct ticker, work);
    ticker->laps++;
    ticker->thread = pthread_self();
    loop_lock(fixture.loop);
    loop_lock(fixture.loop);
    loop_unlock(fixture.loop);
    fixture.laps++;
    fixture.has_failed |= !workers_may_use(ticker->unit.loop) ||
                          workers_may_use(fixture.loop) != (ticker->state == NULL);
    if (ticker->laps % 4 == 0)
        loop_defer(fixture.loop, &ticker->on_main);
    loop_unlock(fixture.loop);
    eventfd_write(ticker->fd, 1);
}

static void count_on_main(struct deferred_work *work)
{
    (void)work;
    fixture.laps_seen = 0;
    for (size_t i = 0; i < UNITS; i++)
        fixture.laps_seen += fixture.tickers[i].laps;
    assert_int_equal(fixture.laps_seen, fixture.laps);
}

static struct link_traffic count_traffic(const struct work_unit *unit)
{
    const uint64_t laps = CONTAINER_OF(unit, struct ticker, unit)->laps;
    return (struct link_traffic){laps, laps};
}

static void moved(struct work_unit *unit, void *state)
{
    CONTAINER_OF(unit, struct ticker, unit)->state = state;
}

static void *start_state(void *context, struct sheaf_loop *loop)
{
    (void)context;
    (void)loop;
    if (fixture.states == fixture.states_max)
        return NULL;
    fixture.states++;
    return calloc(1, sizeof(uint64_t));
}

static void end_state(void *state)
{
    fixture.states--;
    free(state);
}

static void sync_state(void *state)
{
    ++*(uint64_t *)state;
}

static int set_up(void **state)
{
    static const struct worker_calls calls = {start_state, end_state, sync_state};
    (void)state;
    fixture = (struct fixture){.states_max = WORKERS_MAX};
    assert_int_equal(sheaf_loop_new(&fixture.loop), 0);
    assert_non_null(fixture.workers = workers_new(fixture.loop, 1));
    workers_set_calls(fixture.workers, &calls, NULL);
    for (struct ticker *ticker = fixture.tickers; ticker < fixture.tickers + UNITS; ticker++) {
        struct sheaf_watch *watch;
        *ticker = (struct ticker){.unit = {.loop = subloop_new(fixture.loop),
                                           .count_traffic = count_traffic,
                                           .moved = moved},
                                  .fd = eventfd(1, EFD_NONBLOCK),
                                  .timer.fire = on_timer,
                                  .work.run = end_lap,
                                  .on_main.run = count_on_main};
        assert_int_equal(sheaf_watch_new(ticker->unit.loop, ticker->fd, SHEAF_READABLE | SHEAF_EDGE,
                                         on_readable, ticker, &watch),
                         0);
        workers_add(fixture.workers, &ticker->unit);
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (struct ticker *ticker = fixture.tickers; ticker < fixture.tickers + UNITS; ticker++) {
        workers_remove(fixture.workers, &ticker->unit);
        subloop_free(ticker->unit.loop);
        close(ticker->fd);
    }
    workers_free(fixture.workers);
    sheaf_loop_free(fixture.loop);
    return fixture.states || fixture.has_failed;
}

static void run_laps(uint64_t laps)
{
    const uint64_t deadline = sheaf_now() + TIMEOUT;
    uint64_t goals[UNITS];
    for (size_t i = 0; i < UNITS; i++)
        goals[i] = fixture.tickers[i].laps + laps;
    for (size_t i = 0; i < UNITS; i++) {
        while (fixture.tickers[i].laps < goals[i]) {
            assert_true(sheaf_now() < deadline);
            assert_true(workers_run(fixture.workers, deadline) >= 0);
        }
    }
}

static void no_event_is_lost_when_units_move(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 24; i++) {
        const unsigned count = 1 + i * 3 % 4;
        workers_fix_count(fixture.workers, count);
        assert_int_equal(fixture.states, count > 1 ? count : 0);
        run_laps(4);
        for (size_t unit = 0; unit < UNITS; unit++)
            assert_int_equal(!pthread_equal(fixture.tickers[unit].thread, pthread_self()),
                             count > 1);
    }
    assert_true(fixture.laps_seen > 0);
}

static void units_stay_in_the_main_loop_if_threads_cannot_start(void **state)
{
    (void)state;
    fixture.states_max = 1;
    workers_fix_count(fixture.workers, 3);
    run_laps(4);
    assert_int_equal(fixture.states, 0);
    assert_true(pthread_equal(fixture.tickers[0].thread, pthread_self()));
}

static void partners_come_to_share_a_thread(void **state)
{
    struct work_unit *one = &fixture.tickers[0].unit;
    struct work_unit *other = &fixture.tickers[1].unit;
    (void)state;
    workers_fix_count(fixture.workers, 2);
    assert_int_not_equal(one->thread, other->thread);
    for (const uint64_t deadline = sheaf_now() + TIMEOUT; one->thread != other->thread;) {
        for (unsigned i = 0; i < 100; i++)
            work_unit_sent_to(one, other);
        assert_true(sheaf_now() < deadline);
        run_laps(1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(no_event_is_lost_when_units_move, set_up, tear_down),
        cmocka_unit_test_setup_teardown(units_stay_in_the_main_loop_if_threads_cannot_start, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(partners_come_to_share_a_thread, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
