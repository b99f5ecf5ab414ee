/*
 * Implements BBR version 1, which paces at the measured bottleneck bandwidth and keeps about twice
 * the bandwidth-delay product in flight.
 */
#include "tcp/congestion.h"

/* Gains, in thousandths. */
#define UNIT 1000
#define STARTUP_GAIN 2885 /* 2 / ln 2 */
#define DRAIN_GAIN 347    /* its inverse */
#define PROBE_GAIN 1250
#define PROBE_DOWN_GAIN 750
#define CWND_GAIN 2000
#define PACING_MARGIN 990

#define RATE_ROUNDS 10
#define CYCLE_PHASES 8
#define FULL_BW_ROUNDS 3
#define SEGMENTS_MIN 4
#define RTT_LIFETIME (10 * SECOND)
#define RTT_PROBE_TIME (200 * MILLISECOND)
#define EXTRA_ACKED_ROUNDS 5
#define EXTRA_ACKED_TIME_MAX (100 * MILLISECOND)

enum mode {
    STARTUP,
    DRAIN,
    PROBE_BW,
    PROBE_RTT,
};

struct bbr {
    uint64_t round_rates[RATE_ROUNDS];
    uint64_t rate; /* the highest of those */
    uint64_t full_bw;
    uint64_t min_rtt; /* 0 until measured */
    uint64_t min_rtt_at;
    uint64_t cycle_started;
    uint64_t probe_ends;        /* 0 until the data in flight has shrunk for PROBE_RTT */
    uint64_t extra_acked_epoch; /* acknowledgements have been ahead of the rate since then */
    uint64_t epoch_acked;
    uint32_t extra_acked[2]; /* their greatest lead, in this and the previous few rounds */
    uint32_t rounds;
    uint32_t rate_slot;
    uint32_t saved_window;
    enum mode mode;
    uint8_t cycle_index;
    uint8_t full_bw_count;
    bool recovering;
    bool conserving; /* the first round of a recovery */
    bool probed_a_round;
    bool was_idle;
};

/* Microseconds keep the product inside 64 bits at any real rate. */
static uint64_t bytes_in(uint64_t rate, uint64_t time)
{
    return rate / 16 * (MIN(time, 60 * SECOND) / MICROSECOND + 1) / (1000000 / 16);
}

static bool is_pipe_full(const struct bbr *bbr)
{
    return bbr->full_bw_count >= FULL_BW_ROUNDS;
}

/* The bandwidth-delay product times `gain`, with room for the bursts held at both ends. */
static uint64_t target_flight(const struct congestion *congestion, uint64_t gain)
{
    const struct bbr *bbr = congestion->state;
    if (!bbr->min_rtt || !bbr->rate)
        return (uint64_t)INITIAL_SEGMENTS * congestion->segment_size;
    return bytes_in(bbr->rate, bbr->min_rtt) * gain / UNIT +
           3 * (uint64_t)congestion_burst(congestion, 64 * KIB);
}

static uint64_t pacing_gain(const struct bbr *bbr)
{
    if (bbr->mode == STARTUP)
        return STARTUP_GAIN;
    if (bbr->mode == DRAIN)
        return DRAIN_GAIN;
    if (bbr->mode == PROBE_RTT || bbr->cycle_index > 1)
        return UNIT;
    return bbr->cycle_index == 0 ? PROBE_GAIN : PROBE_DOWN_GAIN;
}

static void start(struct congestion *congestion, struct runtime *runtime, uint64_t rtt)
{
    struct bbr *bbr = congestion->state;
    bbr->min_rtt = rtt;
    bbr->min_rtt_at = runtime->now;
    congestion->ssthresh = WINDOW_MAX;
    congestion->pacing_rate =
        (uint64_t)congestion->cwnd * STARTUP_GAIN * (SECOND / UNIT) / (rtt ? rtt : MILLISECOND);
}

/* Rounds in which the application held the sender back do not age the estimate. */
static void update_rate(struct bbr *bbr, const struct ack_sample *sample)
{
    if (sample->starts_round && !sample->app_limited) {
        bbr->rate_slot = (bbr->rate_slot + 1) % RATE_ROUNDS;
        bbr->round_rates[bbr->rate_slot] = 0;
        bbr->rate = 0;
        for (size_t i = 0; i < RATE_ROUNDS; i++)
            bbr->rate = MAX(bbr->rate, bbr->round_rates[i]);
    }
    if (sample->app_limited && sample->rate < bbr->rate)
        return;
    bbr->round_rates[bbr->rate_slot] = MAX(bbr->round_rates[bbr->rate_slot], sample->rate);
    bbr->rate = MAX(bbr->rate, sample->rate);
}

