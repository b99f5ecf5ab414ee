/* Tests CUBIC, HyStart++ and BBR against values from their specifications. */
#include "support/packet_script.h"
#include "support/pool_fixture.h"
#include "tcp/congestion.h"

#include <math.h>

#define SEGMENT 1000
#define RATE UINT64_C(10000000) /* so a round trip holds 1 MB */

static struct pool_fixture pool_fixture;
static struct congestion congestion;

static void begin(const struct congestion_algorithm *algorithm, uint32_t window)
{
    static uint64_t state[64];
    assert_true(algorithm->state_size <= sizeof state);
    pool_fixture_init(&pool_fixture);
    congestion = (struct congestion){.algorithm = algorithm,
                                     .state = memset(state, 0, sizeof state),
                                     .cwnd = window,
                                     .ssthresh = WINDOW_MAX,
                                     .segment_size = SEGMENT};
    algorithm->start(&congestion, &pool_fixture.runtime, RTT);
}

static void acknowledge(struct ack_sample sample)
{
    congestion.algorithm->acknowledged(&congestion, &pool_fixture.runtime, &sample);
}

static void reduce(void)
{
    congestion.algorithm->congested(&congestion, CA_RECOVERY);
    congestion.cwnd = congestion.ssthresh;
}

/* Acknowledges a whole window, in eight parts. */
static void cubic_round(uint64_t rtt)
{
    const uint32_t part = congestion.cwnd / 8;
    for (int i = 0; i < 8; i++)
        acknowledge((struct ack_sample){.rtt = rtt,
                                        .smoothed_rtt = rtt,
                                        .delivered = part,
                                        .starts_round = i == 0,
                                        .cwnd_limited = true});
    pool_fixture.runtime.now += rtt;
}

/* W(t) = C (t - K)^3 + W_max, with C = 0.4 segments. */
static void follow_curve(double w_max)
{
    const double turn = cbrt((w_max - congestion.cwnd) / SEGMENT / 0.4);
    for (int round = 1; round <= 150; round++) {
        acknowledge((struct ack_sample){
            .smoothed_rtt = RTT, .delivered = congestion.cwnd, .cwnd_limited = true});
        pool_fixture.runtime.now += RTT;
        const double expected = 0.4 * pow(round / 10.0 - turn, 3) * SEGMENT + w_max;
        assert_in_range(congestion.cwnd, (uint64_t)expected - SEGMENT,
                        (uint64_t)expected + SEGMENT);
    }
}

SCRIPT_TEST(cubic_cuts_to_seven_tenths_and_follows_its_curve)
{
    begin(&congestion_cubic, 10000000);
    reduce();
    assert_int_equal(congestion.ssthresh, 7000000);
    follow_curve(10000000);
    begin(&congestion_cubic, 1000000);
    reduce();
    follow_curve(1000000);
}

SCRIPT_TEST(cubic_converges_fast_after_a_second_loss)
{
    begin(&congestion_cubic, 1000000);
    reduce();
    reduce();
    assert_int_equal(congestion.ssthresh, 490000);
    follow_curve(700000 * 0.85);
}

SCRIPT_TEST(cubic_undo_restores_w_max)
{
    begin(&congestion_cubic, 1000000);
    reduce();
    reduce();
    congestion.cwnd = 700000;
    congestion.algorithm->undo(&congestion);
    follow_curve(1000000);
}

SCRIPT_TEST(cubic_keeps_two_segments)
{
    begin(&congestion_cubic, SEGMENT);
    reduce();
    assert_int_equal(congestion.ssthresh, 2 * SEGMENT);
}

SCRIPT_TEST(cubic_grows_like_reno_on_a_short_path)
{
    struct ack_sample sample = {.smoothed_rtt = MICROSECOND, .cwnd_limited = true};
    begin(&congestion_cubic, 10000);
    reduce();
    for (uint32_t expected = 7000; expected < 20000; expected += expected < 10000 ? 529 : SEGMENT) {
        assert_int_equal(congestion.cwnd, expected);
        sample.delivered = congestion.cwnd;
        acknowledge(sample);
    }
}

SCRIPT_TEST(cubic_grows_by_at_most_half_in_a_round)
{
    begin(&congestion_cubic, 100000);
    reduce();
    cubic_round(RTT);
    const uint32_t window = congestion.cwnd;
    pool_fixture.runtime.now += 3600 * SECOND;
    acknowledge((struct ack_sample){.delivered = window, .cwnd_limited = true});
    assert_int_equal(congestion.cwnd, window + window / 2);
}

SCRIPT_TEST(cubic_halves_for_each_idle_timeout)
{
    begin(&congestion_cubic, 80000);
    congestion.algorithm->resume(&congestion, RTO - 1, RTO);
    assert_int_equal(congestion.cwnd, 80000);
    congestion.algorithm->resume(&congestion, 2 * RTO, RTO);
    assert_int_equal(congestion.cwnd, 20000);
    congestion.algorithm->resume(&congestion, 99 * RTO, RTO);
    assert_int_equal(congestion.cwnd, 10000);
}

/* In hundredths, over one round. */
static uint64_t growth(uint64_t rtt)
{
    const uint64_t window = congestion.cwnd;
    cubic_round(rtt);
    return (congestion.cwnd * UINT64_C(100) + window / 2) / window - 100;
}

