/*
 * Which socket of the host's serves a port of the guest's. In this order: one that publishes that
 * port under the same number, the same number if it is free, one that publishes the port under
 * another number, and any free port.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include "gateway/udp/state.h"
#include "wire/prefix.h"

static bool is_any(const struct sheaf_address *address)
{
    return address_equal(address, &(struct sheaf_address){0}) ||
           address_equal(address, &(struct sheaf_address){{[10] = 0xff, 0xff}});
}

static struct outlet *at_port(struct table_node *entry, uint16_t port)
{
    while (entry && CONTAINER_OF(entry, struct outlet, by_port)->host.port != port)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct outlet, by_port) : NULL;
}

static struct outlet *first_at(const struct nat_table *hub, uint16_t port)
{
    return at_port(table_find(&hub->by_port, nat_hash_port(hub, port)), port);
}

static struct outlet *next_at(const struct outlet *outlet)
{
    return at_port(table_find_next(&outlet->by_port), outlet->host.port);
}

/* ---- Outlets that exist ---- */

/* Whether the host's routes, or the way out that the user chose, still decide how it sends. */
static bool can_send(const struct outlet *published, const struct outlet *wanted,
                     const struct sheaf_endpoint *remote)
{
    const struct outbound_binding *outbound = nat_binding_outbound(wanted);
    return published->owner == wanted->owner && published->is_published &&
           published->guest.port == wanted->guest.port &&
           (published->family == wanted->family || published->is_dual_stack) &&
           (is_any(&published->host.address) ||
            address_equal(&published->host.address, &outbound->source)) &&
           (!published->device || published->device == outbound->device) &&
           !udp_flow_find_at(published, remote, NULL);
}

static struct outlet *find_published(const struct outlet *wanted,
                                     const struct sheaf_endpoint *remote, bool by_same_number)
{
    const struct nat_table *hub = wanted->owner->hub;
    const struct sheaf_endpoint key = {.port = wanted->guest.port};
    if (wanted->protocol != FLOW_UDP)
        return NULL;
    for (struct table_node *entry =
             table_find(&hub->outlets, nat_hash(hub, wanted->owner, &key, NULL));
         entry; entry = table_find_next(entry)) {
        struct outlet *known = CONTAINER_OF(entry, struct outlet, entry);
        if ((!by_same_number || known->host.port == key.port) && can_send(known, wanted, remote))
            return known;
    }
    return NULL;
}

static struct outlet *find_own(const struct outlet *wanted)
{
    const struct nat_table *hub = wanted->owner->hub;
    for (struct table_node *entry =
             table_find(&hub->outlets, nat_hash(hub, wanted->owner, &wanted->guest, NULL));
         entry; entry = table_find_next(entry)) {
        struct outlet *known = CONTAINER_OF(entry, struct outlet, entry);
        if (known->owner == wanted->owner && known->protocol == wanted->protocol &&
            known->family == wanted->family && known->uses_outbound == wanted->uses_outbound &&
            !known->is_published && endpoint_equal(&known->guest, &wanted->guest))
            return known;
    }
    return NULL;
}

/* ---- New ones ---- */

static int bind_port(struct outlet *outlet, uint16_t port)
{
    outlet->host.port = port;
    const int result = host_socket_bind(outlet->fd, &outlet->host);
    if (!result && !port)
        outlet->host.port = host_socket_name(outlet->fd).port;
    return result;
}

/* Linux prefers the socket with an address or a device, so the published one loses nothing. */
static bool leaves_room(const struct outlet *published, const struct outlet *wanted)
{
    return published->is_published && published->owner == wanted->owner &&
           published->guest.port == wanted->guest.port && is_any(&wanted->host.address) &&
           (!is_any(&published->host.address) || (published->device && !wanted->device));
}

static bool set_sharing(const struct outlet *wanted, int is_on)
{
    bool has_any = false;
    for (const struct outlet *other = first_at(wanted->owner->hub, wanted->guest.port); other;
         other = next_at(other)) {
        if (leaves_room(other, wanted))
            has_any |= nat_binding_set(other, SOL_SOCKET, SO_REUSEADDR, is_on);
    }
    return has_any && nat_binding_set(wanted, SOL_SOCKET, SO_REUSEADDR, is_on);
}

