#include "gateway/guest.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "gateway/autoconf/server.h"
#include "gateway/dns/server.h"
#include "gateway/policy/policy.h"
#include "gateway/ports/port_table.h"
#include "gateway/steering.h"
#include "gateway/tcp/relay_table.h"
#include "gateway/udp/nat.h"
#include "wire/ethernet.h"
#include "wire/prefix.h"

/* About the longest that one connection's work takes. */
#define TIME_SLICE (250 * MICROSECOND)

/* A guest's queues divide its memory budget. */
#define QUEUE_MEMORY_MIN (32 * MIB)

/* ---- The gateway's addresses on the link, and proxy ARP and NDP for other hosts ---- */

bool link_addresses_is_proxied(const struct guest *guest, const struct ip_address *ip)
{
    const struct network *network = &guest->network;
    const struct sheaf_address address = address_from_ip(*ip);
    const enum family family = family_of(&address);
    if (!network_serves(network, family))
        return false;
    if (!network->is_mirror)
        return host_network_overlaps_at(guest->gateway, &address);
    return ip_is_host(ip) && !ip_is_link_local(ip) &&
           !address_equal(&address, &network->subnets[family].guest);
}

static bool answers_for(struct proxy_handler *proxy, const struct ip_address *ip)
{
    return link_addresses_is_proxied(CONTAINER_OF(proxy, struct guest, proxy), ip);
}

/* An address may have several roles. In a mirror it may lie outside the guest's prefix. */
static int add_address(const struct guest *guest, const struct subnet *subnet,
                       const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    if (!address_is_set(address) || ip_is_link_local(&ip))
        return 0;
    const unsigned length =
        guest->network.is_mirror ? IP_BITS - ip_family_bits(&ip) : subnet->prefix_length;
    const int result = sheaf_link_add_address(guest->link, address, length);
    return result == -EEXIST ? 0 : result;
}

int link_addresses_add_family(const struct guest *guest, enum family family)
{
    const struct subnet *subnet = &guest->network.subnets[family];
    int result = add_address(guest, subnet, &subnet->gateway);
    if (!result)
        result = add_address(guest, subnet, &subnet->resolver);
    if (!result)
        result = add_address(guest, subnet, &subnet->loopback_alias);
    if (!result && family == FAMILY_IPV6) {
        const struct ip_address link_local = network_gateway_link_local(&guest->network);
        result = stack_set_link_local(guest->link, &link_local);
    }
    if (!result && guest->network.is_mirror)
        result = sheaf_link_add_route(guest->link, &subnet->guest, 0, NULL);
    return result;
}

/* They last as long as the guest's stack. */
static int link_addresses_add(struct guest *guest)
{
    int result = 0;
    for (enum family family = 0; family < FAMILY_COUNT && !result; family++) {
        if (network_serves(&guest->network, family))
            result = link_addresses_add_family(guest, family);
    }
    guest->proxy = (struct proxy_handler){.answers_for = answers_for};
    stack_set_proxy_handler(guest->link, &guest->proxy);
    return result;
}

/* ---- A guest's start and end ---- */

/* Work that the slice does not reach comes first in the next one. */
static void run_slice(struct deferred_work *slice)
{
    struct guest *guest = CONTAINER_OF(slice, struct guest, slice);
    struct list_node last;
    list_append(&guest->work_queue, &last);
    guest->slice_ends = sheaf_now() + TIME_SLICE;
    while (list_first(&guest->work_queue) != &last && guest_run_next(guest, &guest->work_queue))
        continue;
    list_remove(&last);
    if (!list_is_empty(&guest->work_queue))
        loop_defer(guest->loop, slice);
}

static void *allocate(void *context, size_t size)
{
    struct gateway *gateway = context;
    loop_lock(gateway->loop);
    void *object = memory_allocate_raw(&gateway->memory, size);
    loop_unlock(gateway->loop);
    return object;
}

static void release(void *context, void *object, size_t size)
{
    struct gateway *gateway = context;
    loop_lock(gateway->loop);
    gateway_release(gateway, object, size);
    loop_unlock(gateway->loop);
}

static bool trim(struct cache *cache)
{
    struct memory *memory = &CONTAINER_OF(cache, struct guest, cache)->memory;
    memory_trim(memory);
    return memory->released > 0;
}

static struct link_traffic count_traffic(const struct work_unit *unit)
{
    const struct link_status link = stack_link_status(CONTAINER_OF(unit, struct guest, unit)->link);
    return (struct link_traffic){link.sent.frames + link.received.frames,
                                 link.sent.bytes + link.received.bytes};
}

