/* The host's datagram sockets: those opened for a guest's ports, and published ones. */
#include <errno.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "api/links.h"
#include "gateway/udp/state.h"

/* The kernel grants what net.core.rmem_max and wmem_max allow, and charges only what waits. */
#define SOCKET_BUFFER (4 * MIB)

/* A socket that has a stream is visited at intervals, for as long as each visit finds this many. */
#define POLL_DATAGRAMS_MIN 4

#define WATCH_RETRY (10 * MILLISECOND)

static bool waits_for_link(struct outlet *outlet)
{
    if (!stack_link_wait_for_room(outlet->owner->guest->link, &outlet->waiter))
        return false;
    sheaf_watch_set(outlet->watch, 0);
    return true;
}

static void watch_again(struct outlet *outlet)
{
    if (sheaf_watch_set(outlet->watch, SHEAF_READABLE) < 0)
        gateway_arm(outlet->owner->hub->gateway, &outlet->visit, WATCH_RETRY);
}

static void visit(struct timer *timer)
{
    struct outlet *outlet = CONTAINER_OF(timer, struct outlet, visit);
    if (waits_for_link(outlet))
        return;
    outlet->is_held = true;
    const size_t count = receive_batch_read(outlet);
    if (count < POLL_DATAGRAMS_MIN)
        watch_again(outlet);
    else
        gateway_arm(outlet->owner->hub->gateway, timer,
                    count < UDP_GSO_SEGMENTS_MAX ? STREAM_POLL_INTERVAL : 0);
    outlet->is_held = false;
    nat_binding_release(outlet);
}

static void look_for_stream(struct outlet *outlet, size_t count)
{
    if (!burst_add(&outlet->incoming, count))
        return;
    outlet->incoming.count = 0;
    sheaf_watch_set(outlet->watch, 0);
    gateway_arm(outlet->owner->hub->gateway, &outlet->visit, STREAM_POLL_INTERVAL);
}

static void ready(int fd, unsigned events, void *context)
{
    (void)fd;
    struct outlet *outlet = context;
    if (outlet->is_published && outlet->owner->guest->is_down) {
        nat_error_collect(outlet, &(uint32_t){0});
        published_discard(outlet);
        return;
    }
    if (waits_for_link(outlet))
        return;
    outlet->is_held = true;
    if (events & SHEAF_FAILED)
        nat_error_collect(outlet, &(uint32_t){0});
    look_for_stream(outlet, receive_batch_read(outlet));
    outlet->is_held = false;
    nat_binding_release(outlet);
}

static void link_has_room_again(struct link_waiter *waiter)
{
    watch_again(CONTAINER_OF(waiter, struct outlet, waiter));
}

void nat_binding_resume(struct outlet *outlet)
{
    if (!list_is_linked(&outlet->waiter.node))
        return;
    list_remove(&outlet->waiter.node);
    watch_again(outlet);
}

/* Linux would also deliver what is sent to any group that some program of the host's has joined. */
static bool set_ipv4_options(const struct outlet *outlet)
{
    return nat_binding_set(outlet, SOL_IP, IP_RECVERR, 1) &&
           nat_binding_set(outlet, SOL_IP, IP_RECVTTL, 1) &&
           nat_binding_set(outlet, SOL_IP, IP_RECVTOS, 1) &&
           (outlet->is_published ? nat_binding_set(outlet, SOL_IP, IP_PKTINFO, 1)
                                 : nat_binding_set(outlet, SOL_IP, IP_MULTICAST_ALL, 0));
}

static bool set_ipv6_options(const struct outlet *outlet)
{
    return nat_binding_set(outlet, SOL_IPV6, IPV6_RECVERR, 1) &&
           nat_binding_set(outlet, SOL_IPV6, IPV6_RECVHOPLIMIT, 1) &&
           nat_binding_set(outlet, SOL_IPV6, IPV6_RECVTCLASS, 1) &&
           (outlet->is_published ? nat_binding_set(outlet, SOL_IPV6, IPV6_RECVPKTINFO, 1)
                                 : nat_binding_set(outlet, SOL_IPV6, IPV6_MULTICAST_ALL, 0));
}

static bool set_options(const struct outlet *outlet)
{
    const bool has_ipv6 = outlet->family == FAMILY_IPV6;
    return ((has_ipv6 && !outlet->is_dual_stack) || set_ipv4_options(outlet)) &&
           (!has_ipv6 || set_ipv6_options(outlet)) &&
           nat_binding_set(outlet, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER) &&
           nat_binding_set(outlet, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER) &&
           (outlet->protocol == FLOW_PING || nat_binding_set(outlet, SOL_UDP, UDP_GRO, 1));
}

