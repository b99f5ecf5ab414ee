/* Creates, stops and frees a gateway, and passes its messages to the caller. */
#include "gateway/state.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "gateway/dns/forwarder.h"
#include "gateway/guest.h"
#include "gateway/guest_links.h"
#include "gateway/host/network_monitor.h"
#include "gateway/host/socket.h"
#include "gateway/policy/flow_log.h"
#include "gateway/ports/api.h"
#include "gateway/ports/ports.h"
#include "gateway/udp/nat.h"
#include "os/entropy.h"

/* For a guest's stack, and as much again for its flows, whose limits keep them well below it. */
#define BUDGET_MAX (256 * MIB)
#define BUDGET_MIN (2 * MIB)
#define BUDGETS_PER_LIMIT 4

/*
 * Near the end of a budget new flows are refused, and the rest is left to the old ones. A failing
 * malloc() would spare neither, so the budget must end well before the process's limit does.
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

static size_t descriptor_limit(void)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (size_t)MIN(limit.rlim_cur, INT_MAX);
}

/* Watches come from malloc(). Unlike musl, glibc must be asked. */
static bool trim_malloc(struct cache *cache)
{
    (void)cache;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return false;
}

static void linger_ended(struct lingers *lingers, const struct linger_label *label, size_t lost)
{
    struct gateway *gateway = CONTAINER_OF(lingers, struct gateway, lingers);
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    fair_share_return(&gateway->descriptors, label->guest_number);
    gateway->has_lost_bytes |= lost > 0;
    if (lost)
        gateway_report(
            gateway, "%s port %u did not take the last %zu bytes for it; its connection was reset",
            sheaf_address_format(&label->peer.address, address), label->peer.port, lost);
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
    int result = policy_new(gateway, &gateway->policy);
    if (!result)
        result = flow_log_new(gateway, &gateway->log);
    if (!result)
        result = nat_table_new(gateway, &gateway->datagrams);
    if (!result)
        result = table_init(&gateway->claims, &gateway->runtime.memory);
    if (!result)
        result = host_network_new(gateway, &gateway->host);
    if (!result)
        result = ports_new(gateway, &gateway->ports);
    if (!result)
        result = forwarder_new(gateway, &gateway->forwarder);
    if (result < 0)
        return error_set(error, result, "cannot start the gateway: %s", strerror(-result));
    for (enum family family = 0; family < FAMILY_COUNT && !result; family++)
        result = check_outbound(gateway, family, error);
    return result;
}

int gateway_new(struct sheaf_loop *loop, const struct gateway_settings *settings,
                struct gateway **gateway, struct sheaf_error *error)
{
    if (settings->guest_limit < 1 || settings->guest_limit > GUESTS_MAX)
        return error_set(error, -EINVAL, "a gateway serves 1 to %d guests", GUESTS_MAX);
    uint8_t entropy[RUNTIME_ENTROPY_SIZE];
    int result = entropy_fill(entropy, sizeof entropy);
    struct gateway *made = result < 0 ? NULL : calloc(1, sizeof *made);
    if (!made) {
        result = result < 0 ? result : -ENOMEM;
        return error_set(error, result, "cannot start the gateway: %s", strerror(-result));
    }
    const struct allocator heap = heap_as_allocator(&made->heap);
    heap_init(&made->heap);
    made->loop = loop;
    made->settings = *settings;
    made->descriptor_limit = descriptor_limit();
    /* An eighth is kept for links, the resolver and the API. */
    made->descriptors.limit = gateway_share_limit(made, made->descriptor_limit / 8 * 7);
    list_init(&made->errands);
    list_init(&made->listeners);
    list_init(&made->links);
    made->lingers =
        (struct lingers){.loop = loop, .timers = &made->runtime.timers, .ended = linger_ended};
    list_init(&made->lingers.all);
    /* A cgroup counts only what is used, so its limit is not divided among guests that may come. */
    const uint64_t allowed = MAX(host_cgroup_memory_limit() / BUDGETS_PER_LIMIT, BUDGET_MIN);
    made->memory_per_guest = (size_t)MIN(memory_budget(settings->guest_limit), allowed);
    const uint64_t memory = MIN((uint64_t)settings->guest_limit * made->memory_per_guest, allowed);
    made->tcp_budget = tcp_budget_of((size_t)MIN(memory, BUDGET_MAX));
    made->ephemeral_ports = host_ephemeral_ports();
    runtime_init(&made->runtime, &heap, (size_t)MIN(memory, SIZE_MAX), true, entropy, sheaf_now());
    made->malloc_cache.trim = trim_malloc;
    memory_add_cache(&made->runtime.memory, &made->heap.cache);
    memory_add_cache(&made->runtime.memory, &made->malloc_cache);
    result = start(made, error);
    if (result < 0) {
        gateway_free(made);
        return result;
    }
    *gateway = made;
    return 0;
}