/* Sharing would also hide a service of the host's that allows it, and send it the answers. */
static bool is_free_at_source(const struct outlet *outlet, const struct sheaf_endpoint *remote)
{
    struct gateway *gateway = outlet->owner->hub->gateway;
    struct outlet probe = {
        .host = {host_network_route_to(gateway, &remote->address).source, outlet->guest.port, 0}};
    if (!address_is_set(&probe.host.address) || nat_binding_find(outlet->owner->hub, &probe.host))
        return true;
    probe.fd = host_socket_new(gateway, outlet->family, SOCK_DGRAM, IPPROTO_UDP);
    if (probe.fd < 0)
        return false;
    const int result = bind_port(&probe, probe.host.port);
    close(probe.fd);
    return result != -EADDRINUSE;
}

/* A port that is published on one address is shared, for the moment that binding takes. */
static bool bind_same_number(struct outlet *outlet, const struct sheaf_endpoint *remote)
{
    if (!set_sharing(outlet, true))
        return bind_port(outlet, outlet->guest.port) == 0;
    const bool is_bound =
        is_free_at_source(outlet, remote) && bind_port(outlet, outlet->guest.port) == 0;
    set_sharing(outlet, false);
    return is_bound;
}

/* Binds nothing for UDP, which chooses its port next. */
static int prepare(struct outlet *outlet)
{
    struct outbound_binding outbound = *nat_binding_outbound(outlet);
    const struct gateway *gateway = outlet->owner->hub->gateway;
    if (outlet->protocol == FLOW_PING)
        return host_socket_apply_binding(outlet->fd, &outbound);
    outlet->device = outbound.device;
    outlet->host.address = family_any(outlet->family);
    /* Beside a chosen source, a socket that is not steered serves only the loopback. */
    if (address_is_set(&gateway->settings.outbound[outlet->family].source))
        outlet->host.address =
            outlet->uses_outbound ? outbound.source : family_loopback(outlet->family);
    if (outlet->family == FAMILY_IPV6 && !nat_binding_set(outlet, SOL_IPV6, IPV6_V6ONLY, 1))
        return -errno;
    outbound.source = (struct sheaf_address){0};
    return host_socket_apply_binding(outlet->fd, &outbound);
}

static int open_binding(struct outlet *wanted, const struct sheaf_endpoint *remote,
                        struct outlet **outlet)
{
    wanted->fd = nat_binding_open_socket(wanted);
    if (wanted->fd < 0)
        return wanted->fd;
    int result = prepare(wanted);
    if (!result && wanted->protocol == FLOW_UDP && !bind_same_number(wanted, remote)) {
        *outlet = find_published(wanted, remote, false);
        result = *outlet ? 0 : bind_port(wanted, 0);
    }
    if (!result && !*outlet)
        result = nat_binding_new(wanted, outlet);
    if (result < 0 || (*outlet)->is_published)
        close(wanted->fd);
    return result;
}

int nat_binding_obtain(struct talk *talk)
{
    struct outlet wanted = {
        .owner = talk->owner,
        .guest = talk->flow.guest,
        .protocol = talk->flow.protocol,
        .family = (uint8_t)family_of(&talk->remote.address),
        .uses_outbound = talk->uses_outbound,
    };
    talk->outlet = find_published(&wanted, &talk->remote, true);
    if (!talk->outlet)
        talk->outlet = find_own(&wanted);
    return talk->outlet ? 0 : open_binding(&wanted, &talk->remote, &talk->outlet);
}

/* ---- Who has a port ---- */

static bool is_bound_to(const struct outlet *outlet, const struct sheaf_address *address)
{
    if (!is_any(&outlet->host.address))
        return address_equal(&outlet->host.address, address);
    return (outlet->is_dual_stack || outlet->family == family_of(address)) &&
           host_network_route_to(outlet->owner->hub->gateway, address).type == RTN_LOCAL;
}

bool nat_binding_is_at(const struct outlet *outlet, const struct sheaf_endpoint *endpoint)
{
    return outlet->protocol == FLOW_UDP && outlet->host.port == endpoint->port &&
           is_bound_to(outlet, &endpoint->address);
}

const struct outlet *nat_binding_find(const struct nat_table *hub,
                                      const struct sheaf_endpoint *endpoint)
{
    const struct outlet *found = NULL;
    for (const struct outlet *outlet = first_at(hub, endpoint->port); outlet;
         outlet = next_at(outlet)) {
        if ((!found || outlet->is_published) && nat_binding_is_at(outlet, endpoint))
            found = outlet;
    }
    return found;
}

bool nat_table_vacate(struct nat_table *hub, uint16_t port)
{
    bool has_closed = false;
    for (struct outlet *outlet = first_at(hub, port), *next; outlet; outlet = next) {
        next = next_at(outlet);
        if (!outlet->is_published) {
            nat_binding_end(outlet);
            has_closed = true;
        }
    }
    return has_closed;
}
