/* The impairment, on a virtual clock. */
#include <errno.h>

#include "link/impair.h"
#include "link/link_fixture.h"

#define PERCENT (IMPAIR_CERTAIN / 100)
#define WIRE_SIZE (FIXTURE_HEADERS + FIXTURE_MSS)
#define BURST 44 /* segments in a large frame */

/* The rate at which a full segment takes `time`. */
static uint64_t rate_for(uint64_t time)
{
    return WIRE_SIZE * 8 * SECOND / time;
}

static void start(struct fixture *fixture, struct impair_settings settings)
{
    fixture_start(fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    assert_int_equal(link_impair(fixture->link, &settings), 0);
}

/* Sends the numbered segments, in large frames of `burst` each. */
static void send_segments(struct fixture *fixture, size_t first, size_t count, size_t burst)
{
    for (size_t i = 0; i < count; i += burst)
        fixture_send(fixture, (uint32_t)((first + i) * FIXTURE_MSS),
                     MIN(burst, count - i) * FIXTURE_MSS, FIXTURE_MSS);
    link_flush(fixture->link);
}

/* Notes when each segment leaves, counted from now, until all have. Returns how many frames. */
static size_t drain(struct fixture *fixture, uint64_t *left_at, size_t count)
{
    struct runtime *runtime = &fixture->pool_fixture.runtime;
    const uint64_t began = runtime->now;
    size_t frames = 0;
    for (size_t i = 0; i < count; i++)
        left_at[i] = NEVER;
    for (;;) {
        for (; fixture->fake.sent.head; frames++) {
            const struct reading reading = fixture_take(fixture);
            for (size_t at = reading.offset; at < reading.offset + reading.length;
                 at += FIXTURE_MSS) {
                assert_true(at / FIXTURE_MSS < count && left_at[at / FIXTURE_MSS] == NEVER);
                left_at[at / FIXTURE_MSS] = runtime->now - began;
            }
        }
        if (!link_is_sending(fixture->link))
            return frames;
        assert_int_not_equal(runtime->timers.next, NEVER);
        pool_fixture_advance(&fixture->pool_fixture, runtime->timers.next - runtime->now);
    }
}

static size_t count_equal(const uint64_t *times, size_t count, uint64_t time)
{
    size_t equal = 0;
    for (size_t i = 0; i < count; i++)
        equal += times[i] == time;
    return equal;
}

static void delay_is_exact_and_keeps_a_frame_whole_and_uncopied(void **state)
{
    (void)state;
    uint64_t left_at[BURST];
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = 11 * MILLISECOND});
    send_segments(&fixture, 0, BURST, BURST);
    assert_int_equal(drain(&fixture, left_at, BURST), 1);
    assert_int_equal(count_equal(left_at, BURST, 11 * MILLISECOND), BURST);
    assert_int_equal(counters_total_copied(fixture.counters), 0);
    fixture_finish(&fixture);
}

static void the_rate_counts_the_headers_of_every_segment(void **state)
{
    (void)state;
    uint64_t left_at[BURST];
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.rate = rate_for(MILLISECOND), .delay = SECOND});
    pool_fixture_advance(&fixture.pool_fixture, SECOND); /* an idle bottleneck saves nothing up */
    send_segments(&fixture, 0, BURST, BURST);
    assert_int_equal(drain(&fixture, left_at, BURST), BURST);
    for (size_t i = 0; i < BURST; i++)
        assert_int_equal(left_at[i], SECOND + (i + 1) * MILLISECOND);
    fixture_finish(&fixture);
}

static void at_high_rates_segments_leave_together_and_never_early(void **state)
{
    (void)state;
    const uint64_t rate = 2100000000; /* a segment takes no whole number of nanoseconds */
    uint64_t left_at[20 * BURST];
    const size_t count = ARRAY_LENGTH(left_at);
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.rate = rate, .queue = 4 * MIB});
    send_segments(&fixture, 0, count, BURST);
    assert_int_equal(drain(&fixture, left_at, count), 20 * 3);
    for (size_t i = 0; i < count; i++) {
        const uint64_t due = (i + 1) * WIRE_SIZE * 8 * SECOND / rate;
        assert_in_range(left_at[i], due, due + IMPAIR_QUANTUM);
    }
    assert_int_equal(left_at[count - 1], count * WIRE_SIZE * 8 * SECOND / rate);
    fixture_finish(&fixture);
}

