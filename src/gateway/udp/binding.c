/* Opens, watches and closes the host sockets of NAT bindings, published UDP ports included. */
#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/udp/state.h"

/* The kernel grants what net.core.rmem_max and wmem_max allow, and charges only what waits. */
#define SOCKET_BUFFER (4 * MIB)

/* A socket with a stream is polled at intervals, for as long as each poll finds this many. */
#define POLL_DATAGRAMS_MIN 3
#define POLL_INTERVAL_MAX MILLISECOND

#define WATCH_RETRY (10 * MILLISECOND)

/* Enough to empty the fullest socket, and a bound in case a flood keeps filling it. */
#define DISCARD_ROUNDS_MAX 256

/* Drops what waits at the socket. What was sent to one guest must not reach its successor. */
static void published_discard(const struct nat_binding *binding)
{
    struct mmsghdr nowhere[UDP_GSO_SEGMENTS_MAX] = {0};
    for (unsigned round = 0; round < DISCARD_ROUNDS_MAX; round++) {
        /* It also fails once for each ICMP error that has come. */
        if (recvmmsg(binding->fd, nowhere, UDP_GSO_SEGMENTS_MAX, MSG_DONTWAIT, NULL) < 0 &&
            errno == EAGAIN)
            break;
    }
}

static bool waits_for_link(struct nat_binding *binding)
{
    if (!stack_link_wait_for_room(binding->nat->guest->link, &binding->waiter))
        return false;
    sheaf_watch_set(binding->watch, 0);
    return true;
}

static void watch_again(struct nat_binding *binding)
{
    if (sheaf_watch_set(binding->watch, SHEAF_READABLE) < 0)
        guest_arm(binding->nat->guest, &binding->poll_timer, WATCH_RETRY);
}

/*
 * After a read of `count` datagrams: the time until the next. A socket that has a small share of
 * the guest's datagrams waits longer, so that its reads too find several.
 */
static uint64_t next_poll_interval(struct nat_binding *binding, size_t count)
{
    const uint64_t of_guest = binding->nat->incoming.total - binding->read_at;
    binding->read_at += of_guest;
    return MIN(STREAM_POLL_INTERVAL * of_guest / MAX(count, 1), POLL_INTERVAL_MAX);
}

static void poll_socket(struct timer *timer)
{
    struct nat_binding *binding = CONTAINER_OF(timer, struct nat_binding, poll_timer);
    if (waits_for_link(binding))
        return;
    binding->is_held = true;
    const size_t count = receive_batch_read(binding);
    stream_meter_add(&binding->nat->incoming, &binding->run, count, sheaf_now());
    const uint64_t interval = next_poll_interval(binding, count);
    if (count < POLL_DATAGRAMS_MIN) {
        binding->run.length = 0;
        watch_again(binding);
    } else {
        guest_arm(binding->nat->guest, timer, count < UDP_GSO_SEGMENTS_MAX ? interval : 0);
    }
    binding->is_held = false;
    nat_binding_release(binding);
}

static void ready(int fd, unsigned events, void *context)
{
    (void)fd;
    struct nat_binding *binding = context;
    if (binding->is_published && binding->nat->guest->is_down) {
        nat_error_collect(binding, &(uint32_t){0});
        published_discard(binding);
        return;
    }
    if (waits_for_link(binding))
        return;
    binding->is_held = true;
    if (events & SHEAF_FAILED)
        nat_error_collect(binding, &(uint32_t){0});
    const size_t count = receive_batch_read(binding);
    const bool is_stream =
        stream_meter_add(&binding->nat->incoming, &binding->run, count, sheaf_now());
    const uint64_t interval = next_poll_interval(binding, count);
    if (is_stream) {
        sheaf_watch_set(binding->watch, 0);
        guest_arm(binding->nat->guest, &binding->poll_timer, interval);
    }
    binding->is_held = false;
    nat_binding_release(binding);
}

static void link_has_room_again(struct link_waiter *waiter)
{
    watch_again(CONTAINER_OF(waiter, struct nat_binding, waiter));
}

/*
 * A published socket learns each datagram's destination. Any other opts out of what Linux would
 * also deliver: datagrams for each multicast group that some program on the host has joined.
 */
static bool set_options(const struct nat_binding *binding)
{
    const bool has_ipv6 = binding->family == FAMILY_IPV6;
    const bool has_ipv4 = !has_ipv6 || binding->is_dual_stack;
    const bool is_published = binding->is_published;
    const struct {
        bool applies;
        int level;
        int name;
        int value;
    } options[] = {
        {has_ipv4, SOL_IP, IP_RECVERR, 1},
        {has_ipv4, SOL_IP, IP_RECVTTL, 1},
        {has_ipv4, SOL_IP, IP_RECVTOS, 1},
        {has_ipv4, SOL_IP, is_published ? IP_PKTINFO : IP_MULTICAST_ALL, is_published},
        {has_ipv6, SOL_IPV6, IPV6_RECVERR, 1},
        {has_ipv6, SOL_IPV6, IPV6_RECVHOPLIMIT, 1},
        {has_ipv6, SOL_IPV6, IPV6_RECVTCLASS, 1},
        {has_ipv6, SOL_IPV6, is_published ? IPV6_RECVPKTINFO : IPV6_MULTICAST_ALL, is_published},
        {true, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER},
        {true, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER},
        {binding->protocol == FLOW_UDP, SOL_UDP, UDP_GRO, 1},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++) {
        if (options[i].applies &&
            !host_socket_set(binding->fd, options[i].level, options[i].name, options[i].value))
            return false;
    }
    return true;
}

