/*
 * A test's report with the keys of iperf3 -J. Each interval is printed when it ends, so that memory
 * does not grow with the length of a test.
 */
#include <stdio.h>
#include <sys/utsname.h>
#include <time.h>

#include "cli/endpoint.h"
#include "cli/perf/trial.h"
#include "cli/sockets.h"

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

static json_t *timestamp(void)
{
    const time_t now = time(NULL);
    struct tm parts;
    char text[64] = "";
    strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
    return json_pack("{ss sI}", "time", text, "timesecs", (json_int_t)now);
}

static json_t *test_start(const struct settings *settings)
{
    json_t *object = json_pack("{ss}", "protocol", settings->udp ? "UDP" : "TCP");
    set_count(object, "num_streams", settings->streams);
    set_count(object, "blksize", settings->block);
    set_count(object, "omit", settings->omit / SECOND);
    set_count(object, "duration", (settings->duration + SECOND - 1) / SECOND);
    set_count(object, "bytes", settings->bytes);
    set_count(object, "blocks", 0);
    set_count(object, "reverse", settings->reverse);
    set_count(object, "tos", 0);
    set_count(object, "target_bitrate", settings->rate);
    return object;
}

static void describe_test(json_t *object, const struct trial *trial)
{
    const struct transfer *transfer = trial->transfer;
    const struct settings *settings = &transfer->settings;
    for (size_t i = 0; i < transfer->count; i++)
        json_array_append_new(json_object_get(object, "connected"),
                              connection(&transfer->streams[i], i));
    const struct endpoint_text peer = endpoint_text(&trial->control.remote);
    set(object, "timestamp", timestamp());
    set(object, trial->options->server ? "accepted_connection" : "connecting_to",
        json_pack("{ss si}", "host", peer.host, "port", trial->control.remote.port));
    set(object, "cookie", json_string(trial->cookie));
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
    set(object, "test_start", test_start(settings));
}

static void start(const struct trial *trial)
{
    struct utsname system = {0};
    uname(&system);
    json_t *object = json_pack("{s[] ss}", "connected", "version", "sheaf " SHEAF_VERSION);
    set(object, "system_info",
        json_sprintf("%s %s %s %s %s", system.sysname, system.nodename, system.release,
                     system.version, system.machine));
    if (trial->started)
        describe_test(object, trial);
    print("{\"start\": ", object);
    fputs(",\n\"intervals\": [", stdout);
}

static json_t *span(double start, double end, const struct tally *tally, bool sender)
{
    return json_pack("{sf sf sf sI sf sb}", "start", start, "end", end, "seconds", end - start,
                     "bytes", (json_int_t)tally->bytes, "bits_per_second",
                     tally_bits_per_second(tally, end - start), "sender", sender);
}

static json_t *with_losses(json_t *object, const struct tally *tally)
{
    set(object, "jitter_ms", json_real(tally->jitter * 1000));
    set(object, "lost_packets", json_integer(tally->lost));
    set(object, "packets", json_integer(tally->packets));
    set(object, "lost_percent", json_real(tally_lost_percent(tally)));
    return object;
}

static json_t *interval_span(const struct transfer *transfer, const struct interval *interval,
                             const struct tally *tally)
{
    json_t *object = span(interval->start, interval->end, tally, transfer->sender);
    set(object, "omitted", json_boolean(interval->omitted));
    if (transfer->sender && transfer->settings.udp)
        set(object, "packets", json_integer(tally->packets));
    else if (transfer->sender)
        set(object, "retransmits", json_integer(tally->retransmits));
    else if (transfer->settings.udp)
        with_losses(object, tally);
    return object;
}

static void interval(const struct trial *trial, const struct interval *interval)
{
    const struct transfer *transfer = trial->transfer;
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
    print(trial->intervals > 0 ? ", " : "",
          json_pack("{so so s{sf sf}}", "streams", streams, "sum",
                    interval_span(transfer, interval, &interval->sum), "sheaf", "cpu_percent",
                    interval->cpu.user + interval->cpu.system, "copies_per_byte",
                    interval->copies_per_byte));
}

static json_t *tcp_sent(const struct trial *trial, const struct tally *tally)
{
    const struct results *sender = trial_sender(trial);
    json_t *object = span(0, sender->seconds, tally, trial->transfer->sender);
    if (sender->has_retransmits)
        set(object, "retransmits", json_integer(tally->retransmits));
    return object;
}

