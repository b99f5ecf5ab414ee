/* Implements CUBIC (RFC 9438), which leaves slow start by HyStart++ (RFC 9406). */
#include "tcp/congestion.h"

/* In thousandths. */
#define BETA 700
#define FAST_CONVERGENCE 850 /* (1 + BETA) / 2 */
#define RENO_ALPHA 529       /* 3 (1 - BETA) / (1 + BETA) */
#define PACING_SLOW_START 2000
#define PACING_STEADY 1200

#define CUBED_MILLISECONDS_PER_SEGMENT UINT64_C(2500000000) /* 1 / C */
#define CURVE_MILLISECONDS_MAX 200000                       /* keeps the cube inside 64 bits */

#define RTT_SAMPLES_PER_ROUND 8
#define RTT_RISE_MIN (4 * MILLISECOND)
#define RTT_RISE_MAX (16 * MILLISECOND)
#define CSS_ROUNDS 5
#define CSS_GROWTH_DIVISOR 4

struct cubic {
    uint64_t epoch; /* when the current curve began; 0 if none has */
    uint32_t w_max;
    uint32_t prior_w_max; /* for undo */
    uint32_t cwnd_prior;  /* at the latest reduction */
    uint32_t k_milliseconds;
    uint32_t w_est;
    uint32_t reno_remainder;
    uint32_t growth_remainder;

    /* HyStart++, in microseconds; 0 for none. */
    uint32_t round_rtt;
    uint32_t last_round_rtt;
    uint32_t css_baseline_rtt; /* not 0 during Conservative Slow Start (CSS) */
    uint8_t rtt_samples;
    uint8_t css_rounds;
};

static uint32_t cube_root(uint64_t value)
{
    uint64_t root = 0;
    for (uint64_t bit = UINT64_C(1) << 20; bit; bit >>= 1) {
        const uint64_t trial = root | bit;
        if (trial * trial * trial <= value)
            root = trial;
    }
    return (uint32_t)root;
}

static void set_pacing(struct congestion *congestion, uint64_t rtt)
{
    const bool ramping = congestion->cwnd < congestion->ssthresh / 2;
    const uint64_t gain = ramping ? PACING_SLOW_START : PACING_STEADY;
    congestion->pacing_rate = rtt ? congestion->cwnd * gain * (SECOND / 1000) / rtt : 0;
}

static void start(struct congestion *congestion, struct runtime *runtime, uint64_t rtt)
{
    (void)runtime;
    set_pacing(congestion, rtt);
}

static void hystart_update(struct congestion *congestion, const struct ack_sample *sample)
{
    struct cubic *cubic = congestion->state;
    if (sample->starts_round) {
        cubic->last_round_rtt = cubic->round_rtt;
        cubic->round_rtt = 0;
        cubic->rtt_samples = 0;
        if (cubic->css_baseline_rtt && ++cubic->css_rounds >= CSS_ROUNDS) {
            congestion->ssthresh = congestion->cwnd;
            cubic->css_baseline_rtt = 0;
        }
    }
    if (!sample->rtt)
        return;
    const uint32_t rtt = (uint32_t)MIN(sample->rtt / MICROSECOND + 1, UINT32_MAX);
    cubic->round_rtt = cubic->round_rtt ? MIN(cubic->round_rtt, rtt) : rtt;
    if (cubic->rtt_samples < RTT_SAMPLES_PER_ROUND && ++cubic->rtt_samples < RTT_SAMPLES_PER_ROUND)
        return;
    const uint64_t last = cubic->last_round_rtt * MICROSECOND;
    const uint64_t rise = MAX(RTT_RISE_MIN, MIN(last / 8, RTT_RISE_MAX));
    if (cubic->round_rtt < cubic->css_baseline_rtt) {
        cubic->css_baseline_rtt = 0;
    } else if (!cubic->css_baseline_rtt && last && cubic->round_rtt * MICROSECOND >= last + rise) {
        cubic->css_baseline_rtt = cubic->round_rtt;
        cubic->css_rounds = 0;
    }
}

/* Returns what is left of `delivered` once the window has reached the threshold. */
static uint32_t slow_start(struct congestion *congestion, uint32_t delivered)
{
    const struct cubic *cubic = congestion->state;
    const uint32_t divisor = cubic->css_baseline_rtt ? CSS_GROWTH_DIVISOR : 1;
    const uint32_t growth = MIN(delivered / divisor, congestion->ssthresh - congestion->cwnd);
    congestion->cwnd += growth;
    return congestion->cwnd < congestion->ssthresh ? 0 : delivered - growth * divisor;
}