int gateway_forward_ports(struct gateway *gateway, const struct port_mapping *mapping,
                          struct sheaf_error *error)
{
    return ports_add(gateway->ports, mapping, error) < 0 ? -EIO : 0;
}

void gateway_stop(struct gateway *gateway)
{
    flow_log_wait_for_reader(gateway->log);
    api_close(gateway->api);
    gateway->api = NULL;
    links_close(gateway);
    ports_free(gateway->ports);
    gateway->ports = NULL;
}

enum gateway_lingering gateway_lingering(const struct gateway *gateway)
{
    if (list_is_empty(&gateway->lingers.all))
        return GATEWAY_LINGERING_NONE;
    return lingers_are_in_kernel(&gateway->lingers) ? GATEWAY_LINGERING_IN_KERNEL
                                                    : GATEWAY_LINGERING_IN_PROCESS;
}

static void end_lingering(struct gateway *gateway)
{
    const struct gateway_settings *settings = &gateway->settings;
    if (!list_is_empty(&gateway->lingers.all) && settings->callbacks.start_linger_process) {
        const int channel = settings->callbacks.start_linger_process(settings->context);
        if (channel >= 0)
            lingers_send(&gateway->lingers, channel);
    }
    lingers_close(&gateway->lingers);
}

void gateway_serve_lingering(struct sheaf_loop *loop, int channel)
{
    struct timer_wheel timers;
    struct lingers lingers = {.loop = loop, .timers = &timers};
    timer_wheel_init(&timers, sheaf_now());
    list_init(&lingers.all);
    lingers_receive(&lingers, channel);
    close(channel);
    while (!list_is_empty(&lingers.all)) {
        sheaf_loop_run(loop, timers.next);
        timer_wheel_run(&timers, sheaf_now());
    }
}

bool gateway_free(struct gateway *gateway)
{
    if (!gateway)
        return true;
    gateway_stop(gateway);
    end_lingering(gateway);
    const bool is_whole = !gateway->has_lost_bytes;
    table_destroy(&gateway->claims);
    host_network_free(gateway->host);
    forwarder_free(gateway->forwarder);
    nat_table_free(gateway->datagrams);
    flow_log_free(gateway->log);
    policy_free(gateway->policy);
    heap_destroy(&gateway->heap);
    free(gateway);
    return is_whole;
}

static int run_errands(struct gateway *gateway)
{
    struct list_node last;
    int count = 0;
    list_append(&gateway->errands, &last);
    for (struct list_node *node; (node = list_pop(&gateway->errands)) != &last; count++) {
        struct errand *errand = CONTAINER_OF(node, struct errand, node);
        errand->run(errand);
    }
    return count;
}

int gateway_run(struct gateway *gateway, uint64_t deadline)
{
    struct runtime *runtime = &gateway->runtime;
    const uint64_t wake = MIN(deadline, runtime->timers.next);
    const int work = sheaf_loop_run(gateway->loop, list_is_empty(&gateway->errands) ? wake : 0);
    runtime->now = sheaf_now();
    const int fired = (int)timer_wheel_run(&runtime->timers, runtime->now);
    const int ran = run_errands(gateway);
    runtime_schedule_trim(runtime);
    return work < 0 ? work : work + fired + ran;
}

__attribute__((format(printf, 2, 0))) static void tell(const struct gateway *gateway,
                                                       const char *format, va_list arguments)
{
    struct sheaf_error line;
    char text[sizeof line.text];
    (void)vsnprintf(text, sizeof text, format, arguments);
    error_set(&line, 0, "%s", text);
    if (gateway->settings.callbacks.report)
        gateway->settings.callbacks.report(gateway->settings.context, line.text);
}

void gateway_report(const struct gateway *gateway, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tell(gateway, format, arguments);
    va_end(arguments);
}

void gateway_report_once(struct gateway *gateway, const char *format, ...)
{
    size_t i = 0;
    while (i < REPORTED_FORMATS_MAX && gateway->told[i] && gateway->told[i] != format)
        i++;
    if (i == REPORTED_FORMATS_MAX || gateway->told[i])
        return;
    gateway->told[i] = format;
    va_list arguments;
    va_start(arguments, format);
    tell(gateway, format, arguments);
    va_end(arguments);
}