int nat_binding_start(struct outlet *outlet)
{
    struct nat_table *hub = outlet->owner->hub;
    list_init(&outlet->talks);
    outlet->waiter.resume = link_has_room_again;
    outlet->visit.fire = visit;
    if (!set_options(outlet))
        return -errno;
    const int result = sheaf_watch_new(hub->gateway->loop, outlet->fd, SHEAF_READABLE, ready,
                                       outlet, &outlet->watch);
    if (result < 0)
        return result;
    table_insert(&hub->outlets, &outlet->entry, nat_hash(hub, outlet->owner, &outlet->guest, NULL));
    if (outlet->protocol == FLOW_UDP)
        table_insert(&hub->by_port, &outlet->by_port, nat_hash_port(hub, outlet->host.port));
    return 0;
}

void nat_binding_stop(struct outlet *outlet)
{
    struct nat_table *hub = outlet->owner->hub;
    list_remove(&outlet->waiter.node);
    gateway_disarm(hub->gateway, &outlet->visit);
    sheaf_watch_free(outlet->watch);
    table_remove(&hub->outlets, &outlet->entry);
    if (outlet->protocol == FLOW_UDP)
        table_remove(&hub->by_port, &outlet->by_port);
}

const struct outbound_binding *nat_binding_outbound(const struct outlet *outlet)
{
    static const struct outbound_binding by_routes;
    return outlet->uses_outbound ? &outlet->owner->hub->gateway->settings.outbound[outlet->family]
                                 : &by_routes;
}

/* ---- For a guest's port ---- */

static bool make_room(struct datagrams *owner)
{
    while (expiry_list_is_full(&owner->bindings) ||
           !fair_share_has_room(&owner->hub->ports, owner->guest->number)) {
        if (!nat_reclaim(owner))
            return false;
    }
    return nat_reserve_descriptor(owner);
}

int nat_binding_open_socket(const struct outlet *wanted)
{
    struct gateway *gateway = wanted->owner->hub->gateway;
    if (!make_room(wanted->owner))
        return -EMFILE;
    if (wanted->protocol == FLOW_UDP)
        return host_socket_new(gateway, wanted->family, SOCK_DGRAM, IPPROTO_UDP);
    const int fd = host_socket_new(gateway, wanted->family, SOCK_DGRAM,
                                   wanted->family == FAMILY_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
    if (fd == -EACCES)
        gateway_report_once(
            gateway, "cannot pass a ping on: the host allows your groups no ping sockets; allow "
                     "them as root with: sysctl -w net.ipv4.ping_group_range='0 2147483647'");
    return fd;
}

int nat_binding_new(const struct outlet *wanted, struct outlet **outlet)
{
    struct nat_table *hub = wanted->owner->hub;
    struct memory *memory = &hub->gateway->memory;
    struct outlet *made = memory_allocate(memory, sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = *wanted;
    const int result = nat_binding_start(made);
    if (result < 0) {
        gateway_release(hub->gateway, made, sizeof *made);
        return result;
    }
    expiry_list_touch(&made->owner->bindings, &made->age, EVICTION_SHORT_LIVED, sheaf_now());
    fair_share_take(&hub->ports, made->owner->guest->number);
    fair_share_take(&hub->gateway->descriptors, made->owner->guest->number);
    *outlet = made;
    return 0;
}

void nat_binding_release(struct outlet *outlet)
{
    struct nat_table *hub = outlet->owner->hub;
    if (outlet->is_held || outlet->is_published || !list_is_empty(&outlet->talks))
        return;
    nat_binding_stop(outlet);
    close(outlet->fd);
    expiry_list_remove(&outlet->owner->bindings, &outlet->age);
    fair_share_return(&hub->ports, outlet->owner->guest->number);
    fair_share_return(&hub->gateway->descriptors, outlet->owner->guest->number);
    gateway_release(hub->gateway, outlet, sizeof *outlet);
}

void nat_binding_end(struct outlet *outlet)
{
    outlet->is_held = true;
    LIST_EACH (node, &outlet->talks)
        udp_flow_end(CONTAINER_OF(node, struct talk, node));
    outlet->is_held = false;
    nat_binding_release(outlet);
}
