/* The impairment, on a virtual clock. */
#include <errno.h>

#include "link/impair.h"
#include "rig.h"

#define PERCENT (IMPAIR_CERTAIN / 100)
#define WIRE_SIZE (RIG_HEADERS + RIG_MSS)
#define BURST 44 /* segments in a large frame */

/* The rate at which a full segment takes `time`. */
static uint64_t rate_for(uint64_t time)
{
    return WIRE_SIZE * 8 * SECOND / time;
}

static void start(struct rig *rig, struct impair_settings settings)
{
    rig_start(rig, (struct shape){0}, FAKE_ALL_OFFLOADS);
    assert_int_equal(link_impair(rig->link, &settings), 0);
}

/* Sends the numbered segments, in large frames of `burst` each. */
static void send_segments(struct rig *rig, size_t first, size_t count, size_t burst)
{
    for (size_t i = 0; i < count; i += burst)
        rig_send(rig, (uint32_t)((first + i) * RIG_MSS), MIN(burst, count - i) * RIG_MSS, RIG_MSS);
    link_flush(rig->link);
}

/* Notes when each segment leaves, counted from now, until all have. Returns how many frames. */
static size_t drain(struct rig *rig, uint64_t *left_at, size_t count)
{
    struct runtime *runtime = &rig->pool_fixture.runtime;
    const uint64_t began = runtime->now;
    size_t frames = 0;
    for (size_t i = 0; i < count; i++)
        left_at[i] = NEVER;
    for (;;) {
        for (; rig->fake.sent.head; frames++) {
            const struct reading reading = rig_take(rig);
            for (size_t at = reading.offset; at < reading.offset + reading.length; at += RIG_MSS) {
                assert_true(at / RIG_MSS < count && left_at[at / RIG_MSS] == NEVER);
                left_at[at / RIG_MSS] = runtime->now - began;
            }
        }
        if (!link_is_sending(rig->link))
            return frames;
        assert_int_not_equal(runtime->timers.next, NEVER);
        pool_fixture_advance(&rig->pool_fixture, runtime->timers.next - runtime->now);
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
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = 11 * MILLISECOND});
    send_segments(&rig, 0, BURST, BURST);
    assert_int_equal(drain(&rig, left_at, BURST), 1);
    assert_int_equal(count_equal(left_at, BURST, 11 * MILLISECOND), BURST);
    assert_int_equal(counters_total_copied(rig.counters), 0);
    rig_finish(&rig);
}

static void the_rate_counts_the_headers_of_every_segment(void **state)
{
    (void)state;
    uint64_t left_at[BURST];
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = rate_for(MILLISECOND), .delay = SECOND});
    pool_fixture_advance(&rig.pool_fixture, SECOND); /* an idle bottleneck saves nothing up */
    send_segments(&rig, 0, BURST, BURST);
    assert_int_equal(drain(&rig, left_at, BURST), BURST);
    for (size_t i = 0; i < BURST; i++)
        assert_int_equal(left_at[i], SECOND + (i + 1) * MILLISECOND);
    rig_finish(&rig);
}

static void at_high_rates_segments_leave_together_and_never_early(void **state)
{
    (void)state;
    const uint64_t rate = 2100000000; /* a segment takes no whole number of nanoseconds */
    uint64_t left_at[20 * BURST];
    const size_t count = ARRAY_LENGTH(left_at);
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = rate, .queue = 4 * MIB});
    send_segments(&rig, 0, count, BURST);
    assert_int_equal(drain(&rig, left_at, count), 20 * 3);
    for (size_t i = 0; i < count; i++) {
        const uint64_t due = (i + 1) * WIRE_SIZE * 8 * SECOND / rate;
        assert_in_range(left_at[i], due, due + IMPAIR_QUANTUM);
    }
    assert_int_equal(left_at[count - 1], count * WIRE_SIZE * 8 * SECOND / rate);
    rig_finish(&rig);
}

static void a_full_queue_drops_the_tail_and_never_pushes_back(void **state)
{
    (void)state;
    uint64_t left_at[2 * BURST];
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = rate_for(MILLISECOND), .queue = 10 * WIRE_SIZE});
    send_segments(&rig, 0, BURST, BURST);
    assert_true(link_has_room(rig.link));
    pool_fixture_advance(&rig.pool_fixture, 3 * MILLISECOND);
    send_segments(&rig, BURST, BURST, 1);
    drain(&rig, left_at, 2 * BURST);
    for (size_t i = 0; i < 2 * BURST; i++)
        assert_int_equal(left_at[i] != NEVER, i < 10 || (i >= BURST && i < BURST + 3));
    assert_int_equal(rig.counters->dropped[DROP_IMPAIR_QUEUE], 2 * BURST - 13);
    rig_finish(&rig);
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
        struct rig rig;
        start(&rig, (struct impair_settings){.rate = rate_for(MILLISECOND),
                                             .delay = cases[i].delay,
                                             .queue = cases[i].queue});
        send_segments(&rig, 0, 400, BURST);
        assert_int_equal(rig.counters->dropped[DROP_IMPAIR_QUEUE], 400 - cases[i].passing);
        rig_finish(&rig);
    }
}