static void free_loop(const struct gateway *gateway, struct sheaf_loop *loop)
{
    if (loop && loop != gateway->loop)
        subloop_free(loop);
}

/* Creates the stack, for a free number. The caller opens a link on it, and starts the guest. */
static struct guest *new_guest(struct gateway *gateway, const char *label, unsigned number,
                               unsigned queue_count, struct sheaf_error *error)
{
    struct guest *made = calloc(1, sizeof *made);
    /* The stack never sends from the same address twice, so pinning its buffers would not pay. */
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .memory_limit =
                                                    gateway->memory_per_guest / queue_count,
                                                .flags = SHEAF_STACK_NO_WIRING};
    struct sheaf_loop *loop =
        gateway->settings.workers ? subloop_new(gateway->loop) : gateway->loop;
    const int result = made && loop ? sheaf_loop_new_stack(loop, &options, &made->stack) : -ENOMEM;
    if (result < 0) {
        free_loop(gateway, loop);
        free(made);
        error_out_of_resources(error, result, "serve a guest");
        return NULL;
    }
    stack_let_buffers_move(made->stack);
    made->gateway = gateway;
    made->loop = loop;
    made->unit =
        (struct work_unit){.loop = loop, .count_traffic = count_traffic, .moved = shard_take_guest};
    made->shard = &gateway->shard;
    memory_init(&made->memory, &(struct allocator){allocate, release, gateway}, SIZE_MAX, false);
    made->cache.trim = trim;
    memory_add_cache(&gateway->memory, &made->cache);
    made->number = (uint8_t)number;
    made->queue_count = (uint8_t)queue_count;
    made->first_queue = made;
    made->network = network_of_guest(&gateway->settings.network, number);
    for (enum family family = 0; family < FAMILY_COUNT; family++)
        made->addresses[family] = made->network.subnets[family].guest;
    (void)snprintf(made->label, sizeof made->label, "%s", label);
    made->slice.run = run_slice;
    list_init(&made->work_queue);
    if (gateway->settings.stat)
        stat_server_add(gateway->settings.stat, &made->stat, made->stack);
    return made;
}

/* The guest has gone, and another may follow. Its flows end, after what it had sent. */
static void guest_link_down(struct guest *guest)
{
    guest->is_down = true;
    /* Even behind a switch, the next peer is another guest. */
    stack_forget_peer(guest->link);
    relays_abandon(guest->relays);
    nat_end_all(guest->nat);
    if (guest->queue_number)
        return;
    loop_lock(guest->gateway->loop);
    dns_server_forget(guest->dns);
    policy_forget_guest(guest->gateway->policy, guest->number);
    loop_unlock(guest->gateway->loop);
    autoconf_server_forget(guest->autoconf);
    guest_to_guest_forget(guest->guest_to_guest);
}

void guest_link_up(struct guest *guest)
{
    guest->is_down = false;
    relays_probe_idle(guest->relays);
    queues_announce(guest);
}

static void free_queue(struct guest *guest)
{
    struct gateway *gateway = guest->gateway;
    queues_free(guest);
    if (gateway->settings.stat)
        stat_server_remove(gateway->settings.stat, &guest->stat);
    if (guest->link)
        sheaf_link_watch(guest->link, NULL, NULL);
    guest_to_guest_free(guest->guest_to_guest);
    dns_server_free(guest->dns);
    policy_forget_guest(guest->gateway->policy, guest->number);
    autoconf_server_free(guest->autoconf);
    nat_free(guest->nat);
    relays_stop(guest->relays);
    sheaf_stack_free(guest->stack);
    relays_free(guest->relays);
    deferred_work_cancel(&guest->slice);
    deferred_work_cancel(&guest->vhost_control);
    list_remove(&guest->cache.node);
    if (gateway->settings.workers)
        workers_remove(gateway->settings.workers, &guest->unit);
    free_loop(gateway, guest->loop);
    free(guest);
}

/* The last goes first, as a vhost device demands. */
void guest_free_further_queues(struct guest *first)
{
    while (first->next_queue) {
        struct guest **last = &first->next_queue;
        while ((*last)->next_queue)
            last = &(*last)->next_queue;
        struct guest *guest = *last;
        *last = NULL;
        free_queue(guest);
    }
}

/* Resets its flows and frees its stacks. A timer or deferred work may call it, but no handler. */
static void guest_free(struct guest *guest)
{
    guest->gateway->guests[guest->number] = NULL;
    ports_follow_guest(guest->gateway->ports, guest->number);
    guest_free_further_queues(guest);
    free_queue(guest);
}

