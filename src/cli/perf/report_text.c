/* Prints a test as text, laid out like iperf3's report. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/perf/report.h"
#include "config/address_text.h"
#include "iperf/test.h"

#define SUM SIZE_MAX

/* Three significant digits, as in "1.25 GBytes". */
static void print_amount(double value, double step, const char *unit)
{
    static const char prefixes[] = " KMGTP";
    size_t index = 0;
    for (; value >= 999.5 && index < sizeof prefixes - 2; index++)
        value /= step;
    const int decimals = (value < 99.95) + (value < 9.995);
    printf("  %4.*f %c%s", decimals, value, prefixes[index], unit);
}

static void print_row(size_t index, double start, double end, const struct counts *counts)
{
    if (index == SUM)
        printf("[SUM]");
    else
        printf("[%3u]", protocol_stream_id(index));
    printf(" %6.2f-%-6.2f sec", start, end);
    print_amount((double)counts->bytes, 1024, "Bytes");
    print_amount(counts_bits_per_second(counts, end - start), 1000, "bits/sec");
}

static void print_detail(const struct iperf_test *test, const struct counts *counts, bool sender)
{
    const bool udp = test->transfer->settings.udp;
    if (udp && sender)
        printf("  %" PRId64 " datagrams", counts->packets);
    else if (udp)
        printf("  %.3f ms jitter  %" PRId64 "/%" PRId64 " lost (%.3g%%)", counts->jitter * 1000,
               counts->lost, counts->packets, counts_lost_percent(counts));
    else if (sender)
        printf("  %4" PRId64 " retr", counts->retransmits);
    if (counts->out_of_order > 0)
        printf("  %" PRId64 " out of order", counts->out_of_order);
}

static void print_cost(const struct cpu_share *cpu, double copies_per_byte)
{
    printf("  %3.0f%% CPU", cpu->user + cpu->system);
    if (copies_per_byte >= 0)
        printf("  %.2f copies/byte", copies_per_byte);
}

static void listening(uint16_t port)
{
    printf("Server listening on %u\n", port);
}

static void start(const struct iperf_test *test)
{
    const struct transfer *transfer = test->transfer;
    const struct endpoint_text peer = endpoint_text(&test->control.remote);
    printf("%s %s, %s %s\n", test->options->server ? "Accepted connection from" : "Connected to",
           peer.both, transfer->sender ? "sending" : "receiving",
           transfer->settings.udp ? "UDP" : "TCP");
    for (size_t i = 0; i < transfer->count; i++) {
        const struct endpoint_text local = endpoint_text(&transfer->streams[i].local);
        const struct endpoint_text remote = endpoint_text(&transfer->streams[i].remote);
        printf("[%3u] local %s connected to %s\n", protocol_stream_id(i), local.both, remote.both);
    }
    printf("[ ID] Interval           Transfer     Bitrate\n");
}

static void interval(const struct iperf_test *test, const struct interval *interval)
{
    const struct transfer *transfer = test->transfer;
    /* The instant between a server's last report and the client's TEST_END has no useful rate. */
    const double period = (double)test->options->interval / (double)SECOND;
    if (test->intervals > 0 && interval->end - interval->start < period / 10)
        return;
    for (size_t i = 0; i < transfer->count; i++) {
        print_row(i, interval->start, interval->end, &interval->streams[i]);
        print_detail(test, &interval->streams[i], transfer->sender);
        if (transfer->sender && !transfer->settings.udp)
            print_amount((double)interval->paths[i].congestion_window, 1024, "B cwnd");
        if (transfer->count > 1)
            printf("\n");
    }
    if (transfer->count > 1) {
        print_row(SUM, interval->start, interval->end, &interval->sum);
        print_detail(test, &interval->sum, transfer->sender);
    }
    print_cost(&interval->cpu, interval->copies_per_byte);
    printf("%s\n", interval->omitted ? "  (omitted)" : "");
}

static void print_total(const struct iperf_test *test, size_t index, bool sender)
{
    const struct results *results = sender ? test_sender(test) : test_receiver(test);
    if (results->count == 0)
        return;
    const struct counts counts =
        index == SUM ? counts_sum(results->streams, results->count) : results->streams[index];
    print_row(index, 0, results->seconds, &counts);
    if (!sender || results->has_retransmits || test->transfer->settings.udp)
        print_detail(test, &counts, sender);
    if (index == SUM || results->count == 1)
        print_cost(&results->cpu, results->copies_per_byte);
    printf("  %s\n", sender ? "sender" : "receiver");
}

static void end(const struct iperf_test *test)
{
    if (!test->started)
        return;
    printf("- - - - - - - - - - - - - - - - - - - - - - - - -\n");
    for (size_t i = 0; i < test->transfer->count; i++) {
        print_total(test, i, true);
        print_total(test, i, false);
    }
    if (test->transfer->count > 1) {
        print_total(test, SUM, true);
        print_total(test, SUM, false);
    }
    if (test->transfer->settings.verify && !error_is_set(&test->session->error))
        printf("Verified %" PRId64 " bytes\n", test_receiver(test)->verified_bytes);
}

const struct reporter text_reporter = {listening, start, interval, end};
