/* Timers, deferred work and wake-ups, in Sheaf's own loop and inside another one. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "event/loop.h"
#include "support/check.h"

#define TIMEOUT_MS 30000
#define THREADS 3
#define HANDOVERS 500

static struct fixture {
    struct sheaf_loop *loop;
    struct sheaf_timer *timers[3];
    struct sheaf_wakeup *wakeup;
    struct deferred_work work;
    uint64_t fired_at[3];
    unsigned calls;
    atomic_uint sent[THREADS];
    atomic_uint seen[THREADS];
} fixture;

static int set_up(void **state)
{
    (void)state;
    fixture = (struct fixture){0};
    return sheaf_loop_new(&fixture.loop);
}

static int tear_down(void **state)
{
    (void)state;
    sheaf_loop_free(fixture.loop);
    return 0;
}

static void run_until_work(void)
{
    const int result = sheaf_loop_run(fixture.loop, sheaf_now() + TIMEOUT_MS * MILLISECOND);
    assert_true(result > 0 || result == -EINTR);
}

static int poll_loop_descriptor(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = sheaf_loop_fd(fixture.loop), .events = POLLIN}, 1,
                timeout_ms);
}

static void record_time(void *context)
{
    *(uint64_t *)context = sheaf_now();
    fixture.calls++;
    assert_int_equal(sheaf_loop_run(fixture.loop, 0), -EBUSY);
}

static void start_timer(size_t i, sheaf_loop_handler *handler, uint64_t deadline)
{
    assert_int_equal(
        sheaf_timer_new(fixture.loop, handler, &fixture.fired_at[i], &fixture.timers[i]), 0);
    sheaf_timer_set(fixture.timers[i], deadline);
}

static void timers_fire_once_in_order_and_never_early(void **state)
{
    (void)state;
    const uint64_t start = sheaf_now();
    for (size_t i = 0; i < 3; i++)
        start_timer(i, record_time, start + (3 - i) * 3 * MILLISECOND);
    while (fixture.calls < 3)
        run_until_work();
    for (size_t i = 0; i < 3; i++)
        assert_true(fixture.fired_at[i] >= start + (3 - i) * 3 * MILLISECOND);
    assert_true(fixture.fired_at[2] <= fixture.fired_at[1] &&
                fixture.fired_at[1] <= fixture.fired_at[0]);
    assert_int_equal(sheaf_loop_prepare(fixture.loop), SHEAF_NEVER);
    assert_int_equal(sheaf_timer_new(fixture.loop, NULL, NULL, &fixture.timers[0]), -EINVAL);
}

static void a_timer_that_was_moved_cancelled_or_freed_does_not_end_a_run(void **state)
{
    (void)state;
    for (size_t i = 0; i < 3; i++)
        start_timer(i, record_time, sheaf_now() + MILLISECOND);
    sheaf_timer_set(fixture.timers[0], sheaf_now() + 3600 * SECOND);
    sheaf_timer_set(fixture.timers[1], SHEAF_NEVER);
    sheaf_timer_free(fixture.timers[2]);
    const uint64_t deadline = sheaf_now() + 5 * MILLISECOND;
    assert_int_equal(sheaf_loop_run(fixture.loop, deadline), 0);
    assert_true(sheaf_now() >= deadline);
    assert_int_equal(fixture.calls, 0);
}

static void set_again_at_once(void *context)
{
    record_time(context);
    sheaf_timer_set(fixture.timers[0], 0);
}

static void a_timer_that_is_always_due_fires_once_a_run(void **state)
{
    (void)state;
    start_timer(0, set_again_at_once, 0);
    for (unsigned runs = 1; runs <= 10; runs++) {
        assert_int_equal(sheaf_loop_run(fixture.loop, runs % 2 ? 0 : SHEAF_NEVER), 1);
        assert_int_equal(fixture.calls, runs);
    }
}

static void set_again_soon(void *context)
{
    record_time(context);
    sheaf_timer_set(fixture.timers[0], sheaf_now() + MILLISECOND);
}

static void a_timer_makes_the_descriptor_readable_for_an_outer_loop(void **state)
{
    (void)state;
    assert_int_equal(sheaf_loop_prepare(fixture.loop), SHEAF_NEVER);
    start_timer(0, set_again_soon, sheaf_now() + MILLISECOND);
    while (fixture.calls < 3) {
        assert_int_equal(poll_loop_descriptor(TIMEOUT_MS), 1);
        assert_true(sheaf_loop_run(fixture.loop, 0) >= 0);
        const uint64_t due = sheaf_loop_prepare(fixture.loop);
        assert_true(due <= sheaf_now() + MILLISECOND);
    }
}

static void free_timers(void *context)
{
    record_time(context);
    for (size_t i = 0; i < 3; i++)
        sheaf_timer_free(fixture.timers[i]);
}

static void a_handler_may_free_its_own_timer_and_others_that_are_due(void **state)
{
    (void)state;
    for (size_t i = 0; i < 3; i++)
        start_timer(i, free_timers, 0);
    assert_int_equal(sheaf_loop_run(fixture.loop, 0), 1);
    assert_int_equal(sheaf_loop_run(fixture.loop, 0), 0);
    assert_int_equal(fixture.calls, 1);
}

static void free_loop(void *context)
{
    (void)context;
    sheaf_loop_free(fixture.loop);
    fixture.loop = NULL;
}

static void a_timer_or_a_wakeup_may_free_the_loop(void **state)
{
    for (int by_timer = 0; by_timer < 2; by_timer++) {
        start_timer(0, free_loop, by_timer ? 0 : SHEAF_NEVER);
        assert_int_equal(sheaf_wakeup_new(fixture.loop, free_loop, NULL, &fixture.wakeup), 0);
        if (!by_timer)
            sheaf_wakeup_send(fixture.wakeup);
        run_until_work();
        assert_null(fixture.loop);
        assert_int_equal(set_up(state), 0);
    }
}

static void defer_twice_more(struct deferred_work *work)
{
    if (++fixture.calls < 3)
        loop_defer(fixture.loop, work);
}

static void deferred_work_runs_once_a_round_and_keeps_the_loop_awake(void **state)
{
    (void)state;
    fixture.work.run = defer_twice_more;
    loop_defer(fixture.loop, &fixture.work);
    loop_defer(fixture.loop, &fixture.work);
    for (unsigned runs = 1; runs <= 3; runs++) {
        assert_int_equal(sheaf_loop_prepare(fixture.loop), 0);
        assert_false(loop_arm_descriptor(fixture.loop));
        assert_int_equal(sheaf_loop_run(fixture.loop, SHEAF_NEVER), 1);
        assert_int_equal(fixture.calls, runs);
    }
    loop_defer(fixture.loop, &fixture.work);
    deferred_work_cancel(&fixture.work);
    assert_int_equal(sheaf_loop_prepare(fixture.loop), SHEAF_NEVER);
    assert_int_equal(sheaf_loop_run(fixture.loop, 0), 0);
}

static void sends_are_merged_and_make_the_descriptor_readable(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(fixture.loop, record_time, fixture.fired_at, &fixture.wakeup),
                     0);
    for (unsigned calls = 1; calls <= 2; calls++) {
        assert_int_equal(poll_loop_descriptor(0), 0);
        sheaf_wakeup_send(fixture.wakeup);
        sheaf_wakeup_send(fixture.wakeup);
        assert_int_equal(poll_loop_descriptor(0), 1);
        assert_int_equal(sheaf_loop_run(fixture.loop, 0), 1);
        assert_int_equal(sheaf_loop_run(fixture.loop, 0), 0);
        assert_int_equal(fixture.calls, calls);
    }
}

static void free_wakeup(void *context)
{
    record_time(context);
    sheaf_wakeup_send(fixture.wakeup);
    sheaf_wakeup_free(fixture.wakeup);
}

static void a_handler_may_free_its_own_wakeup(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(fixture.loop, free_wakeup, fixture.fired_at, &fixture.wakeup),
                     0);
    sheaf_wakeup_send(fixture.wakeup);
    run_until_work();
    assert_int_equal(sheaf_loop_run(fixture.loop, 0), 0);
    assert_int_equal(fixture.calls, 1);
}

/* Each send waits until the handler has seen it, so a lost one would leave the loop asleep. */
static void *send_and_wait(void *context)
{
    atomic_uint *sent = context;
    while (*sent < HANDOVERS) {
        ++*sent;
        sheaf_wakeup_send(fixture.wakeup);
        while (fixture.seen[sent - fixture.sent] != *sent)
            nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    }
    return NULL;
}

