#include "iperf/results.h"

#include <math.h>
#include <stdio.h>

struct counts counts_subtract(const struct counts *later, const struct counts *earlier)
{
    return (struct counts){
        .bytes = later->bytes - earlier->bytes,
        .retransmits = later->retransmits - earlier->retransmits,
        .packets = later->packets - earlier->packets,
        .lost = later->lost - earlier->lost,
        .out_of_order = later->out_of_order - earlier->out_of_order,
        .jitter = later->jitter,
    };
}

struct counts counts_sum(const struct counts *counts, size_t count)
{
    struct counts sum = {0};
    for (size_t i = 0; i < count; i++) {
        sum.bytes += counts[i].bytes;
        sum.retransmits += counts[i].retransmits;
        sum.packets += counts[i].packets;
        sum.lost += counts[i].lost;
        sum.out_of_order += counts[i].out_of_order;
        sum.jitter += counts[i].jitter / (double)count;
    }
    return sum;
}

double counts_bits_per_second(const struct counts *counts, double seconds)
{
    return seconds >= 1e-9 ? (double)counts->bytes * 8 / seconds : 0;
}

double counts_lost_percent(const struct counts *counts)
{
    return counts->packets > 0 ? 100 * (double)counts->lost / (double)counts->packets : 0;
}

/* On the wire, "errors" and "packets" include the omitted ones and "bytes" does not. */
static json_t *encode_stream(const struct results *results, size_t index)
{
    const struct counts *counts = &results->streams[index];
    const struct counts *omitted = &results->omitted[index];
    /* clang-format off */
    return json_pack("{si sI sI sf sI sI sI sI si sf}",
        "id", (int)protocol_stream_id(index),
        "bytes", (json_int_t)counts->bytes,
        "retransmits", (json_int_t)(results->has_retransmits ? counts->retransmits : -1),
        "jitter", counts->jitter,
        "errors", (json_int_t)counts->lost + omitted->lost,
        "omitted_errors", (json_int_t)omitted->lost,
        "packets", (json_int_t)counts->packets + omitted->packets,
        "omitted_packets", (json_int_t)omitted->packets,
        "start_time", 0,
        "end_time", results->seconds);
    /* clang-format on */
}

json_t *results_encode(const struct results *results, bool sender)
{
    json_t *streams = json_array();
    for (size_t i = 0; i < results->count; i++)
        json_array_append_new(streams, encode_stream(results, i));
    /* clang-format off */
    return json_pack("{sf sf sf si ss* sf sI so}",
        "cpu_util_total", results->cpu.user + results->cpu.system,
        "cpu_util_user", results->cpu.user,
        "cpu_util_system", results->cpu.system,
        "sender_has_retransmits", sender ? (int)results->has_retransmits : -1,
        "congestion_used", results->congestion[0] != '\0' ? results->congestion : NULL,
        "sheaf_copies_per_byte", results->copies_per_byte,
        "sheaf_verified_bytes", (json_int_t)results->verified_bytes,
        "streams", streams);
    /* clang-format on */
}

/* Clamped, so that sums over all streams cannot overflow. */
static double number(const json_t *object, const char *key, double if_absent)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_number(value))
        return if_absent;
    return fmin(fmax(json_number_value(value), 0), (double)COUNT_MAX);
}

static int64_t count(const json_t *object, const char *key, int64_t if_absent)
{
    return (int64_t)number(object, key, (double)if_absent);
}

static bool decode_stream(const json_t *json, const struct results *own, struct results *results,
                          bool seen[STREAMS_MAX])
{
    const int64_t id = count(json, "id", 0);
    const size_t index = id > 2 ? (size_t)id - 2 : 0;
    if (index >= own->count || protocol_stream_id(index) != id || seen[index] ||
        count(json, "bytes", -1) < 0)
        return false;
    seen[index] = true;
    const struct counts total = {
        .bytes = count(json, "bytes", 0),
        .retransmits = results->has_retransmits ? count(json, "retransmits", 0) : 0,
        .packets = count(json, "packets", 0),
        .lost = count(json, "errors", 0),
        .jitter = number(json, "jitter", 0),
    };
    results->omitted[index] = (struct counts){
        .packets = count(json, "omitted_packets", own->omitted[index].packets),
        .lost = count(json, "omitted_errors", 0),
    };
    results->streams[index] = counts_subtract(&total, &results->omitted[index]);
    results->seconds = number(json, "end_time", own->seconds) - number(json, "start_time", 0);
    return true;
}

bool results_decode(const json_t *json, const struct results *own, struct results *results,
                    struct sheaf_error *error)
{
    *results = (struct results){
        .count = own->count,
        .cpu = {number(json, "cpu_util_user", 0), number(json, "cpu_util_system", 0)},
        .has_retransmits = count(json, "sender_has_retransmits", 0) == 1,
        .copies_per_byte = number(json, "sheaf_copies_per_byte", -1),
        .verified_bytes = count(json, "sheaf_verified_bytes", 0),
    };
    const char *congestion = json_string_value(json_object_get(json, "congestion_used"));
    snprintf(results->congestion, sizeof results->congestion, "%s", congestion ? congestion : "");
    make_printable(results->congestion);

    const json_t *streams = json_object_get(json, "streams");
    bool seen[STREAMS_MAX] = {false};
    bool whole = json_array_size(streams) == own->count;
    for (size_t i = 0; whole && i < own->count; i++)
        whole = decode_stream(json_array_get(streams, i), own, results, seen);
    if (!whole)
        *results = (struct results){0};
    return whole ||
           fail_with(error, "the peer's results do not match the test's streams; is it iperf3?");
}
