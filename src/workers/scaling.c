#include "workers/scaling.h"

#include <stdbool.h>

#define IDLE_MIN (WHOLE_CPU / 2)
#define PERIODS_JUDGED 4
#define GAIN_MIN_PERCENT 10
#define ATTEMPT_TIME SECOND /* threads that last this long have paid */
#define BACKOFF_MIN SECOND
#define BACKOFF_MAX (64 * SECOND)

static void start_judging(struct scaling *scaling)
{
    scaling->periods = 0;
    scaling->rate_sum = scaling->busy_sum = 0;
}

/* Returns how many of the threads have been worth having. */
static unsigned judge(struct scaling *scaling, unsigned threads, uint64_t now)
{
    const uint64_t rate = scaling->rate_sum / scaling->periods;
    const uint64_t busy = scaling->busy_sum / scaling->periods;
    const bool is_attempt = now < scaling->grown_at + ATTEMPT_TIME;
    unsigned wanted = (unsigned)MIN(busy / SATURATED + 1, threads);
    start_judging(scaling);
    if (rate * 100 < scaling->rate_before * (100 + GAIN_MIN_PERCENT))
        wanted = MIN(wanted, scaling->threads_before);
    if (wanted < threads)
        scaling->rate_before = 0;
    /* A burst that has simply ended says nothing against threads. */
    if (is_attempt && wanted <= scaling->threads_before && busy >= SATURATED / 2) {
        scaling->backoff = MIN(MAX(2 * scaling->backoff, BACKOFF_MIN), BACKOFF_MAX);
        scaling->next_attempt = now + scaling->backoff;
    } else if (!is_attempt && scaling->rate_before) {
        scaling->backoff = 0;
    }
    return wanted;
}

unsigned scaling_decide(struct scaling *scaling, const struct load_sample *sample, uint64_t now)
{
    const unsigned threads = sample->threads;
    const uint64_t recent_rate = MAX(sample->rate, scaling->previous_rate);
    scaling->previous_rate = sample->rate;
    if (threads == 1) {
        scaling->rate_before = 0;
    } else {
        scaling->rate_sum += sample->rate;
        scaling->busy_sum += sample->busy;
        if (++scaling->periods < PERIODS_JUDGED)
            return threads;
        const unsigned wanted = judge(scaling, threads, now);
        if (MIN(wanted, sample->threads_max) < threads)
            return MIN(wanted, sample->threads_max);
    }
    if (threads >= sample->threads_max || sample->idle < IDLE_MIN || now < scaling->next_attempt)
        return threads;
    scaling->threads_before = threads;
    scaling->rate_before = recent_rate;
    scaling->grown_at = now;
    start_judging(scaling);
    return (unsigned)MIN(threads + (sample->idle + IDLE_MIN) / WHOLE_CPU, sample->threads_max);
}
