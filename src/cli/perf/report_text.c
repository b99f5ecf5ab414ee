/* A test's report for people, laid out like iperf3's. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/endpoint.h"
#include "cli/perf/trial.h"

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

static void print_row(size_t index, double start, double end, const struct tally *tally)
{
    if (index == SUM)
        printf("[SUM]");
    else
        printf("[%3u]", protocol_stream_id(index));
    printf(" %6.2f-%-6.2f sec", start, end);
    print_amount((double)tally->bytes, 1024, "Bytes");
    print_amount(tally_bits_per_second(tally, end - start), 1000, "bits/sec");
}

static void print_detail(const struct trial *trial, const struct tally *tally, bool sender)
{
    const bool udp = trial->transfer->settings.udp;
    if (udp && sender)
        printf("  %" PRId64 " datagrams", tally->packets);
    else if (udp)
        printf("  %.3f ms jitter  %" PRId64 "/%" PRId64 " lost (%.3g%%)", tally->jitter * 1000,
               tally->lost, tally->packets, tally_lost_percent(tally));
    else if (sender)
        printf("  %4" PRId64 " retr", tally->retransmits);
    if (tally->out_of_order > 0)
        printf("  %" PRId64 " out of order", tally->out_of_order);
}

static void print_cost(const struct cpu_share *cpu, double copies_per_byte)
{
    printf("  %3.0f%% CPU", cpu->user + cpu->system);
    if (copies_per_byte >= 0)
        printf("  %.2f copies/byte", copies_per_byte);
}

static void start(const struct trial *trial)
{
    const struct transfer *transfer = trial->transfer;
    const struct endpoint_text peer = endpoint_text(&trial->control.remote);
    printf("%s %s, %s %s\n", trial->options->server ? "Accepted connection from" : "Connected to",
           peer.both, transfer->sender ? "sending" : "receiving",
           transfer->settings.udp ? "UDP" : "TCP");
    for (size_t i = 0; i < transfer->count; i++) {
        const struct endpoint_text local = endpoint_text(&transfer->streams[i].local);
        const struct endpoint_text remote = endpoint_text(&transfer->streams[i].remote);
        printf("[%3u] local %s connected to %s\n", protocol_stream_id(i), local.both, remote.both);
    }
    printf("[ ID] Interval           Transfer     Bitrate\n");
}

static void interval(const struct trial *trial, const struct interval *interval)
{
    const struct transfer *transfer = trial->transfer;
    /* The instant between a server's last report and the client's word has no meaningful rate. */
    const double period = (double)trial->options->interval / (double)SECOND;
    if (trial->intervals > 0 && interval->end - interval->start < period / 10)
        return;
    for (size_t i = 0; i < transfer->count; i++) {
        print_row(i, interval->start, interval->end, &interval->streams[i]);
        print_detail(trial, &interval->streams[i], transfer->sender);
        if (transfer->sender && !transfer->settings.udp)
            print_amount((double)interval->paths[i].congestion_window, 1024, "B cwnd");
        if (transfer->count > 1)
            printf("\n");
    }
    if (transfer->count > 1) {
        print_row(SUM, interval->start, interval->end, &interval->sum);
        print_detail(trial, &interval->sum, transfer->sender);
    }
    print_cost(&interval->cpu, interval->copies_per_byte);
    printf("%s\n", interval->omitted ? "  (omitted)" : "");
}

static void print_total(const struct trial *trial, size_t index, bool sender)
{
    const struct results *results = sender ? trial_sender(trial) : trial_receiver(trial);
    if (results->count == 0)
        return;
    const struct tally tally =
        index == SUM ? tally_sum(results->streams, results->count) : results->streams[index];
    print_row(index, 0, results->seconds, &tally);
    if (!sender || results->has_retransmits || trial->transfer->settings.udp)
        print_detail(trial, &tally, sender);
    if (index == SUM || results->count == 1)
        print_cost(&results->cpu, results->copies_per_byte);
    printf("  %s\n", sender ? "sender" : "receiver");
}

static void end(const struct trial *trial)
{
    if (!trial->started)
        return;
    printf("- - - - - - - - - - - - - - - - - - - - - - - - -\n");
    for (size_t i = 0; i < trial->transfer->count; i++) {
        print_total(trial, i, true);
        print_total(trial, i, false);
    }
    if (trial->transfer->count > 1) {
        print_total(trial, SUM, true);
        print_total(trial, SUM, false);
    }
    if (trial->transfer->settings.verify && !error_is_set(&trial->session->error))
        printf("Verified %" PRId64 " bytes\n", trial_receiver(trial)->verified_bytes);
}

const struct reporter text_reporter = {start, interval, end};
