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

static struct scene {
    struct sheaf_loop *loop;
    struct sheaf_timer *timers[3];
    struct sheaf_wakeup *wakeup;
    struct deferred_work work;
    uint64_t fired_at[3];
    unsigned calls;
    atomic_uint sent[THREADS];
    atomic_uint seen[THREADS];
} scene;

static int set_up(void **state)
{
    (void)state;
    scene = (struct scene){0};
    return sheaf_loop_new(&scene.loop);
}

static int tear_down(void **state)
{
    (void)state;
    sheaf_loop_free(scene.loop);
    return 0;
}

static void run_until_work(void)
{
    const int result = sheaf_loop_run(scene.loop, sheaf_now() + TIMEOUT_MS * MILLISECOND);
    assert_true(result > 0 || result == -EINTR);
}

static int poll_loop_descriptor(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = sheaf_loop_fd(scene.loop), .events = POLLIN}, 1, timeout_ms);
}

static void record_time(void *context)
{
    *(uint64_t *)context = sheaf_now();
    scene.calls++;
    assert_int_equal(sheaf_loop_run(scene.loop, 0), -EBUSY);
}

static void start_timer(size_t i, sheaf_loop_handler *handler, uint64_t deadline)
{
    assert_int_equal(sheaf_timer_new(scene.loop, handler, &scene.fired_at[i], &scene.timers[i]), 0);
    sheaf_timer_set(scene.timers[i], deadline);
}

static void timers_fire_once_in_order_and_never_early(void **state)
{
    (void)state;
    const uint64_t start = sheaf_now();
    for (size_t i = 0; i < 3; i++)
        start_timer(i, record_time, start + (3 - i) * 3 * MILLISECOND);
    while (scene.calls < 3)
        run_until_work();
    for (size_t i = 0; i < 3; i++)
        assert_true(scene.fired_at[i] >= start + (3 - i) * 3 * MILLISECOND);
    assert_true(scene.fired_at[2] <= scene.fired_at[1] && scene.fired_at[1] <= scene.fired_at[0]);
    assert_int_equal(sheaf_loop_prepare(scene.loop), SHEAF_NEVER);
    assert_int_equal(sheaf_timer_new(scene.loop, NULL, NULL, &scene.timers[0]), -EINVAL);
}

static void a_timer_that_was_moved_cancelled_or_freed_does_not_end_a_run(void **state)
{
    (void)state;
    for (size_t i = 0; i < 3; i++)
        start_timer(i, record_time, sheaf_now() + MILLISECOND);
    sheaf_timer_set(scene.timers[0], sheaf_now() + 3600 * SECOND);
    sheaf_timer_set(scene.timers[1], SHEAF_NEVER);
    sheaf_timer_free(scene.timers[2]);
    const uint64_t deadline = sheaf_now() + 5 * MILLISECOND;
    assert_int_equal(sheaf_loop_run(scene.loop, deadline), 0);
    assert_true(sheaf_now() >= deadline);
    assert_int_equal(scene.calls, 0);
}

static void set_again_at_once(void *context)
{
    record_time(context);
    sheaf_timer_set(scene.timers[0], 0);
}

static void a_timer_that_is_always_due_fires_once_a_run(void **state)
{
    (void)state;
    start_timer(0, set_again_at_once, 0);
    for (unsigned runs = 1; runs <= 10; runs++) {
        assert_int_equal(sheaf_loop_run(scene.loop, runs % 2 ? 0 : SHEAF_NEVER), 1);
        assert_int_equal(scene.calls, runs);
    }
}

static void set_again_soon(void *context)
{
    record_time(context);
    sheaf_timer_set(scene.timers[0], sheaf_now() + MILLISECOND);
}

static void a_timer_makes_the_descriptor_readable_for_an_outer_loop(void **state)
{
    (void)state;
    assert_int_equal(sheaf_loop_prepare(scene.loop), SHEAF_NEVER);
    start_timer(0, set_again_soon, sheaf_now() + MILLISECOND);
    while (scene.calls < 3) {
        assert_int_equal(poll_loop_descriptor(TIMEOUT_MS), 1);
        assert_true(sheaf_loop_run(scene.loop, 0) >= 0);
        const uint64_t due = sheaf_loop_prepare(scene.loop);
        assert_true(due <= sheaf_now() + MILLISECOND);
    }
}

static void free_timers(void *context)
{
    record_time(context);
    for (size_t i = 0; i < 3; i++)
        sheaf_timer_free(scene.timers[i]);
}

static void a_handler_may_free_its_own_timer_and_others_that_are_due(void **state)
{
    (void)state;
    for (size_t i = 0; i < 3; i++)
        start_timer(i, free_timers, 0);
    assert_int_equal(sheaf_loop_run(scene.loop, 0), 1);
    assert_int_equal(sheaf_loop_run(scene.loop, 0), 0);
    assert_int_equal(scene.calls, 1);
}