#define MANY 4400

static size_t lose_some(uint64_t seed, size_t burst, uint64_t *left_at)
{
    struct rig rig;
    start(&rig, (struct impair_settings){.loss = 5 * PERCENT, .seed = seed});
    send_segments(&rig, 0, MANY, burst);
    const size_t frames = drain(&rig, left_at, MANY);
    const size_t lost = count_equal(left_at, MANY, NEVER);
    assert_in_range(lost, 170, 270);
    assert_int_equal(rig.counters->dropped[DROP_IMPAIR_LOSS], lost);
    rig_finish(&rig);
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
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = SECOND, .reorder = 5 * PERCENT});
    send_segments(&rig, 0, MANY, BURST);
    drain(&rig, left_at, MANY);
    const size_t late = count_equal(left_at, MANY, SECOND + IMPAIR_REORDER_TIME);
    assert_in_range(late, 170, 270);
    assert_int_equal(count_equal(left_at, MANY, SECOND), MANY - late);
    rig_finish(&rig);
}

static void reordering_shows_on_a_slow_path_too(void **state)
{
    (void)state;
    uint64_t left_at[100];
    size_t passed = 0;
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = rate_for(SECOND), .reorder = 10 * PERCENT});
    send_segments(&rig, 0, ARRAY_LENGTH(left_at), BURST);
    drain(&rig, left_at, ARRAY_LENGTH(left_at));
    for (size_t i = 3; i < ARRAY_LENGTH(left_at); i++)
        passed += left_at[i] < left_at[i - 3];
    assert_in_range(passed, 3, 20);
    rig_finish(&rig);
}

static void due_frames_wait_for_the_driver_without_a_timer(void **state)
{
    (void)state;
    const size_t count = LINK_QUEUE_FRAMES + 100;
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = MILLISECOND});
    rig.fake.room = 0;
    send_segments(&rig, 0, count, 1);
    pool_fixture_advance(&rig.pool_fixture, SECOND);
    assert_int_equal(rig.pool_fixture.runtime.timers.next, NEVER);
    assert_true(link_has_room(rig.link));
    while (link_is_sending(rig.link)) {
        rig.fake.room = 1000;
        link_flush(rig.link);
    }
    for (size_t i = 0; i < count; i++)
        assert_int_equal(rig_take(&rig).offset, i * RIG_MSS);
    rig_finish(&rig);
}

static void forward(void *upper, struct packet *packet)
{
    link_send(upper, packet);
}

static void a_relay_returns_loans_at_once_and_cuts_for_a_plain_port(void **state)
{
    (void)state;
    static const struct link_upcalls relay = {.receive = forward};
    uint64_t left_at[BURST];
    struct fake_link entrance;
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = MILLISECOND, .loss = 10 * PERCENT});
    rig.link->device->caps.offloads = 0;
    rig.kind = STORE_PEER;
    fake_link_init(&entrance, rig.pool, LINK_MTU_DEFAULT, 0);
    entrance.link.upcalls = &relay;
    entrance.link.upper = rig.link;
    link_deliver(&entrance.link, rig_frame(&rig, 0, BURST * RIG_MSS, RIG_MSS));
    assert_int_equal(rig.external.released, rig.external.lent);
    const size_t survivors = BURST - rig.counters->dropped[DROP_IMPAIR_LOSS];
    assert_in_range(survivors, 30, BURST - 1);
    assert_int_equal(drain(&rig, left_at, BURST), survivors);
    assert_int_equal(rig.counters->copied[COPY_KEEP], survivors * RIG_MSS);
    link_destroy(&entrance.link);
    rig_finish(&rig);
}

/* Sends `count` frames that share the bytes of `model`, and frees that. */
static void send_clones(struct rig *rig, struct packet *model, size_t count, uint64_t interval)
{
    for (size_t i = 0; i < count; i++) {
        struct packet *clone = packet_new(rig->pool);
        struct cursor cursor = chain_start(&model->chain);
        *clone = *model;
        clone->chain = (struct chain){0};
        assert_true(chain_share(rig->pool, &clone->chain, &cursor, model->chain.length));
        link_send(rig->link, clone);
        pool_fixture_advance(&rig->pool_fixture, interval);
        fake_link_discard(&rig->fake);
    }
    packet_free(rig->pool, model);
}