static void start_epoch(struct congestion *congestion, uint64_t now)
{
    struct cubic *cubic = congestion->state;
    cubic->epoch = MAX(now, 1);
    cubic->w_max = MAX(cubic->w_max, congestion->cwnd);
    cubic->k_milliseconds = cube_root((cubic->w_max - congestion->cwnd) *
                                      CUBED_MILLISECONDS_PER_SEGMENT / congestion->segment_size);
    cubic->w_est = congestion->cwnd;
}

static uint64_t w_cubic(const struct congestion *congestion, uint64_t elapsed)
{
    const struct cubic *cubic = congestion->state;
    const uint64_t time = elapsed / MILLISECOND;
    const uint64_t turn = cubic->k_milliseconds;
    const uint64_t distance = MIN(time > turn ? time - turn : turn - time, CURVE_MILLISECONDS_MAX);
    const uint64_t height = distance * distance * distance / 1000 * congestion->segment_size /
                            (CUBED_MILLISECONDS_PER_SEGMENT / 1000);
    return time > turn ? cubic->w_max + height : cubic->w_max - MIN(height, cubic->w_max);
}

/* Returns the share of a round's `growth` for `delivered` bytes, and carries the fraction over. */
static uint32_t scaled_growth(uint64_t growth, uint32_t delivered, uint32_t window,
                              uint32_t *remainder)
{
    const uint64_t credit = growth * MIN(delivered, window) + *remainder;
    *remainder = (uint32_t)(credit % window);
    return (uint32_t)(credit / window);
}

static void avoid_congestion(struct congestion *congestion, uint64_t now, uint32_t delivered,
                             uint64_t rtt)
{
    struct cubic *cubic = congestion->state;
    const uint32_t window = congestion->cwnd;
    if (!cubic->epoch)
        start_epoch(congestion, now);
    const uint64_t alpha = cubic->w_est < cubic->cwnd_prior ? RENO_ALPHA : 1000;
    cubic->w_est += scaled_growth(congestion->segment_size * alpha / 1000, delivered, window,
                                  &cubic->reno_remainder);
    cubic->w_est = MIN(cubic->w_est, WINDOW_MAX);

    const uint64_t target = w_cubic(congestion, now - MIN(now, cubic->epoch) + rtt);
    const uint64_t growth = target > window ? MIN(target - window, window / 2) : 0;
    const uint32_t grown =
        window + scaled_growth(growth, delivered, window, &cubic->growth_remainder);
    congestion->cwnd = MIN(MAX(grown, cubic->w_est), WINDOW_MAX);
}

static void acknowledged(struct congestion *congestion, struct runtime *runtime,
                         const struct ack_sample *sample)
{
    struct cubic *cubic = congestion->state;
    const bool reducing = sample->ca_state == CA_CWR || sample->ca_state == CA_RECOVERY;
    if (congestion->ssthresh == WINDOW_MAX)
        hystart_update(congestion, sample);
    if (!reducing && sample->cwnd_limited) {
        uint32_t delivered = sample->delivered;
        if (congestion->cwnd < congestion->ssthresh)
            delivered = slow_start(congestion, delivered);
        if (delivered)
            avoid_congestion(congestion, runtime->now, delivered, sample->smoothed_rtt);
    } else if (!reducing && cubic->epoch && sample->starts_round) {
        /* Time in which the sender did not fill the window does not count (RFC 9438, 5.8). */
        cubic->epoch = MIN(cubic->epoch + sample->smoothed_rtt, runtime->now);
    }
    if (!reducing)
        set_pacing(congestion, sample->smoothed_rtt);
}

static void congested(struct congestion *congestion, enum ca_state ca_state)
{
    struct cubic *cubic = congestion->state;
    const uint64_t window = congestion->cwnd;
    cubic->prior_w_max = cubic->w_max;
    cubic->w_max = (uint32_t)(window < cubic->w_max ? window * FAST_CONVERGENCE / 1000 : window);
    if (ca_state == CA_LOSS)
        cubic->w_max = 0;
    cubic->cwnd_prior = congestion->cwnd;
    cubic->epoch = 0;
    cubic->css_baseline_rtt = 0;
    congestion->ssthresh = MAX((uint32_t)(window * BETA / 1000), 2 * congestion->segment_size);
}

static void undo(struct congestion *congestion)
{
    struct cubic *cubic = congestion->state;
    cubic->w_max = cubic->prior_w_max;
    cubic->epoch = 0;
}

static void resume(struct congestion *congestion, uint64_t idle, uint64_t retransmit_timeout)
{
    struct cubic *cubic = congestion->state;
    if (congestion_decay(congestion, idle, retransmit_timeout))
        cubic->epoch = 0;
    else if (cubic->epoch)
        cubic->epoch += idle;
}

const struct congestion_algorithm congestion_cubic = {
    .state_size = sizeof(struct cubic),
    .start = start,
    .acknowledged = acknowledged,
    .congested = congested,
    .undo = undo,
    .resume = resume,
};