static void free_loop(void *context)
{
    (void)context;
    sheaf_loop_free(scene.loop);
    scene.loop = NULL;
}

static void a_timer_or_a_wakeup_may_free_the_loop(void **state)
{
    for (int by_timer = 0; by_timer < 2; by_timer++) {
        start_timer(0, free_loop, by_timer ? 0 : SHEAF_NEVER);
        assert_int_equal(sheaf_wakeup_new(scene.loop, free_loop, NULL, &scene.wakeup), 0);
        if (!by_timer)
            sheaf_wakeup_send(scene.wakeup);
        run_until_work();
        assert_null(scene.loop);
        assert_int_equal(set_up(state), 0);
    }
}

static void defer_twice_more(struct deferred_work *work)
{
    if (++scene.calls < 3)
        loop_defer(scene.loop, work);
}

static void deferred_work_runs_once_a_round_and_keeps_the_loop_awake(void **state)
{
    (void)state;
    scene.work.run = defer_twice_more;
    loop_defer(scene.loop, &scene.work);
    loop_defer(scene.loop, &scene.work);
    for (unsigned runs = 1; runs <= 3; runs++) {
        assert_int_equal(sheaf_loop_prepare(scene.loop), 0);
        assert_false(loop_arm_descriptor(scene.loop));
        assert_int_equal(sheaf_loop_run(scene.loop, SHEAF_NEVER), 1);
        assert_int_equal(scene.calls, runs);
    }
    loop_defer(scene.loop, &scene.work);
    deferred_work_cancel(&scene.work);
    assert_int_equal(sheaf_loop_prepare(scene.loop), SHEAF_NEVER);
    assert_int_equal(sheaf_loop_run(scene.loop, 0), 0);
}

static void sends_are_merged_and_make_the_descriptor_readable(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(scene.loop, record_time, scene.fired_at, &scene.wakeup), 0);
    for (unsigned calls = 1; calls <= 2; calls++) {
        assert_int_equal(poll_loop_descriptor(0), 0);
        sheaf_wakeup_send(scene.wakeup);
        sheaf_wakeup_send(scene.wakeup);
        assert_int_equal(poll_loop_descriptor(0), 1);
        assert_int_equal(sheaf_loop_run(scene.loop, 0), 1);
        assert_int_equal(sheaf_loop_run(scene.loop, 0), 0);
        assert_int_equal(scene.calls, calls);
    }
}

static void free_wakeup(void *context)
{
    record_time(context);
    sheaf_wakeup_send(scene.wakeup);
    sheaf_wakeup_free(scene.wakeup);
}

static void a_handler_may_free_its_own_wakeup(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(scene.loop, free_wakeup, scene.fired_at, &scene.wakeup), 0);
    sheaf_wakeup_send(scene.wakeup);
    run_until_work();
    assert_int_equal(sheaf_loop_run(scene.loop, 0), 0);
    assert_int_equal(scene.calls, 1);
}

/* Each send waits until the handler has seen it, so a lost one would leave the loop asleep. */
static void *send_and_wait(void *context)
{
    atomic_uint *sent = context;
    while (*sent < HANDOVERS) {
        ++*sent;
        sheaf_wakeup_send(scene.wakeup);
        while (scene.seen[sent - scene.sent] != *sent)
            nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    }
    return NULL;
}

static void acknowledge(void *context)
{
    (void)context;
    scene.calls = 0;
    for (size_t i = 0; i < THREADS; i++) {
        scene.seen[i] = scene.sent[i];
        scene.calls += scene.seen[i];
    }
}

static void no_send_from_other_threads_is_lost(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    assert_int_equal(sheaf_wakeup_new(scene.loop, acknowledge, NULL, &scene.wakeup), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_and_wait, &scene.sent[i]), 0);
    while (scene.calls < THREADS * HANDOVERS)
        run_until_work();
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void send_from_signal(int number)
{
    (void)number;
    sheaf_wakeup_send(scene.wakeup);
}

static void a_signal_handler_wakes_the_loop_before_or_during_its_sleep(void **state)
{
    (void)state;
    assert_int_equal(sheaf_wakeup_new(scene.loop, record_time, scene.fired_at, &scene.wakeup), 0);
    assert_int_equal(sigaction(SIGALRM, &(struct sigaction){.sa_handler = send_from_signal}, NULL),
                     0);
    assert_int_equal(raise(SIGALRM), 0);
    assert_int_equal(sheaf_loop_run(scene.loop, SHEAF_NEVER), 1);
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL),
                     0);
    while (scene.calls < 2)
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
