/*
 * Creates, stops and frees a gateway, sets its budgets of memory and descriptors, and passes its
 * messages to its caller.
 */
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gateway/dns/server.h"
#include "gateway/host_socket.h"
#include "gateway/policy/policy.h"
#include "gateway/ports/port_table.h"
#include "gateway/udp/nat.h"
#include "os/cgroup.h"
#include "os/entropy.h"
#include "os/small_file.h"

/* The memory budget of a guest's stack. Its flows get as much again, and stay well below that. */
#define BUDGET_MAX (256 * MIB)
#define BUDGET_MIN (2 * MIB)
#define BUDGETS_PER_LIMIT 4

/* The ports from which connect() chooses. All of them, if the host does not say. */
static struct port_range ephemeral_ports(void)
{
    char text[32];
    char *rest = NULL;
    small_file_read("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof text);
    const uint16_t first = (uint16_t)strtoul(text, &rest, 10);
    const uint16_t last = (uint16_t)strtoul(rest, NULL, 10);
    return (struct port_range){first, last ? last : UINT16_MAX};
}

/*
 * Near the end of a budget new flows are refused, and the rest is kept for existing ones. A failing
 * malloc() would hit both, so the budget must end well before the process's limit does.
 */
static size_t memory_budget(unsigned guests)
{
    static const unsigned resources[] = {RLIMIT_AS, RLIMIT_DATA, RLIMIT_RSS};
    rlim_t budget = BUDGET_MAX;
    for (size_t i = 0; i < ARRAY_LENGTH(resources); i++) {
        struct rlimit limit;
        if (getrlimit(resources[i], &limit) == 0)
            budget = MIN(budget, limit.rlim_cur / BUDGETS_PER_LIMIT / guests);
    }
    return (size_t)MAX(budget, BUDGET_MIN);
}

static bool trim_malloc(struct cache *cache)
{
    const struct gateway_settings *settings =
        &CONTAINER_OF(cache, struct gateway, malloc_cache)->settings;
    if (settings->callbacks.trim_malloc)
        settings->callbacks.trim_malloc(settings->context);
    return false;
}

static void trim(struct timer *timer)
{
    struct gateway *gateway = CONTAINER_OF(timer, struct gateway, trim);
    memory_trim(&gateway->memory);
    gateway_schedule_trim(gateway);
}

static void init_memory(struct gateway *gateway)
{
    const unsigned guests = gateway->settings.guest_limit;
    const struct allocator heap = heap_as_allocator(&gateway->heap);
    /* A cgroup counts only what is used, so its limit is not divided among guests that may come. */
    const uint64_t allowed = MAX(cgroup_memory_limit() / BUDGETS_PER_LIMIT, BUDGET_MIN);
    gateway->memory_per_guest = (size_t)MIN(memory_budget(guests), allowed);
    const uint64_t total = MIN((uint64_t)guests * gateway->memory_per_guest, allowed);
    const size_t eighth = (size_t)MIN(total, BUDGET_MAX) / 8;
    gateway->shard.tcp_budget =
        (struct tcp_budget){.size = MIN(eighth, TCP_BUDGET_MAX), .ceiling = 3 * eighth};
    heap_init(&gateway->heap);
    memory_init(&gateway->memory, &heap, (size_t)MIN(total, SIZE_MAX), true);
    gateway->malloc_cache.trim = trim_malloc;
    memory_add_cache(&gateway->memory, &gateway->heap.cache);
    memory_add_cache(&gateway->memory, &gateway->malloc_cache);
    gateway->trim.fire = trim;
}

/* Otherwise every flow would fail, and nobody would learn why. */
static int check_outbound(struct gateway *gateway, enum family family, struct sheaf_error *error)
{
    const struct outbound_binding *binding = &gateway->settings.outbound[family];
    if (!binding->device && !address_is_set(&binding->source))
        return 0;
    const int fd = host_socket_new(gateway, family, SOCK_DGRAM, 0);
    const int result = fd < 0 ? fd : host_socket_apply_binding(fd, binding);
    if (fd >= 0)
        close(fd);
    if (result < 0)
        return error_set(error, -EIO,
                         "cannot send %s from the outbound address or interface: %s; give one "
                         "that 'ip address' lists",
                         family_name(family), strerror(-result));
    return 0;
}

static int start(struct gateway *gateway, struct sheaf_error *error)
{
    static int (*const parts[])(struct gateway *) = {
        policy_start, flow_log_start, host_network_start, forwarder_start, ports_start};
    int result = shards_start(gateway);
    if (!result)
        result = entropy_fill(&gateway->secret, sizeof gateway->secret);
    if (!result)
        result = entropy_fill(&gateway->random_key, sizeof gateway->random_key);
    if (!result)
        result = table_init(&gateway->claims, &gateway->memory);
    for (size_t i = 0; i < ARRAY_LENGTH(parts) && !result; i++)
        result = parts[i](gateway);
    if (result < 0)
        return error_out_of_resources(error, result, "start the gateway");
    for (enum family family = 0; family < FAMILY_COUNT && !result; family++)
        result = check_outbound(gateway, family, error);
    return result;
}

int gateway_new(struct sheaf_loop *loop, const struct gateway_settings *settings,
                struct gateway **gateway, struct sheaf_error *error)
{
    if (settings->guest_limit < 1 || settings->guest_limit > GUESTS_MAX)
        return error_set(error, -EINVAL, "a gateway serves 1 to %d guests", GUESTS_MAX);
    struct gateway *made = calloc(1, sizeof *made);
    if (!made)
        return error_out_of_resources(error, -ENOMEM, "start the gateway");
    made->loop = loop;
    made->settings = *settings;
    made->ephemeral_ports = ephemeral_ports();
    list_init(&made->ring_listeners);
    init_memory(made);
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    made->descriptor_limit = (size_t)MIN(limit.rlim_cur, INT_MAX);
    /* An eighth is kept for links, DNS and the API. */
    made->descriptors.limit = gateway_share_limit(made, made->descriptor_limit / 8 * 7);
    made->udp_ports.limit = gateway_share_limit(made, NAT_HOST_PORTS_MAX);
    const int result = start(made, error);
    if (result < 0) {
        gateway_free(made);
        return result;
    }
    *gateway = made;
    return 0;
}

void gateway_stop(struct gateway *gateway)
{
    flow_log_wait_for_reader(gateway->log);
    api_close(gateway->api);
    gateway->api = NULL;
    guests_close(gateway);
    shards_gather(gateway);
    ports_free(gateway->ports);
    gateway->ports = NULL;
}

bool gateway_free(struct gateway *gateway)
{
    if (!gateway)
        return true;
    gateway_stop(gateway);
    lingers_close(gateway);
    const bool is_whole = !gateway->has_lost_bytes;
    table_destroy(&gateway->claims);
    forwarder_free(gateway->forwarder);
    host_network_stop(gateway);
    shards_free(gateway);
    flow_log_free(gateway->log);
    policy_free(gateway->policy);
    gateway_disarm(gateway, &gateway->trim);
    heap_destroy(&gateway->heap);
    free(gateway);
    return is_whole;
}

/* ---- Messages for the user ---- */

__attribute__((format(printf, 2, 0))) static void report(const struct gateway *gateway,
                                                         const char *format, va_list arguments)
{
    struct sheaf_error line;
    (void)vsnprintf(line.text, sizeof line.text, format, arguments);
    make_printable(line.text);
    loop_lock(gateway->loop);
    if (gateway->settings.callbacks.report)
        gateway->settings.callbacks.report(gateway->settings.context, line.text);
    loop_unlock(gateway->loop);
}

void gateway_report(const struct gateway *gateway, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(gateway, format, arguments);
    va_end(arguments);
}

void gateway_report_once(struct gateway *gateway, const char *format, ...)
{
    size_t i = 0;
    loop_lock(gateway->loop);
    while (i < REPORTED_FORMATS_MAX && gateway->reported[i] && gateway->reported[i] != format)
        i++;
    const bool is_first = i < REPORTED_FORMATS_MAX && !gateway->reported[i];
    if (is_first)
        gateway->reported[i] = format;
    loop_unlock(gateway->loop);
    if (!is_first)
        return;
    va_list arguments;
    va_start(arguments, format);
    report(gateway, format, arguments);
    va_end(arguments);
}

void gateway_report_exhaustion(struct gateway *gateway, const char *refused, int error)
{
    if (error == -EMFILE || error == -ENFILE)
        gateway_report_once(gateway,
                            "refused %s: out of descriptors; raise the limit on open files "
                            "('ulimit -Hn'), or use fewer sockets at once",
                            refused);
    else if (error == -ENOMEM)
        gateway_report_once(gateway,
                            "refused %s: out of memory; check the limits in 'ulimit -a' and the "
                            "cgroup's memory limit",
                            refused);
    else if (error == -ENOSPC)
        gateway_report_once(
            gateway, "refused %s: out of epoll watches; raise the sysctl fs.epoll.max_user_watches",
            refused);
    else if (error == -EADDRINUSE)
        gateway_report_once(gateway,
                            "refused %s: the host has no port left for it; widen the sysctl "
                            "net.ipv4.ip_local_port_range, or publish fewer ports of that range",
                            refused);
}