/* Adds it to the tables and watches its socket. */
static int nat_binding_start(struct nat_binding *binding)
{
    struct nat *nat = binding->nat;
    list_init(&binding->flows);
    binding->waiter.resume = link_has_room_again;
    binding->poll_timer.fire = poll_socket;
    if (!set_options(binding))
        return -errno;
    const int result = sheaf_watch_new(nat->guest->loop, binding->fd, SHEAF_READABLE, ready,
                                       binding, &binding->watch);
    if (result < 0)
        return result;
    table_insert(&nat->bindings_by_guest, &binding->entry, nat_hash(nat, &binding->guest, NULL));
    if (binding->protocol == FLOW_UDP)
        nat_binding_add_port(binding);
    return 0;
}

static void nat_binding_stop(struct nat_binding *binding)
{
    struct nat *nat = binding->nat;
    list_remove(&binding->waiter.node);
    guest_disarm(nat->guest, &binding->poll_timer);
    sheaf_watch_free(binding->watch);
    table_remove(&nat->bindings_by_guest, &binding->entry);
    if (binding->protocol == FLOW_UDP)
        nat_binding_remove_port(binding);
}

void nat_binding_expect_answer(const struct nat_binding *binding)
{
    if (binding->run.length == 1)
        loop_expect_answer(binding->nat->guest->loop);
}

/* ---- Bindings that a guest's datagram opens ---- */

int nat_binding_new(const struct nat_binding *wanted, struct nat_binding **binding)
{
    struct nat *nat = wanted->nat;
    struct nat_binding *made = memory_allocate(&nat->guest->memory, sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = *wanted;
    const int result = nat_binding_start(made);
    if (result < 0) {
        memory_release(&nat->guest->memory, made, sizeof *made);
        return result;
    }
    expiry_list_touch(&nat->bindings, &made->expiry, EVICTION_SHORT_LIVED, sheaf_now());
    fair_share_take(&nat->gateway->udp_ports, nat->guest->number);
    fair_share_take(&nat->gateway->descriptors, nat->guest->number);
    *binding = made;
    return 0;
}

void nat_binding_release(struct nat_binding *binding)
{
    struct nat *nat = binding->nat;
    if (binding->is_held || binding->is_published || !list_is_empty(&binding->flows))
        return;
    nat_binding_stop(binding);
    close(binding->fd);
    expiry_list_remove(&nat->bindings, &binding->expiry);
    fair_share_return(&nat->gateway->udp_ports, nat->guest->number);
    fair_share_return(&nat->gateway->descriptors, nat->guest->number);
    memory_release(&nat->guest->memory, binding, sizeof *binding);
}

void nat_binding_end(struct nat_binding *binding)
{
    binding->is_held = true;
    LIST_EACH (node, &binding->flows)
        udp_flow_end(CONTAINER_OF(node, struct udp_flow, node));
    binding->is_held = false;
    nat_binding_release(binding);
}

/* ---- Published ports ---- */

void published_discard_all(const struct nat *nat)
{
    LIST_EACH (node, &nat->published) {
        struct nat_binding *binding = CONTAINER_OF(node, struct nat_binding, published_node);
        published_discard(binding);
        if (list_is_linked(&binding->waiter.node)) {
            list_remove(&binding->waiter.node);
            watch_again(binding);
        }
    }
}

int nat_published_port_new(struct guest *guest, const struct port_mapping *mapping, int fd,
                           const struct sheaf_address *address, struct nat_binding **made)
{
    struct nat_binding *port = calloc(1, sizeof *port);
    if (!port)
        return -ENOMEM;
    *port = (struct nat_binding){
        .nat = guest->nat,
        .guest.port = mapping->guest_port,
        .host = {.address = *address, .port = mapping->host_port},
        .device = mapping->device,
        .protocol = FLOW_UDP,
        .family = (uint8_t)family_of(address),
        .loopback_family = {FAMILY_IPV4, FAMILY_IPV6},
        .is_published = true,
        .is_dual_stack = mapping->is_dual_stack && family_of(address) == FAMILY_IPV6,
        .fd = fd,
    };
    const int result = nat_binding_start(port);
    if (result < 0) {
        free(port);
        return result;
    }
    published_discard(port);
    list_append(&guest->nat->published, &port->published_node);
    *made = port;
    return 0;
}

void nat_published_port_free(struct nat_binding *port)
{
    if (!port)
        return;
    nat_binding_end(port);
    nat_binding_stop(port);
    list_remove(&port->published_node);
    free(port);
}

/* As for a client, the source of replies is the host address that the peer has sent to. */
static void follow_peer(struct udp_flow *flow, const struct sheaf_address *local)
{
    if (address_equal(&flow->local, local))
        return;
    const struct host_route route =
        host_network_route_to(flow->nat->gateway, &flow->remote.address);
    flow->local = *local;
    flow->sends_from_local = !address_equal(&route.source, local);
}

struct udp_flow *published_find_flow(struct nat_binding *binding, const union host_address *sender,
                                     const struct sheaf_address *local)
{
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    struct udp_flow *flow = udp_flow_find_at(binding, &remote, local);
    if (flow && flow->kind == UDP_FLOW_OUTBOUND) {
        follow_peer(flow, local);
        return flow;
    }
    /* The guest may have taken another IPv6 address since. */
    const struct sheaf_address *used = flow ? &flow->record.guest.address : NULL;
    if (used && address_equal(used, &binding->nat->guest->addresses[family_of(used)])) {
        flow->local = *local;
        flow->sends_from_local = true;
        if (flow->error == -ECONNREFUSED)
            fallback_start(flow);
        return flow;
    }
    if (flow)
        udp_flow_end(flow);
    /* What the guest sends to a group comes back to the socket that it left from. */
    if (binding->latest_multicast && nat_binding_is_at(binding, &remote))
        return NULL;
    return udp_flow_open_in(binding, sender, local);
}
