/* Prints one line of JSON for each interval. The keys are stable: see docs/monitoring.md. */
#include <jansson.h>
#include <math.h>
#include <time.h>

#include "cli/stat/local_report.h"
#include "cli/stat/report.h"
#include "config/address_text.h"

#define FORMAT (JSON_COMPACT | JSON_REAL_PRECISION(15))

/* Null for a negative value, which is unknown. */
static json_t *measure(double value)
{
    return value < 0 ? json_null() : json_real(round(value * 1e6) / 1e6);
}

static json_t *traffic(struct link_traffic traffic)
{
    return json_pack("{sI sI}", "packets", (json_int_t)traffic.frames, "bytes",
                     (json_int_t)traffic.bytes);
}

static json_t *endpoint(const struct sheaf_endpoint *endpoint)
{
    const struct endpoint_text text = endpoint_text(endpoint);
    return json_pack("{ss si}", "address", text.host, "port", endpoint->port);
}

static json_t *time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return measure((double)now.tv_sec + floor((double)now.tv_nsec / 1e6) / 1e3);
}

// clang-format off
static json_t *summary(const struct stat_report *report)
{
    return json_pack("{so so so so sI sI so so sI sI}",
        "time", time_now(),
        "seconds", measure(report->seconds),
        "in", traffic(report->received),
        "out", traffic(report->sent),
        "errors", (json_int_t)report->errors,
        "retransmits", (json_int_t)report->retransmits,
        "copies_per_byte", measure(report->copies_per_byte),
        "placed_share", measure(report->placed_share),
        "connection_count", (json_int_t)report->connection_count,
        "memory_bytes", (json_int_t)report->memory);
}

static json_t *drop_item(const void *items, size_t index)
{
    const struct stat_drop *drop = (const struct stat_drop *)items + index;
    return json_pack("{ss sI sI}",
        "reason", drop->reason,
        "packets", (json_int_t)drop->count,
        "total", (json_int_t)drop->total);
}

static json_t *link_item(const void *items, size_t index)
{
    const struct stat_link *link = (const struct stat_link *)items + index;
    const struct link_usage *usage = &link->usage;
    json_t *ring = !usage->ring_slots ? json_null() : json_pack("{sI sI sI}",
        "slots", (json_int_t)usage->ring_slots,
        "in", (json_int_t)usage->arriving_slots,
        "out", (json_int_t)usage->sending_slots);
    json_t *grants = !usage->grants ? json_null() : json_pack("{sI sI}",
        "limit", (json_int_t)usage->grants,
        "used", (json_int_t)usage->grants_held);
    return json_pack("{sI sI ss sb sI so so sI so so}",
        "stack", (json_int_t)link->stack,
        "index", (json_int_t)link->index,
        "name", link->name,
        "up", link->up != 0,
        "mtu", (json_int_t)link->mtu,
        "total_in", traffic(link->received),
        "total_out", traffic(link->sent),
        "queued", (json_int_t)link->queued,
        "ring", ring,
        "grants", grants);
}

static json_t *connection_item(const void *items, size_t index)
{
    const struct stat_connection *each = (const struct stat_connection *)items + index;
    return json_pack("{sI so so ss sI sI sI so sI sI sI}",
        "stack", (json_int_t)each->stack,
        "local", endpoint(&each->local),
        "remote", endpoint(&each->remote),
        "state", each->state,
        "send_window", (json_int_t)each->send_window,
        "receive_window", (json_int_t)each->receive_window,
        "congestion_window", (json_int_t)each->congestion_window,
        "rtt_ms", measure(each->round_trip ? (double)each->round_trip / (double)MILLISECOND : -1),
        "bytes_acked", (json_int_t)each->bytes_acknowledged,
        "bytes_received", (json_int_t)each->bytes_received,
        "retransmits", (json_int_t)each->retransmits);
}

static json_t *local_summary(const struct local_report *report)
{
    json_t *reasons = json_object();
    for (size_t i = 0; i < LOCAL_REASON_COUNT; i++) {
        if (i != CONNECTION_ACCELERATED && report->counts[i] > 0)
            json_object_set_new(reasons, local_reasons[i].name,
                                json_integer((json_int_t)report->counts[i]));
    }
    return json_pack("{so sI sI sI so}",
        "time", time_now(),
        "process_count", (json_int_t)report->programs.list.count,
        "connection_count", (json_int_t)report->connections.count,
        "accelerated_count", (json_int_t)report->counts[CONNECTION_ACCELERATED],
        "reasons", reasons);
}

static json_t *local_connection_item(const void *items, size_t index)
{
    const struct local_connection *each = (const struct local_connection *)items + index;
    const bool is_accelerated = each->reason == CONNECTION_ACCELERATED;
    return json_pack("{si ss si so so ss sb ss?}",
        "pid", each->program->pid,
        "program", each->program->name,
        "fd", each->fd,
        "local", endpoint(&each->socket.local),
        "remote", endpoint(&each->socket.remote),
        "state", kernel_socket_state_name(&each->socket),
        "accelerated", is_accelerated,
        "reason", is_accelerated ? NULL : local_reasons[each->reason].name);
}
// clang-format on

/* Takes the value. A failure to write shows in the stream's own state. */
static bool dump(json_t *value, size_t flags)
{
    json_dumpf(value, stdout, FORMAT | flags);
    json_decref(value);
    return value != NULL;
}

/* An item at a time, since a tree of 100,000 connections would take 200 MiB. */
static bool dump_array(const char *key, json_t *(*item)(const void *items, size_t index),
                       const void *items, size_t count)
{
    printf(",\"%s\":[", key);
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            putchar(',');
        if (!dump(item(items, i), 0))
            return false;
    }
    putchar(']');
    return true;
}

static bool dump_counters(const struct stat_counter *counters)
{
    json_t *object = json_object();
    for (size_t i = 0; i < STAT_COUNTERS_MAX && counters[i].name[0]; i++)
        json_object_set_new(object, counters[i].name, json_integer((json_int_t)counters[i].value));
    fputs(",\"counters\":", stdout);
    return dump(object, 0);
}

bool stat_print_json(const struct stat_report *report)
{
    const struct stat_list *links = report->links;
    const struct stat_list *connections = report->connections;
    putchar('{');
    const bool whole = dump(summary(report), JSON_EMBED) &&
                       (!report->shows_drops ||
                        dump_array("drops", drop_item, report->drops, report->drop_count)) &&
                       (!report->counters || dump_counters(report->counters)) &&
                       (!links || dump_array("links", link_item, links->items, links->count)) &&
                       (!connections || dump_array("connections", connection_item,
                                                   connections->items, connections->count));
    puts(whole ? "}" : "");
    return whole;
}

bool local_print_json(const struct local_report *report, bool lists_all)
{
    const struct stat_list *connections = &report->connections;
    putchar('{');
    const bool whole = dump(local_summary(report), JSON_EMBED) &&
                       (!lists_all || dump_array("connections", local_connection_item,
                                                 connections->items, connections->count));
    puts(whole ? "}" : "");
    return whole;
}