/* Aggregated ACKs need a window that lasts through the gaps between them. */
static void update_ack_aggregation(struct congestion *congestion, const struct ack_sample *sample,
                                   uint64_t now)
{
    struct bbr *bbr = congestion->state;
    if (sample->starts_round && ++bbr->rounds % EXTRA_ACKED_ROUNDS == 0) {
        bbr->extra_acked[1] = bbr->extra_acked[0];
        bbr->extra_acked[0] = 0;
    }
    uint64_t expected = bytes_in(bbr->rate, now - bbr->extra_acked_epoch);
    if (bbr->epoch_acked <= expected) {
        bbr->extra_acked_epoch = now;
        bbr->epoch_acked = 0;
        expected = 0;
    }
    bbr->epoch_acked += sample->delivered;
    const uint32_t lead = (uint32_t)MIN(bbr->epoch_acked - expected, congestion->cwnd);
    bbr->extra_acked[0] = MAX(bbr->extra_acked[0], lead);
}

static void enter_probe_bw(struct bbr *bbr, struct runtime *runtime)
{
    bbr->mode = PROBE_BW;
    bbr->cycle_index = (uint8_t)((2 + runtime_random(runtime) % (CYCLE_PHASES - 1)) % CYCLE_PHASES);
    bbr->cycle_started = runtime->now;
}

static bool is_phase_over(const struct congestion *congestion, const struct ack_sample *sample,
                          uint64_t now)
{
    const struct bbr *bbr = congestion->state;
    const bool lasted = now - bbr->cycle_started > bbr->min_rtt;
    const uint64_t inflight = (uint64_t)sample->in_flight + sample->delivered;
    if (bbr->cycle_index == 0)
        return lasted && (sample->lost || inflight >= target_flight(congestion, PROBE_GAIN));
    return lasted || (bbr->cycle_index == 1 && inflight <= target_flight(congestion, UNIT));
}

static void update_mode(struct congestion *congestion, struct runtime *runtime,
                        const struct ack_sample *sample)
{
    struct bbr *bbr = congestion->state;
    if (!is_pipe_full(bbr) && sample->starts_round && !sample->app_limited) {
        const bool grew = bbr->rate >= bbr->full_bw * PROBE_GAIN / UNIT;
        bbr->full_bw_count = grew ? 0 : (uint8_t)(bbr->full_bw_count + 1);
        bbr->full_bw = grew ? bbr->rate : bbr->full_bw;
    }
    if (bbr->mode == STARTUP && is_pipe_full(bbr))
        bbr->mode = DRAIN;
    if (bbr->mode == DRAIN && sample->in_flight <= target_flight(congestion, UNIT)) {
        enter_probe_bw(bbr, runtime);
    } else if (bbr->mode == PROBE_BW && is_phase_over(congestion, sample, runtime->now)) {
        bbr->cycle_index = (uint8_t)((bbr->cycle_index + 1) % CYCLE_PHASES);
        bbr->cycle_started = runtime->now;
    }
}

static void save_window(struct congestion *congestion)
{
    struct bbr *bbr = congestion->state;
    const bool held_down = bbr->recovering || bbr->mode == PROBE_RTT;
    bbr->saved_window = held_down ? MAX(bbr->saved_window, congestion->cwnd) : congestion->cwnd;
}

static void probe_rtt(struct congestion *congestion, struct runtime *runtime,
                      const struct ack_sample *sample)
{
    struct bbr *bbr = congestion->state;
    if (!bbr->probe_ends) {
        if (sample->in_flight <= SEGMENTS_MIN * congestion->segment_size)
            bbr->probe_ends = runtime->now + RTT_PROBE_TIME;
        bbr->probed_a_round = false;
        return;
    }
    bbr->probed_a_round = bbr->probed_a_round || sample->starts_round;
    if (!bbr->probed_a_round || runtime->now < bbr->probe_ends)
        return;
    bbr->min_rtt_at = runtime->now;
    congestion->cwnd = MAX(congestion->cwnd, bbr->saved_window);
    if (is_pipe_full(bbr))
        enter_probe_bw(bbr, runtime);
    else
        bbr->mode = STARTUP;
}

