/* What sheaf perf parses from its peer: the control stream, its JSON, and datagram headers. */
#include <stdlib.h>
#include <string.h>

#include "iperf/datagram.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void require_printable(const char *text)
{
    json_t *string = json_string(text); /* Jansson refuses malformed UTF-8 */
    require(string != NULL);
    json_decref(string);
    for (; *text != '\0'; text++)
        require((unsigned char)*text >= ' ' && *text != 0x7f);
}

static void try_settings(const json_t *json)
{
    struct sheaf_error error = {0};
    struct settings settings;
    const bool refused = settings_decode(json, &settings, &error) != REFUSAL_NONE;
    require(refused == error_is_set(&error));
    require_printable(error.text);
    if (refused)
        return;
    require(settings.streams >= 1 && settings.streams <= STREAMS_MAX);
    require(settings.block >= (settings.udp ? DATAGRAM_MIN : 1) && settings.block <= BLOCK_MAX);
    const uint64_t allowance = settings_allowance(&settings, DURATION_MAX);
    require(allowance >= settings.block && settings_time_for(&settings, allowance) < NEVER / 2);
    json_t *again = settings_encode(&settings);
    require(again != NULL && settings_decode(again, &settings, &error) == REFUSAL_NONE);
    json_decref(again);
}

static void try_results(const json_t *json)
{
    static struct results own;
    static struct results peer;
    struct sheaf_error error = {0};
    const size_t count = json_array_size(json_object_get(json, "streams"));
    own.count = MIN(MAX(count, 1), STREAMS_MAX);
    if (!results_decode(json, &own, &peer, &error))
        return;
    require_printable(peer.congestion);
    const struct counts sum = counts_sum(peer.streams, peer.count);
    /* Jansson refuses a number that is not finite. */
    json_t *report = json_pack("[ffo]", counts_bits_per_second(&sum, peer.seconds),
                               counts_lost_percent(&sum), results_encode(&peer, true));
    require(sum.bytes >= 0 && report != NULL);
    json_decref(report);
}

static void try_datagrams(const uint8_t *data, size_t size, bool wide)
{
    struct arrivals arrivals = {0};
    for (size_t at = 0; size - at >= DATAGRAM_MIN; at += DATAGRAM_MIN)
        datagram_count(&arrivals, data + at, DATAGRAM_MIN, wide, at);
    require(arrivals.counts.lost >= 0 && arrivals.counts.lost <= arrivals.counts.packets);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_datagrams(data, size, size % 2 != 0);
    if (size >= COOKIE_SIZE && protocol_is_cookie((const char *)data))
        require_printable((const char *)data);
    for (;;) {
        struct sheaf_error error = {0};
        struct message message;
        const ptrdiff_t used = protocol_parse(data, size, &message, &error);
        require((used < 0) == error_is_set(&error));
        if (used <= 0)
            return 0;
        require((size_t)used <= size && (message.json != NULL) == (message.state == STATE_NONE));
        if (message.json != NULL) {
            try_settings(message.json);
            try_results(message.json);
        }
        protocol_explain(&message, &error);
        require_printable(error.text);
        json_decref(message.json);
        require(protocol_parse(data, (size_t)used - 1, &message, &error) == 0);
        data += used;
        size -= (size_t)used;
    }
}
