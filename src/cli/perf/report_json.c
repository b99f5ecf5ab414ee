/*
 * Prints a test as JSON, with the keys of iperf3 -J. Each interval is printed when it ends, so that
 * memory does not grow with the length of a test.
 */
#include <stdio.h>
#include <sys/utsname.h>
#include <time.h>

#include "cli/perf/report.h"
#include "config/address_text.h"
#include "iperf/test.h"

/* The setters take the value's reference, and do nothing to an object that could not be made. */
static void set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static void set_count(json_t *object, const char *key, uint64_t value)
{
    set(object, key, json_integer((json_int_t)value));
}

static void print(const char *before, json_t *value)
{
    fputs(before, stdout);
    json_dumpf(value != NULL ? value : json_null(), stdout, JSON_INDENT(2) | JSON_ENCODE_ANY);
    json_decref(value);
}

static json_t *connection(const struct stream *stream, size_t index)
{
    const struct endpoint_text local = endpoint_text(&stream->local);
    const struct endpoint_text remote = endpoint_text(&stream->remote);
    return json_pack("{si ss si ss si}", "socket", (int)protocol_stream_id(index), "local_host",
                     local.host, "local_port", stream->local.port, "remote_host", remote.host,
                     "remote_port", stream->remote.port);
}

static void describe_test(json_t *object, const struct iperf_test *test)
{
    const struct transfer *transfer = test->transfer;
    const struct settings *settings = &transfer->settings;
    for (size_t i = 0; i < transfer->count; i++)
        json_array_append_new(json_object_get(object, "connected"),
                              connection(&transfer->streams[i], i));
    const struct endpoint_text peer = endpoint_text(&test->control.remote);
    const time_t now = time(NULL);
    char date[64] = "";
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &(struct tm){0}));
    set(object, "timestamp", json_pack("{ss sI}", "time", date, "timesecs", (json_int_t)now));
    set(object, test->options->server ? "accepted_connection" : "connecting_to",
        json_pack("{ss si}", "host", peer.host, "port", test->control.remote.port));
    set(object, "cookie", json_string(test->cookie));
    if (!settings->udp)
        set_count(object, settings->segment != 0 ? "tcp_mss" : "tcp_mss_default",
                  settings->segment != 0 ? settings->segment
                                         : sockets_info(transfer->streams[0].socket).segment_size);
    uint64_t send_buffer = 0;
    uint64_t receive_buffer = 0;
    sheaf_get_option(transfer->streams[0].socket, SHEAF_SEND_BUFFER, &send_buffer);
    sheaf_get_option(transfer->streams[0].socket, SHEAF_RECEIVE_BUFFER, &receive_buffer);
    set_count(object, "target_bitrate", settings->rate);
    set_count(object, "sock_bufsize", settings->window);
    set_count(object, "sndbuf_actual", send_buffer);
    set_count(object, "rcvbuf_actual", receive_buffer);
    json_t *asked = json_pack("{ss}", "protocol", settings->udp ? "UDP" : "TCP");
    set_count(asked, "num_streams", settings->streams);
    set_count(asked, "blksize", settings->block);
    set_count(asked, "omit", settings->omit / SECOND);
    set_count(asked, "duration", (settings->duration + SECOND - 1) / SECOND);
    set_count(asked, "bytes", settings->bytes);
    set_count(asked, "blocks", 0);
    set_count(asked, "reverse", settings->reverse);
    set_count(asked, "tos", 0);
    set_count(asked, "target_bitrate", settings->rate);
    set(object, "test_start", asked);
}

static void start(const struct iperf_test *test)
{
    struct utsname system = {0};
    uname(&system);
    json_t *object = json_pack("{s[] ss}", "connected", "version", "sheaf " SHEAF_VERSION);
    set(object, "system_info",
        json_sprintf("%s %s %s %s %s", system.sysname, system.nodename, system.release,
                     system.version, system.machine));
    if (test->started)
        describe_test(object, test);
    print("{\"start\": ", object);
    fputs(",\n\"intervals\": [", stdout);
}