SCRIPT_TEST(hystart_needs_a_rise_of_an_eighth_within_4_to_16_ms)
{
    static const uint64_t cases[][2] = {{8, 4}, {80, 10}, {400, 16}};
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
        const uint64_t base = cases[i / 2][0] * MILLISECOND;
        const uint64_t risen = base + cases[i / 2][1] * MILLISECOND + i % 2 * 20000 - 10000;
        begin(&congestion_cubic, 16000);
        cubic_round(base);
        cubic_round(risen);
        assert_int_equal(growth(risen), i % 2 ? 25 : 100);
    }
}

static void leave_slow_start(void)
{
    begin(&congestion_cubic, 16000);
    cubic_round(RTT);
    cubic_round(2 * RTT);
    for (int round = 2; round <= 5; round++)
        assert_int_equal(growth(2 * RTT), 25);
    const uint32_t window = congestion.cwnd;
    cubic_round(2 * RTT);
    assert_int_equal(congestion.ssthresh, window);
}

SCRIPT_TEST(hystart_ends_slow_start_after_five_css_rounds)
{
    leave_slow_start();
    assert_in_range(growth(2 * RTT), 0, 2);
}

SCRIPT_TEST(hystart_leaves_later_slow_starts_alone)
{
    leave_slow_start();
    congestion.algorithm->resume(&congestion, 99 * RTO, RTO);
    assert_int_equal(growth(2 * RTT), 100);
}

SCRIPT_TEST(hystart_resumes_slow_start_when_the_delay_falls)
{
    begin(&congestion_cubic, 16000);
    cubic_round(RTT);
    cubic_round(2 * RTT);
    cubic_round(RTT);
    assert_int_equal(growth(RTT), 100);
    assert_int_equal(congestion.ssthresh, WINDOW_MAX);
}

/* Returns the pacing rate in thousandths of `rate`, without the margin of 1%. */
static uint64_t bbr_round(uint64_t rate, uint32_t in_flight)
{
    pool_fixture.runtime.now += RTT + 1;
    acknowledge((struct ack_sample){.rtt = RTT,
                                    .rate = rate,
                                    .delivered = 100000,
                                    .in_flight = in_flight,
                                    .starts_round = true});
    return congestion.pacing_rate * 100000 / 99 / rate;
}

static void fill_pipe(void)
{
    begin(&congestion_bbr, 10 * SEGMENT);
    assert_int_equal(congestion.pacing_rate, 288500);
    for (int round = 0; round < 3; round++)
        assert_int_equal(bbr_round(RATE, 3000000), 2885);
    assert_int_equal(bbr_round(RATE, 3000000), 347);
    assert_int_equal(bbr_round(RATE, 1100000), 347);
    assert_in_range(bbr_round(RATE, 1000000), 1000, 1250);
}

SCRIPT_TEST(bbr_stays_in_startup_while_the_rate_grows_by_a_quarter)
{
    begin(&congestion_bbr, 10 * SEGMENT);
    for (uint64_t rate = 409600; rate < 4000000; rate += rate / 4)
        assert_in_range(bbr_round(rate, 0), 2884, 2885);
}

SCRIPT_TEST(bbr_drains_then_cycles_its_gain_with_two_round_trips_of_window)
{
    static const uint64_t gains[] = {750, 1000, 1000, 1000, 1000, 1000, 1000, 1250};
    fill_pipe();
    for (int round = 0; congestion.pacing_rate <= RATE; round++) {
        assert_true(round < 8);
        bbr_round(RATE, 1500000);
    }
    for (size_t i = 0; i < 3 * ARRAY_LENGTH(gains); i++)
        assert_int_equal(bbr_round(RATE, 1500000), gains[i % 8]);
    assert_in_range(congestion.cwnd, 2000000, 2140000);
}

SCRIPT_TEST(bbr_remembers_a_rate_for_ten_rounds_that_tested_it)
{
    fill_pipe();
    for (int round = 0; round < 20; round++)
        acknowledge((struct ack_sample){.rate = 1, .starts_round = true, .app_limited = true});
    for (int round = 0; round < 9; round++)
        assert_true(bbr_round(RATE / 10, 1500000) >= 7500);
    assert_true(bbr_round(RATE / 10, 1500000) <= 1250);
}

SCRIPT_TEST(bbr_probes_the_round_trip_with_four_segments_every_ten_seconds)
{
    fill_pipe();
    for (int round = 7; round < 100; round++)
        bbr_round(RATE, 1500000);
    const uint32_t window = congestion.cwnd;
    assert_true(window >= 2000000);
    for (int round = 0; round < 3; round++) {
        bbr_round(RATE, 4 * SEGMENT);
        assert_int_equal(congestion.cwnd, round < 2 ? 4 * SEGMENT : window);
    }
}

SCRIPT_TEST(bbr_conserves_packets_in_a_recovery_and_then_restores_its_window)
{
    fill_pipe();
    const uint32_t window = congestion.cwnd;
    congestion.algorithm->congested(&congestion, CA_RECOVERY);
    acknowledge((struct ack_sample){
        .delivered = 1000, .lost = 5000, .in_flight = 50000, .ca_state = CA_RECOVERY});
    assert_int_equal(congestion.cwnd, 51000);
    acknowledge((struct ack_sample){.delivered = 1000});
    assert_int_equal(congestion.cwnd, window + 1000);
}

int main(void)
{
    return script_run();
}