static void a_full_queue_drops_the_tail_and_never_pushes_back(void **state)
{
    (void)state;
    uint64_t left_at[2 * BURST];
    struct fixture fixture;
    start(&fixture,
          (struct impair_settings){.rate = rate_for(MILLISECOND), .queue = 10 * WIRE_SIZE});
    send_segments(&fixture, 0, BURST, BURST);
    assert_true(link_has_room(fixture.link));
    pool_fixture_advance(&fixture.pool_fixture, 3 * MILLISECOND);
    send_segments(&fixture, BURST, BURST, 1);
    drain(&fixture, left_at, 2 * BURST);
    for (size_t i = 0; i < 2 * BURST; i++)
        assert_int_equal(left_at[i] != NEVER, i < 10 || (i >= BURST && i < BURST + 3));
    assert_int_equal(fixture.counters->dropped[DROP_IMPAIR_QUEUE], 2 * BURST - 13);
    fixture_finish(&fixture);
}

static void the_queue_holds_a_round_trip_by_default_and_one_packet_at_least(void **state)
{
    (void)state;
    static const struct {
        uint64_t delay;
        size_t queue, passing;
    } cases[] = {
        {150 * MILLISECOND, 0, 300},
        {0, 0, IMPAIR_QUEUE_MIN / WIRE_SIZE},
        {0, 1, 1},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct fixture fixture;
        start(&fixture, (struct impair_settings){.rate = rate_for(MILLISECOND),
                                                 .delay = cases[i].delay,
                                                 .queue = cases[i].queue});
        send_segments(&fixture, 0, 400, BURST);
        assert_int_equal(fixture.counters->dropped[DROP_IMPAIR_QUEUE], 400 - cases[i].passing);
        fixture_finish(&fixture);
    }
}

#define MANY 4400

static size_t lose_some(uint64_t seed, size_t burst, uint64_t *left_at)
{
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.loss = 5 * PERCENT, .seed = seed});
    send_segments(&fixture, 0, MANY, burst);
    const size_t frames = drain(&fixture, left_at, MANY);
    const size_t lost = count_equal(left_at, MANY, NEVER);
    assert_in_range(lost, 170, 270);
    assert_int_equal(fixture.counters->dropped[DROP_IMPAIR_LOSS], lost);
    fixture_finish(&fixture);
    return frames;
}

static void a_seed_loses_the_same_segments_however_they_are_framed(void **state)
{
    (void)state;
    static uint64_t large[MANY];
    static uint64_t small[MANY];
    const size_t frames = lose_some(1, BURST, large);
    size_t runs = 0;
    for (size_t i = 0; i < MANY; i++)
        runs += large[i] != NEVER && (i % BURST == 0 || large[i - 1] == NEVER);
    assert_int_equal(frames, runs);
    lose_some(1, 1, small);
    assert_memory_equal(large, small, sizeof large);
    lose_some(2, 1, small);
    assert_memory_not_equal(large, small, sizeof large);
}

static void reordered_segments_are_passed_and_none_is_lost(void **state)
{
    (void)state;
    static uint64_t left_at[MANY];
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = SECOND, .reorder = 5 * PERCENT});
    send_segments(&fixture, 0, MANY, BURST);
    drain(&fixture, left_at, MANY);
    const size_t late = count_equal(left_at, MANY, SECOND + IMPAIR_REORDER_TIME);
    assert_in_range(late, 170, 270);
    assert_int_equal(count_equal(left_at, MANY, SECOND), MANY - late);
    fixture_finish(&fixture);
}

static void reordering_shows_on_a_slow_path_too(void **state)
{
    (void)state;
    uint64_t left_at[100];
    size_t passed = 0;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.rate = rate_for(SECOND), .reorder = 10 * PERCENT});
    send_segments(&fixture, 0, ARRAY_LENGTH(left_at), BURST);
    drain(&fixture, left_at, ARRAY_LENGTH(left_at));
    for (size_t i = 3; i < ARRAY_LENGTH(left_at); i++)
        passed += left_at[i] < left_at[i - 3];
    assert_in_range(passed, 3, 20);
    fixture_finish(&fixture);
}