static json_t *span(double start, double end, const struct counts *counts, bool sender)
{
    return json_pack("{sf sf sf sI sf sb}", "start", start, "end", end, "seconds", end - start,
                     "bytes", (json_int_t)counts->bytes, "bits_per_second",
                     counts_bits_per_second(counts, end - start), "sender", sender);
}

static json_t *with_losses(json_t *object, const struct counts *counts)
{
    set(object, "jitter_ms", json_real(counts->jitter * 1000));
    set(object, "lost_packets", json_integer(counts->lost));
    set(object, "packets", json_integer(counts->packets));
    set(object, "lost_percent", json_real(counts_lost_percent(counts)));
    return object;
}

static json_t *interval_span(const struct transfer *transfer, const struct interval *interval,
                             const struct counts *counts)
{
    json_t *object = span(interval->start, interval->end, counts, transfer->sender);
    set(object, "omitted", json_boolean(interval->omitted));
    if (transfer->sender && transfer->settings.udp)
        set(object, "packets", json_integer(counts->packets));
    else if (transfer->sender)
        set(object, "retransmits", json_integer(counts->retransmits));
    else if (transfer->settings.udp)
        with_losses(object, counts);
    return object;
}

static void interval(const struct iperf_test *test, const struct interval *interval)
{
    const struct transfer *transfer = test->transfer;
    json_t *streams = json_array();
    for (size_t i = 0; i < transfer->count; i++) {
        const struct sheaf_tcp_info *path = &interval->paths[i];
        json_t *stream = interval_span(transfer, interval, &interval->streams[i]);
        set_count(stream, "socket", protocol_stream_id(i));
        if (transfer->sender && !transfer->settings.udp) {
            set_count(stream, "snd_cwnd", path->congestion_window);
            set_count(stream, "snd_wnd", path->send_window);
            set_count(stream, "rtt", path->rtt / MICROSECOND);
            set_count(stream, "rttvar", path->rtt_variance / MICROSECOND);
            set_count(stream, "pmtu", path->path_mtu);
        }
        json_array_append_new(streams, stream);
    }
    print(test->intervals > 0 ? ", " : "",
          json_pack("{so so s{sf sf}}", "streams", streams, "sum",
                    interval_span(transfer, interval, &interval->sum), "sheaf", "cpu_percent",
                    interval->cpu.user + interval->cpu.system, "copies_per_byte",
                    interval->copies_per_byte));
}

static json_t *tcp_sent(const struct iperf_test *test, const struct counts *counts)
{
    const struct results *sender = test_sender(test);
    json_t *object = span(0, sender->seconds, counts, test->transfer->sender);
    if (sender->has_retransmits)
        set(object, "retransmits", json_integer(counts->retransmits));
    return object;
}

static json_t *tcp_stream(const struct iperf_test *test, size_t index)
{
    const bool we_send = test->transfer->sender;
    const struct results *receiver = test_receiver(test);
    const struct path_summary path = we_send ? test->paths[index] : (struct path_summary){0};
    json_t *sent = tcp_sent(test, &test_sender(test)->streams[index]);
    json_t *received = span(0, receiver->seconds, &receiver->streams[index], we_send);
    set_count(sent, "socket", protocol_stream_id(index));
    set_count(sent, "max_snd_cwnd", path.max_congestion_window);
    set_count(sent, "max_snd_wnd", path.max_send_window);
    set_count(sent, "max_rtt", path.max_rtt / MICROSECOND);
    set_count(sent, "min_rtt", path.min_rtt / MICROSECOND);
    set_count(sent, "mean_rtt", path.rtt_sum / MAX(path.samples, 1) / MICROSECOND);
    set_count(received, "socket", protocol_stream_id(index));
    json_t *object = json_pack("{so so}", "sender", sent, "receiver", received);
    if (test->transfer->settings.raw)
        json_object_del(object, "receiver");
    return object;
}