static void report(const struct gateway *gateway, const char *what, const char *cause, bool recurs)
{
    const struct gateway_settings *settings = &gateway->settings;
    loop_lock(gateway->loop);
    if (settings->callbacks.report_link_error)
        settings->callbacks.report_link_error(settings->context, what, cause, recurs);
    loop_unlock(gateway->loop);
}

static void report_down(struct guest *guest, const char *reason)
{
    char what[LINK_NAME_SIZE + sizeof "link  is down"];
    (void)snprintf(what, sizeof what, "link %s is down", guest->label);
    report(guest->gateway, what, reason, !guest->was_up);
    guest->was_up = false;
}

/* A virtual machine that only stopped its network device is still there, and keeps its flows. */
static void link_changed(struct sheaf_link *link, const char *reason, void *context)
{
    struct guest *guest = context;
    if (!reason) {
        guest->was_up = true;
        guest_link_up(guest);
    } else if (!stack_link_status(link).has_peer) {
        guest_link_down(guest);
        if (!guest->is_accepted && !guest->queue_number)
            report_down(guest, reason);
    }
}

int guest_start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error)
{
    guest->link = link;
    guest->is_down = !sheaf_link_is_up(link);
    static int (*const parts[])(struct guest *) = {link_addresses_add, relays_start, nat_start};
    int result = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(parts) && !result; i++)
        result = parts[i](guest);
    if (!result && !guest->queue_number)
        result = autoconf_server_start(guest);
    if (!result && !guest->queue_number)
        result = dns_server_start(guest);
    if (!result && guest->queue_count > 1)
        result = queues_start(guest);
    if (!result && guest->gateway->settings.guest_to_guest)
        result = guest_to_guest_start(guest);
    if (result < 0)
        return error_out_of_resources(error, result, "serve a guest");
    if (guest->queue_number + 1 == guest->queue_count) {
        guest->gateway->guests[guest->number] = guest->first_queue;
        ports_follow_guest(guest->gateway->ports, guest->number);
    }
    if (guest->gateway->settings.workers)
        workers_add(guest->gateway->settings.workers, &guest->unit);
    guest->was_up = !guest->is_down;
    sheaf_link_watch(link, link_changed, guest);
    return 0;
}

/* ---- Several queues ---- */

/* Guests that reach each other, and an impairment, need all frames to pass through one stack. */
static bool may_have_queues(const struct gateway *gateway, const struct spec *spec)
{
    const struct gateway_settings *settings = &gateway->settings;
    return settings->workers && !settings->guest_to_guest && !spec_is_impaired(spec);
}

unsigned queues_worth_having(const struct gateway *gateway)
{
    const size_t affordable = MAX(gateway->memory_per_guest / QUEUE_MEMORY_MIN, 1);
    return (unsigned)MIN(MIN(workers_count_max(gateway->settings.workers), QUEUES_MAX), affordable);
}

struct guest *guest_append_queue(struct guest *last, struct sheaf_error *error)
{
    struct guest *made = last->next_queue =
        new_guest(last->gateway, last->label, last->number, last->queue_count, error);
    if (made) {
        made->first_queue = last->first_queue;
        made->queue_number = (uint8_t)(last->queue_number + 1);
    }
    return made;
}

/* ---- Listening rings, and other links ---- */

struct listening_ring {
    struct list_node node;
    struct gateway *gateway;
    struct ring_listener *listener;
    struct spec spec;
};

static void departed(void *context, struct sheaf_link *link, const char *reason)
{
    (void)link;
    report_down(context, reason);
    guest_free(context);
}

static void arrived(void *context, struct ring_client *ring_client)
{
    const struct listening_ring *ring = context;
    struct gateway *gateway = ring->gateway;
    struct sheaf_error error;
    struct sheaf_link *link;
    const unsigned limit = gateway->settings.guest_limit;
    unsigned number = 0;
    while (number < limit && gateway->guests[number])
        number++;
    if (number == limit) {
        error_set(&error, 0,
                  "the gateway has reached its limit of %u guests; start another gateway", limit);
        ring_client_refuse(ring_client, error.text);
    }
    char label[LINK_NAME_SIZE];
    spec_label(&ring->spec, label);
    struct guest *guest = number < limit ? new_guest(gateway, label, number, 1, &error) : NULL;
    if (guest)
        guest->is_accepted = true;
    if (guest && ring_client_accept(ring_client, guest->stack, guest, &link, &error) == 0 &&
        guest_start(guest, link, &error) == 0)
        return;
    char what[sizeof ring->spec.name + sizeof "refused a guest at "];
    (void)snprintf(what, sizeof what, "refused a guest at %s", ring->spec.name);
    report(gateway, what, error.text, true);
    if (guest)
        guest_free(guest);
}

