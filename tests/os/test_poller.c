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
    struct probe *rival; /* whose events the handler sets to `rival_events` */
    unsigned rival_events;
};

struct scene {
    struct poller *poller;
    struct probe probes[2];
};

static void on_ready(struct poller_watch *watch, unsigned events)
{
    struct probe *probe = CONTAINER_OF(watch, struct probe, watch);
    struct probe *rival = probe->rival;
    probe->calls++;
    probe->events = events;
    if (rival)
        assert_int_equal(
            poller_set(probe->poller, &rival->watch, rival->ends[0], probe->rival_events), 0);
}

static int set_up(void **state)
{
    struct scene *scene = test_calloc(1, sizeof *scene);
    assert_int_equal(poller_new(&scene->poller), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(scene->probes); i++) {
        struct probe *probe = &scene->probes[i];
        probe->watch.ready = on_ready;
        probe->poller = scene->poller;
        assert_int_equal(pipe(probe->ends), 0);
        assert_int_equal(poller_set(scene->poller, &probe->watch, probe->ends[0], POLLER_READABLE),
                         0);
    }
    *state = scene;
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    poller_free(scene->poller);
    for (size_t i = 0; i < ARRAY_LENGTH(scene->probes); i++) {
        close(scene->probes[i].ends[0]);
        close(scene->probes[i].ends[1]);
    }
    test_free(scene);
    return 0;
}

static void poke(const struct probe *probe)
{
    assert_int_equal(write(probe->ends[1], "x", 1), 1);
}

static void a_level_watch_repeats_and_an_edge_watch_does_not(void **state)
{
    struct scene *scene = *state;
    struct probe *level = &scene->probes[0];
    struct probe *edge = &scene->probes[1];
    assert_int_equal(
        poller_set(scene->poller, &edge->watch, edge->ends[0], POLLER_READABLE | POLLER_EDGE), 0);
    assert_int_equal(poller_wait(scene->poller, 0), 0);
    poke(level);
    poke(edge);
    assert_int_equal(poller_wait(scene->poller, NEVER), 2);
    assert_int_equal(poller_wait(scene->poller, NEVER), 1);
    assert_int_equal(level->calls, 2);
    assert_int_equal(edge->calls, 1);
    assert_int_equal(level->events, POLLER_READABLE);
}

static void assert_first_silences_second(struct scene *scene, unsigned rival_events)
{
    for (size_t i = 0; i < 2; i++) {
        scene->probes[i].rival = &scene->probes[1 - i];
        scene->probes[i].rival_events = rival_events;
        poke(&scene->probes[i]);
    }
    assert_int_equal(poller_wait(scene->poller, 0), 1);
    assert_int_equal(scene->probes[0].calls + scene->probes[1].calls, 1);
}

static void a_watch_ended_during_dispatch_does_not_run(void **state)
{
    assert_first_silences_second(*state, 0);
}

static void a_watch_changed_during_dispatch_hears_only_what_it_now_asks(void **state)
{
    assert_first_silences_second(*state, POLLER_WRITABLE);
}

static void a_watch_moves_to_another_descriptor(void **state)
{
    struct scene *scene = *state;
    struct probe *probe = &scene->probes[0];
    poke(probe);
    assert_int_equal(poller_set(scene->poller, &probe->watch, probe->ends[1], POLLER_WRITABLE), 0);
    assert_int_equal(poller_wait(scene->poller, 0), 1);
    assert_int_equal(probe->events, POLLER_WRITABLE);
}

static void a_hang_up_comes_unasked(void **state)
{
    struct scene *scene = *state;
    struct probe *probe = &scene->probes[0];
    close(probe->ends[1]);
    probe->ends[1] = -1;
    assert_int_equal(poller_wait(scene->poller, 0), 1);
    assert_int_equal(probe->events, POLLER_FAILED);
}

static void a_refused_watch_stays_unwatched(void **state)
{
    struct scene *scene = *state;
    struct poller_watch watch = {.ready = on_ready};
    assert_int_equal(poller_set(scene->poller, &watch, -1, POLLER_READABLE), -EBADF);
    assert_int_equal(watch.events, 0);
}

static void a_time_out_owes_nothing_to_earlier_waits(void **state)
{
    static const uint64_t interrupted[] = {1, 100 * MICROSECOND, 3600 * SECOND, NEVER - 1};
    struct scene *scene = *state;
    for (size_t i = 0; i < ARRAY_LENGTH(interrupted); i++) {
        char byte;
        poke(&scene->probes[0]);
        assert_int_equal(poller_wait(scene->poller, interrupted[i]), 1);
        assert_int_equal(read(scene->probes[0].ends[0], &byte, 1), 1);

        const uint64_t start = sheaf_now();
        assert_int_equal(poller_wait(scene->poller, 2 * MILLISECOND), 0);
        assert_true(sheaf_now() - start >= 2 * MILLISECOND);
        struct pollfd outer = {.fd = poller_fd(scene->poller), .events = POLLIN};
        assert_int_equal(poller_wait(scene->poller, 0), 0);
        assert_int_equal(poll(&outer, 1, 0), 0);
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_level_watch_repeats_and_an_edge_watch_does_not),
        TEST(a_watch_ended_during_dispatch_does_not_run),
        TEST(a_watch_changed_during_dispatch_hears_only_what_it_now_asks),
        TEST(a_watch_moves_to_another_descriptor),
        TEST(a_hang_up_comes_unasked),
        TEST(a_refused_watch_stays_unwatched),
        TEST(a_time_out_owes_nothing_to_earlier_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