/* iperf3 mixes the two ends here: the sender's amounts, and the receiver's losses. */
static json_t *udp_both(const struct iperf_test *test, const struct counts *sent,
                        const struct counts *received)
{
    struct counts both = *received;
    both.bytes = sent->bytes;
    both.packets = MAX(sent->packets, received->packets);
    return with_losses(span(0, test_sender(test)->seconds, &both, test->transfer->sender), &both);
}

static json_t *udp_stream(const struct iperf_test *test, size_t index)
{
    const struct counts *received = &test_receiver(test)->streams[index];
    json_t *object = udp_both(test, &test_sender(test)->streams[index], received);
    set_count(object, "socket", protocol_stream_id(index));
    set(object, "out_of_order", json_integer(received->out_of_order));
    return json_pack("{so}", "udp", object);
}

static void add_sums(json_t *object, const struct iperf_test *test)
{
    const struct results *sender = test_sender(test);
    const struct results *receiver = test_receiver(test);
    const struct counts sent = counts_sum(sender->streams, sender->count);
    const struct counts received = counts_sum(receiver->streams, receiver->count);
    if (test->transfer->settings.udp) {
        set(object, "sum", udp_both(test, &sent, &received));
        set(object, "sum_sent", with_losses(span(0, sender->seconds, &sent, true), &sent));
        set(object, "sum_received",
            with_losses(span(0, receiver->seconds, &received, false), &received));
        return;
    }
    set(object, "sum_sent", tcp_sent(test, &sent));
    if (!test->transfer->settings.raw)
        set(object, "sum_received", span(0, receiver->seconds, &received, test->transfer->sender));
    if (sender->congestion[0] != '\0')
        set(object, "sender_tcp_congestion", json_string(sender->congestion));
    if (receiver->congestion[0] != '\0')
        set(object, "receiver_tcp_congestion", json_string(receiver->congestion));
}

static json_t *cpu_utilization(const struct cpu_share *own, const struct cpu_share *peer)
{
    return json_pack("{sf sf sf sf sf sf}", "host_total", own->user + own->system, "host_user",
                     own->user, "host_system", own->system, "remote_total",
                     peer->user + peer->system, "remote_user", peer->user, "remote_system",
                     peer->system);
}

static json_t *sheaf_figures(const struct iperf_test *test)
{
    json_t *object = json_pack("{sf}", "copies_per_byte", test->own.copies_per_byte);
    if (test->peer.count > 0 && test->peer.copies_per_byte >= 0)
        set(object, "remote_copies_per_byte", json_real(test->peer.copies_per_byte));
    if (test->transfer->settings.verify && !error_is_set(&test->session->error))
        set(object, "verified_bytes", json_integer(test_receiver(test)->verified_bytes));
    json_t *counters = json_object();
    for (size_t i = 0; i < COUNTERS_MAX; i++) {
        uint64_t total = 0;
        if (test->counters[i] != 0)
            set_count(counters, sheaf_stack_counter(test->session->stack, i, &total),
                      test->counters[i]);
    }
    set(object, "counters", counters);
    return object;
}

static json_t *summary(const struct iperf_test *test)
{
    const bool udp = test->transfer->settings.udp;
    json_t *streams = json_array();
    for (size_t i = 0; i < test->transfer->count; i++)
        json_array_append_new(streams, udp ? udp_stream(test, i) : tcp_stream(test, i));
    json_t *object = json_pack("{so}", "streams", streams);
    add_sums(object, test);
    set(object, "cpu_utilization_percent", cpu_utilization(&test->own.cpu, &test->peer.cpu));
    set(object, "sheaf", sheaf_figures(test));
    return object;
}

static void end(const struct iperf_test *test)
{
    if (!test->started)
        start(test);
    print("],\n\"end\": ", test->started ? summary(test) : json_object());
    if (error_is_set(&test->session->error))
        print(",\n\"error\": ", json_string(test->session->error.text));
    fputs("}\n", stdout);
}

const struct reporter json_reporter = {NULL, start, interval, end};
