/* Published ports, and their clients. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/autoconf/server.h"
#include "gateway/udp/state.h"

/* Enough for the fullest socket, and an end if a flood keeps filling it. */
#define DISCARD_ROUNDS_MAX 256

struct nat_published_port {
    struct outlet outlet;
    struct list_node node; /* among its guest's */
};

void published_discard(const struct outlet *outlet)
{
    struct mmsghdr nowhere[UDP_GSO_SEGMENTS_MAX] = {0};
    for (unsigned round = 0; round < DISCARD_ROUNDS_MAX; round++) {
        /* It also fails once for each ICMP error that has come. */
        if (recvmmsg(outlet->fd, nowhere, UDP_GSO_SEGMENTS_MAX, MSG_DONTWAIT, NULL) < 0 &&
            errno == EAGAIN)
            break;
    }
}

void published_discard_all(const struct datagrams *owner)
{
    LIST_EACH (node, &owner->published) {
        struct outlet *outlet = &CONTAINER_OF(node, struct nat_published_port, node)->outlet;
        published_discard(outlet);
        nat_binding_resume(outlet);
    }
}

int nat_published_port_new(struct guest *guest, const struct published_socket *socket,
                           struct nat_published_port **made)
{
    struct nat_published_port *port = calloc(1, sizeof *port);
    if (!port)
        return -ENOMEM;
    port->outlet = (struct outlet){
        .owner = guest->datagrams,
        .guest.port = socket->guest_port,
        .host = socket->name,
        .device = socket->device,
        .protocol = FLOW_UDP,
        .family = (uint8_t)family_of(&socket->name.address),
        .loopback_leads_to = {FAMILY_IPV4, FAMILY_IPV6},
        .is_published = true,
        .is_dual_stack = socket->is_dual_stack,
        .fd = socket->fd,
    };
    const int result = nat_binding_start(&port->outlet);
    if (result < 0) {
        free(port);
        return result;
    }
    published_discard(&port->outlet);
    list_append(&guest->datagrams->published, &port->node);
    *made = port;
    return 0;
}

void nat_published_port_free(struct nat_published_port *port)
{
    if (!port)
        return;
    nat_binding_end(&port->outlet);
    nat_binding_stop(&port->outlet);
    list_remove(&port->node);
    free(port);
}

/* The guest may have taken another IPv6 address since. */
static bool is_outdated(const struct talk *talk)
{
    const struct sheaf_address *guest = &talk->flow.guest.address;
    const struct sheaf_address now =
        autoconf_guest_address(talk->owner->guest->lease, family_of(guest));
    return !address_equal(guest, &now);
}

/* A peer that the guest spoke to first is answered from the address that it uses, like a client. */
static void follow_peer(struct talk *talk, const struct sheaf_address *local)
{
    if (address_equal(&talk->local, local))
        return;
    const struct host_route route =
        host_network_route_to(talk->owner->hub->gateway, &talk->remote.address);
    talk->local = *local;
    talk->sends_from_local = !address_equal(&route.source, local);
}

struct talk *published_find_flow(struct outlet *outlet, const union host_address *sender,
                                 const struct sheaf_address *local)
{
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    struct talk *talk = udp_flow_find_at(outlet, &remote, local);
    if (talk && talk->kind == UDP_FLOW_OUTBOUND) {
        follow_peer(talk, local);
        return talk;
    }
    if (talk && !is_outdated(talk)) {
        talk->local = *local;
        talk->sends_from_local = true;
        if (talk->error == -ECONNREFUSED)
            fallback_start(talk);
        return talk;
    }
    if (talk)
        udp_flow_end(talk);
    /* What the guest sends to a group comes back to the socket that it left from. */
    if (outlet->latest_multicast && nat_binding_is_at(outlet, &remote))
        return NULL;
    return udp_flow_open_in(outlet, sender, local);
}