static void refused(void *context, const char *reason)
{
    const struct listening_ring *ring = context;
    report(ring->gateway, "refused a guest", reason, true);
}

static int open_listener(struct gateway *gateway, const struct spec *spec,
                         struct sheaf_error *error)
{
    static const struct listener_calls calls = {arrived, departed, refused};
    struct listening_ring *ring = malloc(sizeof *ring);
    if (!ring)
        return error_set(error, -ENOMEM, "cannot listen on %s: out of memory; check 'ulimit -v'",
                         spec->name);
    *ring = (struct listening_ring){.gateway = gateway, .spec = *spec};
    list_append(&gateway->ring_listeners, &ring->node);
    return ring_listener_open(gateway->loop, spec, &calls, ring, &ring->listener, error);
}

static int open_queues(struct gateway *gateway, struct spec *spec, unsigned number, unsigned count,
                       struct sheaf_error *error)
{
    char label[LINK_NAME_SIZE];
    spec_label(spec, label);
    struct guest *first = new_guest(gateway, label, number, count, error);
    struct guest *guest = first;
    int result = 0;
    for (unsigned i = 0; i < count && !result; i++) {
        struct sheaf_link *link;
        guest = i ? guest_append_queue(guest, error) : first;
        if (!guest) {
            result = -ENOMEM;
            break;
        }
        result = link_open_bare(guest->stack, spec, &link, error);
        if (!result && count > 1)
            link_number(link, i + 1);
        if (!result)
            result = guest_start(guest, link, error);
        spec->tap_queue = TAP_FURTHER_QUEUE;
    }
    gateway->has_queues |= !result && count > 1;
    if (result < 0 && first)
        guest_free(first);
    return result;
}

static int open_link(struct gateway *gateway, struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (number >= gateway->settings.guest_limit || gateway->guests[number])
        return error_set(error, -EINVAL,
                         "guest %u has a link already, or is past the limit of %u guests", number,
                         gateway->settings.guest_limit);
    const int result = open_queues(gateway, spec, number, 1, error);
    if (!result && spec->kind == SPEC_VHOST && may_have_queues(gateway, spec))
        vhost_queues_allow(gateway->guests[number]);
    if (result != -EMEDIUMTYPE || spec->kind != SPEC_TAP || spec->handed_over)
        return result;
    *error = (struct sheaf_error){0};
    spec->tap_queue = TAP_FIRST_QUEUE;
    const unsigned count = may_have_queues(gateway, spec) ? queues_worth_having(gateway) : 1;
    return open_queues(gateway, spec, number, count, error);
}

int gateway_add_link(struct gateway *gateway, const struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    if (spec->kind == SPEC_LOOP)
        return error_set(error, -EINVAL,
                         "the gateway cannot serve a guest on a loop link; give a vhost, stream, "
                         "tap or ring link");
    if (spec->address_count || spec->gateway_count)
        return error_set(error, -EINVAL,
                         "the gateway sets its link's addresses itself; leave addr= and gw= out");
    struct spec whole = *spec;
    if (!whole.settings.mtu)
        whole.settings.mtu = gateway->settings.mtu;
    /* A Xen frontend has the address that its toolstack gave it. */
    if (spec->kind != SPEC_XEN_FRONT && mac_is_zero(&whole.settings.mac))
        whole.settings.mac = network_gateway_mac(&gateway->settings.network);
    return spec->listen ? open_listener(gateway, &whole, error)
                        : open_link(gateway, &whole, number, error);
}

struct sheaf_link *gateway_guest_link(const struct gateway *gateway, unsigned number)
{
    return number < GUESTS_MAX && gateway->guests[number] ? gateway->guests[number]->link : NULL;
}

struct guest *guests_next(const struct gateway *gateway, const struct guest *guest)
{
    struct guest *next = guest ? guest->next_queue : NULL;
    for (size_t i = guest ? guest->number + 1U : 0; !next && i < GUESTS_MAX; i++)
        next = gateway->guests[i];
    return next;
}

void guests_close(struct gateway *gateway)
{
    for (struct list_node *node; (node = list_pop(&gateway->ring_listeners));) {
        struct listening_ring *ring = CONTAINER_OF(node, struct listening_ring, node);
        ring_listener_close(ring->listener);
        free(ring);
    }
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        if (gateway->guests[i])
            guest_free(gateway->guests[i]);
    }
}
