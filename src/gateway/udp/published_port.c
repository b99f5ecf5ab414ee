/* Serves published UDP ports, and finds the flow of each client's datagram. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/autoconf/server.h"
#include "gateway/udp/state.h"

/* Enough to empty the fullest socket, and a bound in case a flood keeps filling it. */
#define DISCARD_ROUNDS_MAX 256

struct nat_published_port {
    struct nat_binding binding;
    struct list_node node; /* among its guest's */
};

void published_discard(const struct nat_binding *binding)
{
    struct mmsghdr nowhere[UDP_GSO_SEGMENTS_MAX] = {0};
    for (unsigned round = 0; round < DISCARD_ROUNDS_MAX; round++) {
        /* It also fails once for each ICMP error that has come. */
        if (recvmmsg(binding->fd, nowhere, UDP_GSO_SEGMENTS_MAX, MSG_DONTWAIT, NULL) < 0 &&
            errno == EAGAIN)
            break;
    }
}

void published_discard_all(const struct nat *nat)
{
    LIST_EACH (node, &nat->published) {
        struct nat_binding *binding = &CONTAINER_OF(node, struct nat_published_port, node)->binding;
        published_discard(binding);
        nat_binding_resume(binding);
    }
}

int nat_published_port_new(struct guest *guest, const struct port_mapping *mapping, int fd,
                           const struct sheaf_address *address, struct nat_published_port **made)
{
    struct nat_published_port *port = calloc(1, sizeof *port);
    if (!port)
        return -ENOMEM;
    port->binding = (struct nat_binding){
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
    const int result = nat_binding_start(&port->binding);
    if (result < 0) {
        free(port);
        return result;
    }
    published_discard(&port->binding);
    list_append(&guest->nat->published, &port->node);
    *made = port;
    return 0;
}

void nat_published_port_free(struct nat_published_port *port)
{
    if (!port)
        return;
    nat_binding_end(&port->binding);
    nat_binding_stop(&port->binding);
    list_remove(&port->node);
    free(port);
}

/* The guest may have taken another IPv6 address since. */
static bool is_outdated(const struct udp_flow *flow)
{
    const struct sheaf_address *guest = &flow->record.guest.address;
    const struct sheaf_address now =
        autoconf_guest_address(flow->nat->guest->autoconf, family_of(guest));
    return !address_equal(guest, &now);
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
    if (flow && !is_outdated(flow)) {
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
