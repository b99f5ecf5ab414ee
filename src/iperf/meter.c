#include "iperf/meter.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "session/sockets.h"

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * MICROSECOND;
}

static double seconds_between(const struct reading *earlier, const struct reading *later)
{
    return (double)(later->time - earlier->time) / (double)SECOND;
}

static void read_costs(const struct meter *meter, uint64_t now, struct reading *reading)
{
    struct rusage usage = {0};
    struct sheaf_stats stats = {.size = sizeof stats};
    getrusage(RUSAGE_SELF, &usage);
    sheaf_stack_stats(meter->transfer->session->stack, &stats);
    *reading = (struct reading){
        .time = now,
        .user_time = nanoseconds(usage.ru_utime),
        .system_time = nanoseconds(usage.ru_stime),
        .copied = stats.bytes_copied,
    };
}

static struct cpu_share cpu_between(const struct reading *earlier, const struct reading *later)
{
    const double elapsed = (double)MAX(later->time - earlier->time, 1);
    return (struct cpu_share){
        .user = 100 * (double)(later->user_time - earlier->user_time) / elapsed,
        .system = 100 * (double)(later->system_time - earlier->system_time) / elapsed,
    };
}

static double copies_between(const struct reading *earlier, const struct reading *later,
                             int64_t bytes)
{
    return bytes > 0 ? (double)(later->copied - earlier->copied) / (double)bytes : 0;
}

static void swap_counters(struct meter *meter, bool as_difference)
{
    const struct sheaf_stack *stack = meter->transfer->session->stack;
    uint64_t value = 0;
    for (size_t i = 0; i < COUNTERS_MAX && sheaf_stack_counter(stack, i, &value) != NULL; i++)
        meter->counters[i] = as_difference ? value - meter->counters[i] : value;
}

void meter_start(struct meter *meter, const struct transfer *transfer, uint64_t now)
{
    meter->transfer = transfer;
    read_costs(meter, now, &meter->last);
    meter_omit(meter);
}

void meter_omit(struct meter *meter)
{
    meter->first = meter->last;
    memset(meter->paths, 0, sizeof meter->paths);
    swap_counters(meter, false);
}

static void add_path_sample(struct path_summary *path, const struct sheaf_tcp_info *info)
{
    path->max_congestion_window = MAX(path->max_congestion_window, info->congestion_window);
    path->max_send_window = MAX(path->max_send_window, info->send_window);
    path->max_rtt = MAX(path->max_rtt, info->rtt);
    path->min_rtt = path->samples == 0 ? info->rtt : MIN(path->min_rtt, info->rtt);
    path->rtt_sum += info->rtt;
    path->samples++;
}

void meter_sample(struct meter *meter, uint64_t now, struct interval *interval)
{
    const struct transfer *transfer = meter->transfer;
    struct reading reading;
    read_costs(meter, now, &reading);
    for (size_t i = 0; i < transfer->count; i++) {
        reading.streams[i] = transfer->transport->counts(&transfer->streams[i]);
        interval->streams[i] = counts_subtract(&reading.streams[i], &meter->last.streams[i]);
        interval->paths[i] = sockets_info(transfer->streams[i].socket);
        add_path_sample(&meter->paths[i], &interval->paths[i]);
    }
    interval->start = seconds_between(&meter->first, &meter->last);
    interval->end = seconds_between(&meter->first, &reading);
    interval->sum = counts_sum(interval->streams, transfer->count);
    interval->cpu = cpu_between(&meter->last, &reading);
    interval->copies_per_byte = copies_between(&meter->last, &reading, interval->sum.bytes);
    meter->last = reading;
}

void meter_finish(struct meter *meter, struct results *results)
{
    const struct transfer *transfer = meter->transfer;
    const bool udp = transfer->settings.udp;
    *results = (struct results){
        .count = transfer->count,
        .seconds = seconds_between(&meter->first, &meter->last),
        .cpu = cpu_between(&meter->first, &meter->last),
        .has_retransmits = transfer->sender && !udp,
        .verified_bytes = (int64_t)transfer->verified,
    };
    for (size_t i = 0; i < transfer->count; i++) {
        struct counts total = meter->last.streams[i];
        /* What is in flight was sent, and reaches the receiver before the end of the test does. */
        if (results->has_retransmits) {
            const struct stream *stream = &transfer->streams[i];
            const uint64_t sent =
                (uint64_t)total.bytes + sockets_info(stream->socket).bytes_in_flight;
            total.bytes = (int64_t)MIN(sent, stream->offset);
        }
        results->omitted[i] = meter->first.streams[i];
        results->streams[i] = counts_subtract(&total, &results->omitted[i]);
    }
    const struct counts sum = counts_sum(results->streams, results->count);
    results->copies_per_byte = copies_between(&meter->first, &meter->last, sum.bytes);
    snprintf(results->congestion, sizeof results->congestion, "%s",
             udp ? "" : settings_congestion_name(transfer->settings.congestion));
    swap_counters(meter, true);
}