static void a_200_ms_path_at_2_gbits_with_a_full_queue_loses_nothing(void **state)
{
    (void)state;
    const uint64_t frame_time = BURST * WIRE_SIZE * 4;
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = 2000000000, .delay = 200 * MILLISECOND});
    send_clones(&rig, rig_frame(&rig, 0, BURST * RIG_MSS, RIG_MSS), 1490, 0);
    send_clones(&rig, rig_frame(&rig, 0, BURST * RIG_MSS, RIG_MSS), 1000, frame_time);
    assert_int_equal(counters_total_dropped(rig.counters), 0);
    rig_finish(&rig);
}

static void what_it_holds_is_bounded(void **state)
{
    (void)state;
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = SECOND});
    send_clones(&rig, rig_frame(&rig, 0, 1, 0), IMPAIR_HELD_FRAMES + 1, 0);
    assert_int_equal(rig.counters->dropped[DROP_IMPAIR_QUEUE], 1);
    rig_finish(&rig);

    start(&rig, (struct impair_settings){.delay = SECOND});
    send_clones(&rig, rig_frame(&rig, 0, 32 * KIB - RIG_HEADERS, RIG_MSS),
                IMPAIR_HELD_BYTES / (32 * KIB) + 1, 0);
    assert_int_equal(rig.counters->dropped[DROP_IMPAIR_QUEUE], 23);
    rig_finish(&rig);
}

static void going_down_empties_the_path(void **state)
{
    (void)state;
    uint64_t left_at[1];
    struct rig rig;
    start(&rig, (struct impair_settings){.rate = rate_for(MILLISECOND)});
    send_segments(&rig, 0, 5, 1);
    link_set_down(rig.link->device, "unplugged");
    assert_int_equal(rig.counters->dropped[DROP_LINK_DOWN], 5);
    link_set_up(rig.link->device, &rig.link->device->caps);
    send_segments(&rig, 0, 1, 1);
    drain(&rig, left_at, 1);
    assert_int_equal(left_at[0], MILLISECOND);
    rig_finish(&rig);
}

static void a_shorter_delay_neither_passes_nor_strands_what_is_under_way(void **state)
{
    (void)state;
    uint64_t left_at[2];
    struct rig rig;
    start(&rig, (struct impair_settings){.delay = SECOND});
    send_segments(&rig, 0, 1, 1);
    assert_int_equal(link_impair(rig.link, &(struct impair_settings){.delay = MILLISECOND}), 0);
    send_segments(&rig, 1, 1, 1);
    drain(&rig, left_at, 2);
    assert_int_equal(count_equal(left_at, 2, SECOND), 2);
    rig_finish(&rig);
}

static void bad_or_empty_settings_leave_the_link_alone(void **state)
{
    (void)state;
    struct rig rig;
    start(&rig, (struct impair_settings){0});
    assert_int_equal(link_impair(rig.link, &(struct impair_settings){.delay = NEVER}), -EINVAL);
    assert_int_equal(link_impair(rig.link, &(struct impair_settings){.loss = UINT32_MAX}), -EINVAL);
    rig.pool_fixture.heap.fail_from = 1;
    assert_int_equal(link_impair(rig.link, &(struct impair_settings){.delay = 1}), -ENOMEM);
    assert_null(rig.link->impairment);
    rig_finish(&rig);
}

static void each_failing_allocation_is_a_counted_drop(void **state)
{
    (void)state;
    uint64_t left_at[3];
    size_t frames = 0;
    for (uint64_t failing = 1; frames < 3; failing++) {
        struct rig rig;
        start(&rig, (struct impair_settings){.rate = rate_for(MILLISECOND)});
        rig.kind = STORE_PEER;
        struct packet *packet = rig_frame(&rig, 0, 3 * RIG_MSS, RIG_MSS);
        rig.pool_fixture.heap.fail_from = rig.pool_fixture.heap.allocations + failing;
        link_send(rig.link, packet);
        frames = drain(&rig, left_at, 3);
        assert_int_equal(frames + rig.counters->dropped[DROP_NO_MEMORY], 3);
        rig_finish(&rig);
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
        cmocka_unit_test(a_relay_returns_loans_at_once_and_cuts_for_a_plain_port),
        cmocka_unit_test(a_200_ms_path_at_2_gbits_with_a_full_queue_loses_nothing),
        cmocka_unit_test(what_it_holds_is_bounded),
        cmocka_unit_test(going_down_empties_the_path),
        cmocka_unit_test(a_shorter_delay_neither_passes_nor_strands_what_is_under_way),
        cmocka_unit_test(bad_or_empty_settings_leave_the_link_alone),
        cmocka_unit_test(each_failing_allocation_is_a_counted_drop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
