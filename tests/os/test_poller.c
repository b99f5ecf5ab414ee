/* The poller, on pipes. */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/util.h"
#include "os/clock.h"
#include "os/poller.h"
#include "support/check.h"

struct probe {
    struct poller_watch watch;
    struct poller *poller;
    int ends[2];
    unsigned calls;
    unsigned events;
    struct probe *other; /* whose events the handler sets to `rival_events` */
    unsigned other_events;
};

struct fixture {
    struct poller *poller;
    struct probe probes[2];
};

static void on_ready(struct poller_watch *watch, unsigned events)
{
    struct probe *probe = CONTAINER_OF(watch, struct probe, watch);
    struct probe *other = probe->other;
    probe->calls++;
    probe->events = events;
    if (other)
        assert_int_equal(
            poller_set(probe->poller, &other->watch, other->ends[0], probe->other_events), 0);
}

static int set_up(void **state)
{
    struct fixture *fixture = test_calloc(1, sizeof *fixture);
    assert_int_equal(poller_new(&fixture->poller), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(fixture->probes); i++) {
        struct probe *probe = &fixture->probes[i];
        probe->watch.ready = on_ready;
        probe->poller = fixture->poller;
        assert_int_equal(pipe(probe->ends), 0);
        assert_int_equal(
            poller_set(fixture->poller, &probe->watch, probe->ends[0], POLLER_READABLE), 0);
    }
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    poller_free(fixture->poller);
    for (size_t i = 0; i < ARRAY_LENGTH(fixture->probes); i++) {
        close(fixture->probes[i].ends[0]);
        close(fixture->probes[i].ends[1]);
    }
    test_free(fixture);
    return 0;
}

static void make_readable(const struct probe *probe)
{
    assert_int_equal(write(probe->ends[1], "x", 1), 1);
}

static void a_level_watch_repeats_and_an_edge_watch_does_not(void **state)
{
    struct fixture *fixture = *state;
    struct probe *level = &fixture->probes[0];
    struct probe *edge = &fixture->probes[1];
    assert_int_equal(
        poller_set(fixture->poller, &edge->watch, edge->ends[0], POLLER_READABLE | POLLER_EDGE), 0);
    assert_int_equal(poller_wait(fixture->poller, 0), 0);
    make_readable(level);
    make_readable(edge);
    assert_int_equal(poller_wait(fixture->poller, NEVER), 2);
    assert_int_equal(poller_wait(fixture->poller, NEVER), 1);
    assert_int_equal(level->calls, 2);
    assert_int_equal(edge->calls, 1);
    assert_int_equal(level->events, POLLER_READABLE);
}

static void assert_first_silences_second(struct fixture *fixture, unsigned other_events)
{
    for (size_t i = 0; i < 2; i++) {
        fixture->probes[i].other = &fixture->probes[1 - i];
        fixture->probes[i].other_events = other_events;
        make_readable(&fixture->probes[i]);
    }
    assert_int_equal(poller_wait(fixture->poller, 0), 1);
    assert_int_equal(fixture->probes[0].calls + fixture->probes[1].calls, 1);
}

static void a_watch_ended_during_dispatch_does_not_run(void **state)
{
    assert_first_silences_second(*state, 0);
}

static void a_watch_changed_during_dispatch_gets_only_its_new_events(void **state)
{
    assert_first_silences_second(*state, POLLER_WRITABLE);
}

static void a_watch_moves_to_another_descriptor(void **state)
{
    struct fixture *fixture = *state;
    struct probe *probe = &fixture->probes[0];
    make_readable(probe);
    assert_int_equal(poller_set(fixture->poller, &probe->watch, probe->ends[1], POLLER_WRITABLE),
                     0);
    assert_int_equal(poller_wait(fixture->poller, 0), 1);
    assert_int_equal(probe->events, POLLER_WRITABLE);
}

static void a_hang_up_is_always_reported(void **state)
{
    struct fixture *fixture = *state;
    struct probe *probe = &fixture->probes[0];
    close(probe->ends[1]);
    probe->ends[1] = -1;
    assert_int_equal(poller_wait(fixture->poller, 0), 1);
    assert_int_equal(probe->events, POLLER_FAILED);
}

static void a_refused_watch_stays_unwatched(void **state)
{
    struct fixture *fixture = *state;
    struct poller_watch watch = {.ready = on_ready};
    assert_int_equal(poller_set(fixture->poller, &watch, -1, POLLER_READABLE), -EBADF);
    assert_int_equal(watch.events, 0);
}

static void a_timeout_does_not_depend_on_earlier_waits(void **state)
{
    static const uint64_t interrupted[] = {1, 100 * MICROSECOND, 3600 * SECOND, NEVER - 1};
    struct fixture *fixture = *state;
    for (size_t i = 0; i < ARRAY_LENGTH(interrupted); i++) {
        char byte;
        make_readable(&fixture->probes[0]);
        assert_int_equal(poller_wait(fixture->poller, interrupted[i]), 1);
        assert_int_equal(read(fixture->probes[0].ends[0], &byte, 1), 1);

        const uint64_t start = sheaf_now();
        assert_int_equal(poller_wait(fixture->poller, 2 * MILLISECOND), 0);
        assert_true(sheaf_now() - start >= 2 * MILLISECOND);
        struct pollfd outer = {.fd = poller_fd(fixture->poller), .events = POLLIN};
        assert_int_equal(poller_wait(fixture->poller, 0), 0);
        assert_int_equal(poll(&outer, 1, 0), 0);
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_level_watch_repeats_and_an_edge_watch_does_not),
        TEST(a_watch_ended_during_dispatch_does_not_run),
        TEST(a_watch_changed_during_dispatch_gets_only_its_new_events),
        TEST(a_watch_moves_to_another_descriptor),
        TEST(a_hang_up_is_always_reported),
        TEST(a_refused_watch_stays_unwatched),
        TEST(a_timeout_does_not_depend_on_earlier_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