static void update_rtt(struct congestion *congestion, struct runtime *runtime,
                       const struct ack_sample *sample)
{
    struct bbr *bbr = congestion->state;
    const bool expired = runtime->now - bbr->min_rtt_at > RTT_LIFETIME;
    if (sample->rtt && (!bbr->min_rtt || sample->rtt < bbr->min_rtt || expired)) {
        bbr->min_rtt = sample->rtt;
        bbr->min_rtt_at = runtime->now;
    }
    if (expired && !bbr->was_idle && bbr->mode != PROBE_RTT) {
        save_window(congestion);
        bbr->mode = PROBE_RTT;
        bbr->probe_ends = 0;
    }
    if (bbr->mode == PROBE_RTT)
        probe_rtt(congestion, runtime, sample);
    bbr->was_idle = false;
}

/* In the first round of a recovery, one packet is sent for each that was delivered. */
static uint64_t window_after_losses(struct congestion *congestion, const struct ack_sample *sample)
{
    struct bbr *bbr = congestion->state;
    const uint64_t conserved = (uint64_t)sample->in_flight + sample->delivered;
    const bool recovering = sample->ca_state != CA_OPEN;
    uint64_t window = congestion->cwnd - MIN(sample->lost, congestion->cwnd);
    bbr->conserving = bbr->conserving && recovering && !sample->starts_round;
    if (sample->ca_state == CA_RECOVERY && !bbr->recovering) {
        bbr->conserving = true;
        window = conserved;
    } else if (!recovering && bbr->recovering) {
        window = MAX(window, bbr->saved_window);
    }
    bbr->recovering = recovering;
    return bbr->conserving ? MAX(window, conserved) : window;
}

static void set_window(struct congestion *congestion, const struct ack_sample *sample)
{
    const struct bbr *bbr = congestion->state;
    const uint64_t min = (uint64_t)SEGMENTS_MIN * congestion->segment_size;
    uint64_t window = window_after_losses(congestion, sample);
    if (!bbr->conserving && is_pipe_full(bbr)) {
        const uint64_t extra = MIN(MAX(bbr->extra_acked[0], bbr->extra_acked[1]),
                                   bytes_in(bbr->rate, EXTRA_ACKED_TIME_MAX));
        window = MIN(window + sample->delivered, target_flight(congestion, CWND_GAIN) + extra);
    } else if (!bbr->conserving &&
               (window < target_flight(congestion, STARTUP_GAIN) || bbr->rounds <= 1)) {
        window += sample->delivered;
    }
    congestion->cwnd = (uint32_t)(bbr->mode == PROBE_RTT ? min : MIN(MAX(window, min), WINDOW_MAX));
}

static void acknowledged(struct congestion *congestion, struct runtime *runtime,
                         const struct ack_sample *sample)
{
    struct bbr *bbr = congestion->state;
    struct ack_sample seen = *sample;
    seen.app_limited = seen.app_limited || bbr->mode == PROBE_RTT;
    update_rate(bbr, &seen);
    update_ack_aggregation(congestion, &seen, runtime->now);
    update_mode(congestion, runtime, &seen);
    update_rtt(congestion, runtime, &seen);
    const uint64_t rate = bbr->rate * pacing_gain(bbr) / UNIT * PACING_MARGIN / UNIT;
    if (rate && (is_pipe_full(bbr) || rate > congestion->pacing_rate))
        congestion->pacing_rate = rate;
    set_window(congestion, &seen);
}

static void congested(struct congestion *congestion, enum ca_state ca_state)
{
    struct bbr *bbr = congestion->state;
    save_window(congestion);
    if (ca_state == CA_LOSS) {
        bbr->recovering = true;
        bbr->conserving = false;
        bbr->full_bw = 0;
    }
}

static void undo(struct congestion *congestion)
{
    struct bbr *bbr = congestion->state;
    if (!is_pipe_full(bbr))
        bbr->full_bw_count = 0;
}

static void resume(struct congestion *congestion, uint64_t idle, uint64_t retransmit_timeout)
{
    struct bbr *bbr = congestion->state;
    (void)retransmit_timeout;
    bbr->was_idle = idle > bbr->min_rtt;
    bbr->epoch_acked = 0;
}

const struct congestion_algorithm congestion_bbr = {
    .state_size = sizeof(struct bbr),
    .has_own_model = true,
    .start = start,
    .acknowledged = acknowledged,
    .congested = congested,
    .undo = undo,
    .resume = resume,
};