static void acknowledge(void *context)
{
    (void)context;
    fixture.calls = 0;
    for (size_t i = 0; i < THREADS; i++) {
        fixture.seen[i] = fixture.sent[i];
        fixture.calls += fixture.seen[i];
    }
}

static void no_send_from_other_threads_is_lost(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    assert_int_equal(sheaf_wakeup_new(fixture.loop, acknowledge, NULL, &fixture.wakeup), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_and_wait, &fixture.sent[i]), 0);
    while (fixture.calls < THREADS * HANDOVERS)
        run_until_work();
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void send_from_signal(int number)
{
    (void)number;
    sheaf_wakeup_send(fixture.wakeup);
}

static void a_signal_handler_wakes_the_loop_before_or_during_its_sleep(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(fixture.loop, record_time, fixture.fired_at, &fixture.wakeup),
                     0);
    assert_int_equal(sigaction(SIGALRM, &(struct sigaction){.sa_handler = send_from_signal}, NULL),
                     0);
    assert_int_equal(raise(SIGALRM), 0);
    assert_int_equal(sheaf_loop_run(fixture.loop, SHEAF_NEVER), 1);
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL),
                     0);
    while (fixture.calls < 2)
        run_until_work();
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(timers_fire_once_in_order_and_never_early),
        TEST(a_timer_that_was_moved_cancelled_or_freed_does_not_end_a_run),
        TEST(a_timer_that_is_always_due_fires_once_a_run),
        TEST(a_timer_makes_the_descriptor_readable_for_an_outer_loop),
        TEST(a_handler_may_free_its_own_timer_and_others_that_are_due),
        TEST(a_timer_or_a_wakeup_may_free_the_loop),
        TEST(deferred_work_runs_once_a_round_and_keeps_the_loop_awake),
        TEST(sends_are_merged_and_make_the_descriptor_readable),
        TEST(a_handler_may_free_its_own_wakeup),
        TEST(no_send_from_other_threads_is_lost),
        TEST(a_signal_handler_wakes_the_loop_before_or_during_its_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
