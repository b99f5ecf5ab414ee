/* Prints a line for each interval, and below it the details that were asked for. */
#include <inttypes.h>

#include "cli/stat/local_report.h"
#include "cli/stat/report.h"

#define LINES_PER_HEADING 20
#define LOCAL_CONNECTIONS_SHOWN 20

struct cell {
    char text[64];
};

static struct cell ratio_cell(double value, int decimals, const char *suffix)
{
    struct cell cell = {"-"};
    if (value >= 0)
        snprintf(cell.text, sizeof cell.text, "%.*f%s", decimals, value, suffix);
    return cell;
}

static struct cell use_cell(uint32_t used, uint32_t all)
{
    struct cell cell = {"-"};
    if (all > 0)
        snprintf(cell.text, sizeof cell.text, "%" PRIu32 "/%" PRIu32, used, all);
    return cell;
}

static struct cell endpoint_cell(const struct sheaf_endpoint *endpoint)
{
    struct cell cell;
    _Static_assert(sizeof cell.text >= SHEAF_ENDPOINT_TEXT_SIZE, "any endpoint fits a cell");
    sheaf_endpoint_format(endpoint, cell.text);
    return cell;
}

static void print_drops(const struct stat_report *report)
{
    printf("\n  %-24s %10s %14s\n", "dropped because", "packets", "since start");
    for (size_t i = 0; i < report->drop_count; i++) {
        const struct stat_drop *drop = &report->drops[i];
        printf("  %-24s %10" PRIu64 " %14" PRIu64 "\n", drop->reason, drop->count, drop->total);
    }
}

static void print_counters(const struct stat_counter *counters)
{
    printf("\n  %-35s %14s\n", "counter", "since start");
    for (size_t i = 0; i < STAT_COUNTERS_MAX; i++) {
        if (counters[i].value > 0)
            printf("  %-35s %14" PRIu64 "\n", counters[i].name, counters[i].value);
    }
}

static void print_links(const struct stat_link *links, size_t count)
{
    printf("\n  %5s %4s %-5s %5s %12s %12s %6s %7s %8s %11s  %s\n", "stack", "link", "state", "mtu",
           "packets in", "packets out", "queued", "ring in", "ring out", "grants", "name");
    for (const struct stat_link *link = links; link < links + count; link++) {
        const struct link_usage *usage = &link->usage;
        const struct cell arriving = use_cell(usage->arriving_slots, usage->ring_slots);
        const struct cell sending = use_cell(usage->sending_slots, usage->ring_slots);
        const struct cell grants = use_cell(usage->grants_held, usage->grants);
        printf("  %5" PRIu32 " %4" PRIu32 " %-5s %5" PRIu32 " %12" PRIu64 " %12" PRIu64 " %6" PRIu32
               " %7s %8s %11s  %s\n",
               link->stack, link->index, link->up ? "up" : "down", link->mtu, link->received.frames,
               link->sent.frames, link->queued, arriving.text, sending.text, grants.text,
               link->name);
    }
}

static void print_connections(const struct stat_connection *connections, size_t count)
{
    printf("\n  %5s %-12s %10s %10s %10s %9s %7s  %-21s %s\n", "stack", "state", "send wnd",
           "recv wnd", "cong wnd", "rtt ms", "resent", "local", "remote");
    for (const struct stat_connection *each = connections; each < connections + count; each++) {
        const double milliseconds = (double)each->round_trip / (double)MILLISECOND;
        const struct cell round_trip = ratio_cell(each->round_trip ? milliseconds : -1, 3, "");
        const struct cell local = endpoint_cell(&each->local);
        const struct cell remote = endpoint_cell(&each->remote);
        printf("  %5" PRIu32 " %-12s %10" PRIu32 " %10" PRIu32 " %10" PRIu32 " %9s %7" PRIu64
               "  %-21s %s\n",
               each->stack, each->state, each->send_window, each->receive_window,
               each->congestion_window, round_trip.text, each->retransmits, local.text,
               remote.text);
    }
}

void stat_print_text(const struct stat_report *report, uint64_t number)
{
    const bool has_details =
        report->shows_drops || report->counters || report->links || report->connections;
    if (has_details || number % LINES_PER_HEADING == 0)
        printf("%s%10s %12s %11s %12s %7s %7s %8s %6s\n", has_details && number > 0 ? "\n" : "",
               "packets in", "bytes in", "packets out", "bytes out", "errors", "resent", "copies/B",
               "placed");
    const struct cell copies = ratio_cell(report->copies_per_byte, 2, "");
    const struct cell placed = ratio_cell(report->placed_share * 100, 0, "%");
    printf("%10" PRIu64 " %12" PRIu64 " %11" PRIu64 " %12" PRIu64 " %7" PRIu64 " %7" PRIu64
           " %8s %6s\n",
           report->received.frames, report->received.bytes, report->sent.frames, report->sent.bytes,
           report->errors, report->retransmits, copies.text, placed.text);
    if (report->shows_drops)
        print_drops(report);
    if (report->counters)
        print_counters(report->counters);
    if (report->links)
        print_links(report->links->items, report->links->count);
    if (report->connections)
        print_connections(report->connections->items, report->connections->count);
}

static void print_local_connections(const struct local_connection *connections, size_t count)
{
    printf("\n  %7s %-15s %-12s %-21s %-21s %s\n", "pid", "program", "state", "local", "remote",
           "accelerated");
    for (const struct local_connection *each = connections; each < connections + count; each++) {
        const struct cell local = endpoint_cell(&each->socket.local);
        const struct cell remote = endpoint_cell(&each->socket.remote);
        const char *obstacle = each->program->obstacle;
        printf("  %7d %-15s %-12s %-21s %-21s ", each->program->pid, each->program->name,
               kernel_socket_state_name(&each->socket), local.text, remote.text);
        if (each->reason == CONNECTION_ACCELERATED)
            puts("yes");
        else
            printf("no: %s%s%s\n", local_reasons[each->reason].name, obstacle ? " " : "",
                   obstacle ? obstacle : "");
    }
}

static void print_local_reasons(const size_t counts[LOCAL_REASON_COUNT])
{
    printf("\n  %11s  %s\n", "connections", "not accelerated because");
    for (size_t i = 0; i < LOCAL_REASON_COUNT; i++) {
        if (i != CONNECTION_ACCELERATED && counts[i] > 0)
            printf("  %11zu  %s: %s\n", counts[i], local_reasons[i].name, local_reasons[i].meaning);
    }
}

void local_print_text(const struct local_report *report, bool lists_all, uint64_t number)
{
    const size_t count = report->connections.count;
    const size_t accelerated = report->counts[CONNECTION_ACCELERATED];
    const size_t shown = lists_all ? count : MIN(count, LOCAL_CONNECTIONS_SHOWN);
    printf("%s%10s %12s %12s\n", number > 0 ? "\n" : "", "processes", "connections", "accelerated");
    printf("%10zu %12zu %12zu\n", report->programs.list.count, count, accelerated);
    if (shown > 0)
        print_local_connections(report->connections.items, shown);
    if (shown < count)
        printf("  and %zu more, which -t lists too\n", count - shown);
    if (accelerated < count)
        print_local_reasons(report->counts);
}