static void due_frames_wait_for_the_driver_without_a_timer(void **state)
{
    (void)state;
    const size_t count = LINK_QUEUE_FRAMES + 100;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = MILLISECOND});
    fixture.fake.room = 0;
    send_segments(&fixture, 0, count, 1);
    pool_fixture_advance(&fixture.pool_fixture, SECOND);
    assert_int_equal(fixture.pool_fixture.runtime.timers.next, NEVER);
    assert_true(link_has_room(fixture.link));
    while (link_is_sending(fixture.link)) {
        fixture.fake.room = 1000;
        link_flush(fixture.link);
    }
    for (size_t i = 0; i < count; i++)
        assert_int_equal(fixture_take(&fixture).offset, i * FIXTURE_MSS);
    fixture_finish(&fixture);
}

static void forward(void *upper, struct packet *packet)
{
    link_send(upper, packet);
}

static void a_relay_copies_out_at_once_and_segments_for_a_plain_port(void **state)
{
    (void)state;
    static const struct link_upcalls relay = {.receive = forward};
    uint64_t left_at[BURST];
    struct fake_link entrance;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = MILLISECOND, .loss = 10 * PERCENT});
    fixture.link->device->caps.offloads = 0;
    fixture.kind = STORE_PEER;
    fake_link_init(&entrance, fixture.pool, LINK_MTU_DEFAULT, 0);
    entrance.link.upcalls = &relay;
    entrance.link.upper = fixture.link;
    link_deliver(&entrance.link, fixture_frame(&fixture, 0, BURST * FIXTURE_MSS, FIXTURE_MSS));
    assert_int_equal(fixture.external.released, fixture.external.lent);
    const size_t survivors = BURST - fixture.counters->dropped[DROP_IMPAIR_LOSS];
    assert_in_range(survivors, 30, BURST - 1);
    assert_int_equal(drain(&fixture, left_at, BURST), survivors);
    assert_int_equal(fixture.counters->copied[COPY_KEEP], survivors * FIXTURE_MSS);
    link_destroy(&entrance.link);
    fixture_finish(&fixture);
}

/* Sends `count` frames that share the bytes of `model`, and frees that. */
static void send_clones(struct fixture *fixture, struct packet *model, size_t count,
                        uint64_t interval)
{
    for (size_t i = 0; i < count; i++) {
        struct packet *clone = packet_new(fixture->pool);
        struct cursor cursor = chain_start(&model->chain);
        *clone = *model;
        clone->chain = (struct chain){0};
        assert_true(chain_share(fixture->pool, &clone->chain, &cursor, model->chain.length));
        link_send(fixture->link, clone);
        pool_fixture_advance(&fixture->pool_fixture, interval);
        fake_link_discard(&fixture->fake);
    }
    packet_free(fixture->pool, model);
}

static void a_200_ms_path_at_2_gbits_with_a_full_queue_loses_nothing(void **state)
{
    (void)state;
    const uint64_t frame_time = BURST * WIRE_SIZE * 4;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.rate = 2000000000, .delay = 200 * MILLISECOND});
    send_clones(&fixture, fixture_frame(&fixture, 0, BURST * FIXTURE_MSS, FIXTURE_MSS), 1490, 0);
    send_clones(&fixture, fixture_frame(&fixture, 0, BURST * FIXTURE_MSS, FIXTURE_MSS), 1000,
                frame_time);
    assert_int_equal(counters_total_dropped(fixture.counters), 0);
    fixture_finish(&fixture);
}

static void what_it_holds_is_bounded(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = SECOND});
    send_clones(&fixture, fixture_frame(&fixture, 0, 1, 0), IMPAIR_HELD_FRAMES + 1, 0);
    assert_int_equal(fixture.counters->dropped[DROP_IMPAIR_QUEUE], 1);
    fixture_finish(&fixture);

    start(&fixture, (struct impair_settings){.delay = SECOND});
    send_clones(&fixture, fixture_frame(&fixture, 0, 32 * KIB - FIXTURE_HEADERS, FIXTURE_MSS),
                IMPAIR_HELD_BYTES / (32 * KIB) + 1, 0);
    assert_int_equal(fixture.counters->dropped[DROP_IMPAIR_QUEUE], 23);
    fixture_finish(&fixture);
}

