/* The loop by itself: deadlines, watches, signals and the stacks that it makes. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <sheaf/host.h>

#include "base/util.h"
#include "support/check.h"
#include "support/counting_heap.h"

struct fixture {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_watch *watches[2];
    int ends[2];
    unsigned calls;
    unsigned events;
};

static int set_up(void **state)
{
    struct fixture *fixture = test_calloc(1, sizeof *fixture);
    assert_int_equal(sheaf_loop_new(&fixture->loop), 0);
    assert_int_equal(pipe(fixture->ends), 0);
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    sheaf_loop_free(fixture->loop);
    close(fixture->ends[0]);
    close(fixture->ends[1]);
    test_free(fixture);
    return 0;
}

static void on_ready(int fd, unsigned events, void *context)
{
    struct fixture *fixture = context;
    (void)fd;
    fixture->calls++;
    fixture->events = events;
    assert_int_equal(sheaf_loop_run(fixture->loop, 0), -EBUSY);
}

static int watch(struct fixture *fixture, int fd, unsigned events)
{
    return sheaf_watch_new(fixture->loop, fd, events, on_ready, fixture, &fixture->watches[0]);
}

static void an_idle_loop_returns_at_its_deadline_and_no_sooner(void **state)
{
    static const uint64_t waits[] = {1, MICROSECOND, 100 * MICROSECOND, 5 * MILLISECOND};
    struct fixture *fixture = *state;
    for (int stacks = 0; stacks < 2; stacks++) {
        assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
        assert_int_equal(sheaf_loop_prepare(fixture->loop), SHEAF_NEVER);
        for (size_t i = 0; i < ARRAY_LENGTH(waits); i++) {
            const uint64_t deadline = sheaf_now() + waits[i];
            assert_int_equal(sheaf_loop_run(fixture->loop, deadline), 0);
            assert_true(sheaf_now() >= deadline);
        }
        assert_int_equal(sheaf_loop_new_stack(fixture->loop, NULL, &fixture->stack), 0);
    }
}

static void a_run_without_waiting_always_looks_at_descriptors(void **state)
{
    struct fixture *fixture = *state;
    char byte = 0;
    assert_int_equal(watch(fixture, fixture->ends[0], SHEAF_READABLE), 0);
    for (unsigned i = 1; i <= 100; i++) {
        assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
        assert_int_equal(write(fixture->ends[1], &byte, 1), 1);
        assert_true(sheaf_loop_run(fixture->loop, 0) > 0);
        assert_int_equal(fixture->calls, i);
        assert_int_equal(read(fixture->ends[0], &byte, 1), 1);
    }
    assert_int_equal(fixture->events, SHEAF_READABLE);
}

static void an_edge_is_reported_once(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(watch(fixture, fixture->ends[0], SHEAF_READABLE | SHEAF_EDGE), 0);
    for (unsigned calls = 1; calls <= 2; calls++) {
        assert_int_equal(write(fixture->ends[1], "!", 1), 1);
        assert_int_equal(sheaf_loop_run(fixture->loop, 0), 1);
        assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
        assert_int_equal(fixture->calls, calls);
        assert_int_equal(fixture->events, SHEAF_READABLE);
    }
}

static void a_watch_without_events_ignores_a_hang_up(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(watch(fixture, fixture->ends[0], 0), 0);
    close(fixture->ends[1]);
    fixture->ends[1] = -1;
    assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
    assert_int_equal(sheaf_watch_set(fixture->watches[0], SHEAF_FAILED), 0);
    assert_true(sheaf_loop_run(fixture->loop, SHEAF_NEVER) > 0);
    assert_int_equal(fixture->events, SHEAF_FAILED);
    assert_int_equal(sheaf_watch_set(fixture->watches[0], 0), 0);
    assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
}

static void what_cannot_be_watched_is_refused_at_once(void **state)
{
    struct fixture *fixture = *state;
    const int file = memfd_create("regular", MFD_CLOEXEC);
    assert_int_equal(watch(fixture, file, SHEAF_READABLE), -EPERM);
    assert_int_equal(watch(fixture, file, 0), -EPERM);
    assert_int_equal(watch(fixture, -1, SHEAF_READABLE), -EBADF);
    assert_int_equal(watch(fixture, fixture->ends[0], SHEAF_FINISHED), -EINVAL);
    assert_null(fixture->watches[0]);
    close(file);
}

static void free_everything(int fd, unsigned events, void *context)
{
    struct fixture *fixture = context;
    (void)fd;
    (void)events;
    fixture->calls++;
    sheaf_watch_free(fixture->watches[0]);
    sheaf_watch_free(fixture->watches[1]);
    sheaf_stack_free(fixture->stack);
}

static void a_handler_may_free_watches_and_stacks(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, NULL, &fixture->stack), 0);
    assert_int_equal(write(fixture->ends[1], "x", 1), 1);
    for (int i = 0; i < 2; i++)
        assert_int_equal(sheaf_watch_new(fixture->loop, fixture->ends[i],
                                         SHEAF_READABLE | SHEAF_WRITABLE, free_everything, fixture,
                                         &fixture->watches[i]),
                         0);
    assert_true(sheaf_loop_run(fixture->loop, SHEAF_NEVER) > 0);
    assert_int_equal(sheaf_loop_run(fixture->loop, 0), 0);
    assert_int_equal(fixture->calls, 1);
}

static void on_alarm(int signal)
{
    (void)signal;
}

static void a_signal_ends_a_sleep(void **state)
{
    struct fixture *fixture = *state;
    const struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
    const struct itimerval often = {.it_interval.tv_usec = 2000, .it_value.tv_usec = 2000};
    assert_int_equal(sigaction(SIGALRM, &action, NULL), 0);
    assert_int_equal(setitimer(ITIMER_REAL, &often, NULL), 0);
    const int result = sheaf_loop_run(fixture->loop, SHEAF_NEVER);
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL), 0);
    assert_int_equal(result, -EINTR);
}

static void a_stack_uses_the_callers_allocator_and_gives_all_back(void **state)
{
    struct fixture *fixture = *state;
    struct test_heap heap = {0};
    struct sheaf_stack_options options = {
        .size = sizeof options,
        .allocate = test_heap_allocate,
        .context = &heap,
    };
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &fixture->stack), -EINVAL);
    options.release = test_heap_release;
    options.size = sizeof options.size;
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &fixture->stack), -EINVAL);
    options.size = sizeof options;
    heap.fail_from = 1;
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &fixture->stack), -ENOMEM);
    heap.fail_from = 0;
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &fixture->stack), 0);
    assert_true(heap.objects > 0);
    sheaf_loop_free(fixture->loop);
    fixture->loop = NULL;
    assert_int_equal(heap.objects, 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_idle_loop_returns_at_its_deadline_and_no_sooner),
        TEST(a_run_without_waiting_always_looks_at_descriptors),
        TEST(an_edge_is_reported_once),
        TEST(a_watch_without_events_ignores_a_hang_up),
        TEST(what_cannot_be_watched_is_refused_at_once),
        TEST(a_handler_may_free_watches_and_stacks),
        TEST(a_signal_ends_a_sleep),
        TEST(a_stack_uses_the_callers_allocator_and_gives_all_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
