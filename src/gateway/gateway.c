/* A gateway's life, and what its guests share. */
#include "gateway/state.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "gateway/datagram/datagrams.h"
#include "gateway/dns/dns.h"
#include "gateway/guest.h"
#include "gateway/host_network.h"
#include "gateway/policy/flow.h"
#include "os/entropy.h"

/* For a guest's stack, and as much again for its flows, whose limits keep them well below it. */
#define BUDGET_MAX (256 * MIB)
#define BUDGET_MIN (2 * MIB)
#define BUDGETS_IN_A_LIMIT 4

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
            budget = MIN(budget, limit.rlim_cur / BUDGETS_IN_A_LIMIT / guests);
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
    share_return(&gateway->descriptors, label->guest_number);
    gateway->has_lost_bytes |= lost > 0;
    if (lost)
        gateway_report(
            gateway, "%s port %u did not take the last %zu bytes for it; its connection was reset",
            sheaf_address_format(&label->peer.address, address), label->peer.port, lost);
}

static int start(struct gateway *gateway, struct failure *failure)
{
    int result = policy_new(gateway, &gateway->policy);
    if (!result)
        result = flow_log_new(gateway, &gateway->log);
    if (!result)
        result = datagram_hub_new(gateway, &gateway->datagrams);
    if (!result)
        result = table_init(&gateway->claims, &gateway->runtime.memory);
    if (!result)
        result = host_network_new(gateway, &gateway->host);
    if (result < 0)
        return error_set(failure, result, "cannot start the gateway: %s", strerror(-result));
    return upstream_new(gateway, &gateway->upstream, failure);
}

int gateway_new(struct sheaf_loop *loop, const struct gateway_settings *settings,
                struct gateway **gateway, struct failure *failure)
{
    uint8_t entropy[RUNTIME_ENTROPY_SIZE];
    int result = entropy_fill(entropy, sizeof entropy);
    struct gateway *made = result < 0 ? NULL : calloc(1, sizeof *made);
    if (!made) {
        result = result < 0 ? result : -ENOMEM;
        return error_set(failure, result, "cannot start the gateway: %s", strerror(-result));
    }
    const struct allocator heap = heap_as_allocator(&made->heap);
    heap_init(&made->heap);
    made->loop = loop;
    made->settings = *settings;
    made->descriptor_limit = descriptor_limit();
    /* An eighth is kept for links, the resolver and the API. */
    made->descriptors.limit = gateway_share_limit(made, made->descriptor_limit / 8 * 7);
    list_init(&made->errands);
    made->lingers =
        (struct lingers){.loop = loop, .timers = &made->runtime.timers, .ended = linger_ended};
    list_init(&made->lingers.all);
    /* A cgroup counts only what is used, so its limit is not divided among guests that may come. */
    const uint64_t allowed = MAX(host_cgroup_memory_limit() / BUDGETS_IN_A_LIMIT, BUDGET_MIN);
    made->memory_a_guest = (size_t)MIN(memory_budget(settings->guest_limit), allowed);
    const uint64_t memory = MIN((uint64_t)settings->guest_limit * made->memory_a_guest, allowed);
    made->tcp_budget = tcp_budget_of((size_t)MIN(memory, BUDGET_MAX));
    made->ephemeral_ports = host_ephemeral_ports();
    runtime_init(&made->runtime, &heap, (size_t)MIN(memory, SIZE_MAX), true, entropy, sheaf_now());
    made->malloc_cache.trim = trim_malloc;
    memory_add_cache(&made->runtime.memory, &made->heap.cache);
    memory_add_cache(&made->runtime.memory, &made->malloc_cache);
    result = start(made, failure);
    if (result < 0) {
        gateway_free(made);
        return result;
    }
    *gateway = made;
    return 0;
}

void gateway_free(struct gateway *gateway)
{
    if (!gateway)
        return;
    for (size_t i = 0; i < GUESTS_MAX; i++)
        guest_free(gateway->guests[i]);
    lingers_close(&gateway->lingers);
    table_destroy(&gateway->claims);
    host_network_free(gateway->host);
    upstream_free(gateway->upstream);
    datagram_hub_free(gateway->datagrams);
    flow_log_free(gateway->log);
    policy_free(gateway->policy);
    heap_destroy(&gateway->heap);
    free(gateway);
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
    struct failure line;
    char text[sizeof line.text];
    (void)vsnprintf(text, sizeof text, format, arguments);
    error_set(&line, 0, "%s", text);
    gateway->settings.tell(gateway->settings.context, line.text);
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
    while (i < TOLD_ONCE_MAX && gateway->told[i] && gateway->told[i] != format)
        i++;
    if (i == TOLD_ONCE_MAX || gateway->told[i])
        return;
    gateway->told[i] = format;
    va_list arguments;
    va_start(arguments, format);
    tell(gateway, format, arguments);
    va_end(arguments);
}