static json_t *tcp_stream(const struct trial *trial, size_t index)
{
    const bool we_send = trial->transfer->sender;
    const struct results *receiver = trial_receiver(trial);
    const struct path_summary path = we_send ? trial->meter.paths[index] : (struct path_summary){0};
    json_t *sent = tcp_sent(trial, &trial_sender(trial)->streams[index]);
    json_t *received = span(0, receiver->seconds, &receiver->streams[index], we_send);
    set_count(sent, "socket", protocol_stream_id(index));
    set_count(sent, "max_snd_cwnd", path.max_congestion_window);
    set_count(sent, "max_snd_wnd", path.max_send_window);
    set_count(sent, "max_rtt", path.max_rtt / MICROSECOND);
    set_count(sent, "min_rtt", path.min_rtt / MICROSECOND);
    set_count(sent, "mean_rtt", path.rtt_sum / MAX(path.samples, 1) / MICROSECOND);
    set_count(received, "socket", protocol_stream_id(index));
    json_t *object = json_pack("{so so}", "sender", sent, "receiver", received);
    if (trial->transfer->settings.raw)
        json_object_del(object, "receiver");
    return object;
}

/* iperf3 mixes the two ends here: the sender's amounts, and the receiver's losses. */
static json_t *udp_both(const struct trial *trial, const struct tally *sent,
                        const struct tally *received)
{
    struct tally both = *received;
    both.bytes = sent->bytes;
    both.packets = MAX(sent->packets, received->packets);
    return with_losses(span(0, trial_sender(trial)->seconds, &both, trial->transfer->sender),
                       &both);
}

static json_t *udp_stream(const struct trial *trial, size_t index)
{
    const struct tally *received = &trial_receiver(trial)->streams[index];
    json_t *object = udp_both(trial, &trial_sender(trial)->streams[index], received);
    set_count(object, "socket", protocol_stream_id(index));
    set(object, "out_of_order", json_integer(received->out_of_order));
    return json_pack("{so}", "udp", object);
}

static void add_sums(json_t *object, const struct trial *trial)
{
    const struct results *sender = trial_sender(trial);
    const struct results *receiver = trial_receiver(trial);
    const struct tally sent = tally_sum(sender->streams, sender->count);
    const struct tally received = tally_sum(receiver->streams, receiver->count);
    if (trial->transfer->settings.udp) {
        set(object, "sum", udp_both(trial, &sent, &received));
        set(object, "sum_sent", with_losses(span(0, sender->seconds, &sent, true), &sent));
        set(object, "sum_received",
            with_losses(span(0, receiver->seconds, &received, false), &received));
        return;
    }
    set(object, "sum_sent", tcp_sent(trial, &sent));
    if (!trial->transfer->settings.raw)
        set(object, "sum_received", span(0, receiver->seconds, &received, trial->transfer->sender));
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

static json_t *sheaf_figures(const struct trial *trial)
{
    json_t *object = json_pack("{sf}", "copies_per_byte", trial->own.copies_per_byte);
    if (trial->peer.count > 0 && trial->peer.copies_per_byte >= 0)
        set(object, "remote_copies_per_byte", json_real(trial->peer.copies_per_byte));
    if (trial->transfer->settings.verify && !error_is_set(&trial->session->error))
        set(object, "verified_bytes", json_integer(trial_receiver(trial)->verified_bytes));
    json_t *counters = json_object();
    for (size_t i = 0; i < COUNTERS_MAX; i++) {
        uint64_t total = 0;
        if (trial->meter.counters[i] != 0)
            set_count(counters, sheaf_stack_counter(trial->session->stack, i, &total),
                      trial->meter.counters[i]);
    }
    set(object, "counters", counters);
    return object;
}

static json_t *summary(const struct trial *trial)
{
    const bool udp = trial->transfer->settings.udp;
    json_t *streams = json_array();
    for (size_t i = 0; i < trial->transfer->count; i++)
        json_array_append_new(streams, udp ? udp_stream(trial, i) : tcp_stream(trial, i));
    json_t *object = json_pack("{so}", "streams", streams);
    add_sums(object, trial);
    set(object, "cpu_utilization_percent", cpu_utilization(&trial->own.cpu, &trial->peer.cpu));
    set(object, "sheaf", sheaf_figures(trial));
    return object;
}

static void end(const struct trial *trial)
{
    if (!trial->started)
        start(trial);
    print("],\n\"end\": ", trial->started ? summary(trial) : json_object());
    if (error_is_set(&trial->session->error))
        print(",\n\"error\": ", json_string(trial->session->error.text));
    fputs("}\n", stdout);
}

const struct reporter json_reporter = {start, interval, end};