static void going_down_empties_the_path(void **state)
{
    (void)state;
    uint64_t left_at[1];
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.rate = rate_for(MILLISECOND)});
    send_segments(&fixture, 0, 5, 1);
    link_set_down(fixture.link->device, "unplugged");
    assert_int_equal(fixture.counters->dropped[DROP_LINK_DOWN], 5);
    link_set_up(fixture.link->device, &fixture.link->device->caps);
    send_segments(&fixture, 0, 1, 1);
    drain(&fixture, left_at, 1);
    assert_int_equal(left_at[0], MILLISECOND);
    fixture_finish(&fixture);
}

static void a_shorter_delay_neither_passes_nor_strands_what_is_under_way(void **state)
{
    (void)state;
    uint64_t left_at[2];
    struct fixture fixture;
    start(&fixture, (struct impair_settings){.delay = SECOND});
    send_segments(&fixture, 0, 1, 1);
    assert_int_equal(link_impair(fixture.link, &(struct impair_settings){.delay = MILLISECOND}), 0);
    send_segments(&fixture, 1, 1, 1);
    drain(&fixture, left_at, 2);
    assert_int_equal(count_equal(left_at, 2, SECOND), 2);
    fixture_finish(&fixture);
}

static void bad_or_empty_settings_leave_the_link_alone(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, (struct impair_settings){0});
    assert_int_equal(link_impair(fixture.link, &(struct impair_settings){.delay = NEVER}), -EINVAL);
    assert_int_equal(link_impair(fixture.link, &(struct impair_settings){.loss = UINT32_MAX}),
                     -EINVAL);
    fixture.pool_fixture.heap.fail_from = 1;
    assert_int_equal(link_impair(fixture.link, &(struct impair_settings){.delay = 1}), -ENOMEM);
    assert_null(fixture.link->impairment);
    fixture_finish(&fixture);
}

static void each_failing_allocation_is_a_counted_drop(void **state)
{
    (void)state;
    uint64_t left_at[3];
    size_t frames = 0;
    for (uint64_t failing = 1; frames < 3; failing++) {
        struct fixture fixture;
        start(&fixture, (struct impair_settings){.rate = rate_for(MILLISECOND)});
        fixture.kind = STORE_PEER;
        struct packet *packet = fixture_frame(&fixture, 0, 3 * FIXTURE_MSS, FIXTURE_MSS);
        fixture.pool_fixture.heap.fail_from = fixture.pool_fixture.heap.allocations + failing;
        link_send(fixture.link, packet);
        frames = drain(&fixture, left_at, 3);
        assert_int_equal(frames + fixture.counters->dropped[DROP_NO_MEMORY], 3);
        fixture_finish(&fixture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delay_is_exact_and_keeps_a_frame_whole_and_uncopied),
        cmocka_unit_test(the_rate_counts_the_headers_of_every_segment),
        cmocka_unit_test(at_high_rates_segments_leave_together_and_never_early),
        cmocka_unit_test(a_full_queue_drops_the_tail_and_never_pushes_back),
        cmocka_unit_test(the_queue_holds_a_round_trip_by_default_and_one_packet_at_least),
        cmocka_unit_test(a_seed_loses_the_same_segments_however_they_are_framed),
        cmocka_unit_test(reordered_segments_are_passed_and_none_is_lost),
        cmocka_unit_test(reordering_shows_on_a_slow_path_too),
        cmocka_unit_test(due_frames_wait_for_the_driver_without_a_timer),
        cmocka_unit_test(a_relay_copies_out_at_once_and_segments_for_a_plain_port),
        cmocka_unit_test(a_200_ms_path_at_2_gbits_with_a_full_queue_loses_nothing),
        cmocka_unit_test(what_it_holds_is_bounded),
        cmocka_unit_test(going_down_empties_the_path),
        cmocka_unit_test(a_shorter_delay_neither_passes_nor_strands_what_is_under_way),
        cmocka_unit_test(bad_or_empty_settings_leave_the_link_alone),
        cmocka_unit_test(each_failing_allocation_is_a_counted_drop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
