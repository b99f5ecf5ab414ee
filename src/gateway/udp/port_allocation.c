/*
 * Chooses the host socket that serves a guest's UDP port. In order of preference, that is one that
 * publishes the port under the same number, a new one with the same number, one that publishes the
 * port under another number, or a new one with any free port.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include "gateway/udp/state.h"

static bool is_any(const struct sheaf_address *address)
{
    const struct sheaf_address any = family_any(family_of(address));
    return address_equal(address, &any);
}

static struct nat_binding *at_port(struct table_node *entry, uint16_t port)
{
    while (entry && CONTAINER_OF(entry, struct nat_binding, by_port)->host.port != port)
        entry = table_find_next(entry);
    return entry ? CONTAINER_OF(entry, struct nat_binding, by_port) : NULL;
}

static uint32_t hash_port(const struct nat *nat, uint16_t port)
{
    return nat_hash(nat, &(struct sheaf_endpoint){.port = port}, NULL);
}

static struct nat_binding *first_at(const struct nat *nat, uint16_t port)
{
    return at_port(table_find(&nat->by_port, hash_port(nat, port)), port);
}

static struct nat_binding *next_at(const struct nat_binding *binding)
{
    return at_port(table_find_next(&binding->by_port), binding->host.port);
}

/* ---- Existing bindings ---- */

/* The outbound address and interface that the binding uses, or zeros. */
static const struct outbound_binding *nat_binding_outbound(const struct nat_binding *binding)
{
    static const struct outbound_binding by_routes;
    return binding->uses_outbound ? &binding->nat->gateway->settings.outbound[binding->family]
                                  : &by_routes;
}

/* Whether a published socket would send as the host's routes or the outbound settings demand. */
static bool can_send(const struct nat_binding *published, const struct nat_binding *wanted,
                     const struct sheaf_endpoint *remote)
{
    const struct outbound_binding *outbound = nat_binding_outbound(wanted);
    return published->is_published && published->guest.port == wanted->guest.port &&
           (published->family == wanted->family || published->is_dual_stack) &&
           (is_any(&published->host.address) ||
            address_equal(&published->host.address, &outbound->source)) &&
           (!published->device || published->device == outbound->device) &&
           !udp_flow_find_at(published, remote, NULL);
}

static struct nat_binding *find_published(const struct nat_binding *wanted,
                                          const struct sheaf_endpoint *remote, bool by_same_number)
{
    const struct nat *nat = wanted->nat;
    const struct sheaf_endpoint key = {.port = wanted->guest.port};
    if (wanted->protocol != FLOW_UDP)
        return NULL;
    TABLE_EACH_MATCH (entry, &nat->bindings_by_guest, nat_hash(nat, &key, NULL)) {
        struct nat_binding *known = CONTAINER_OF(entry, struct nat_binding, entry);
        if ((!by_same_number || known->host.port == key.port) && can_send(known, wanted, remote))
            return known;
    }
    return NULL;
}

static struct nat_binding *find_own(const struct nat_binding *wanted)
{
    const struct nat *nat = wanted->nat;
    TABLE_EACH_MATCH (entry, &nat->bindings_by_guest, nat_hash(nat, &wanted->guest, NULL)) {
        struct nat_binding *known = CONTAINER_OF(entry, struct nat_binding, entry);
        if (known->protocol == wanted->protocol && known->family == wanted->family &&
            known->uses_outbound == wanted->uses_outbound && !known->is_published &&
            endpoint_equal(&known->guest, &wanted->guest))
            return known;
    }
    return NULL;
}

/* ---- New bindings ---- */

static bool make_room(struct nat *nat)
{
    while (expiry_list_is_full(&nat->bindings) ||
           !fair_share_has_room(&nat->gateway->udp_ports, nat->guest->number)) {
        if (!nat_reclaim(nat))
            return false;
    }
    return nat_reserve_descriptor(nat);
}

/* Opens a socket for such a binding, which may evict others. Returns it, or -errno. */
static int nat_binding_open_socket(const struct nat_binding *wanted)
{
    struct gateway *gateway = wanted->nat->gateway;
    if (!make_room(wanted->nat))
        return -EMFILE;
    if (wanted->protocol == FLOW_UDP)
        return host_socket_new(gateway, wanted->family, SOCK_DGRAM, IPPROTO_UDP);
    const int fd = host_socket_new(gateway, wanted->family, SOCK_DGRAM,
                                   wanted->family == FAMILY_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
    if (fd == -EACCES)
        gateway_report_once(
            gateway, "cannot forward a ping: the host allows your groups no ping sockets; allow "
                     "them as root with: sysctl -w net.ipv4.ping_group_range='0 2147483647'");
    return fd;
}

static int bind_port(struct nat_binding *binding, uint16_t port)
{
    binding->host.port = port;
    const int result = host_socket_bind(binding->fd, &binding->host);
    if (!result && !port)
        binding->host.port = host_socket_name(binding->fd).port;
    return result;
}

/* Linux prefers a socket with an address or a device, so the published one loses no traffic. */
static bool leaves_room(const struct nat_binding *published, const struct nat_binding *wanted)
{
    return published->is_published && published->guest.port == wanted->guest.port &&
           is_any(&wanted->host.address) &&
           (!is_any(&published->host.address) || (published->device && !wanted->device));
}

static bool set_sharing(const struct nat_binding *wanted, int is_on)
{
    bool has_any = false;
    for (const struct nat_binding *other = first_at(wanted->nat, wanted->guest.port); other;
         other = next_at(other)) {
        if (leaves_room(other, wanted))
            has_any |= host_socket_set(other->fd, SOL_SOCKET, SO_REUSEADDR, is_on);
    }
    return has_any && host_socket_set(wanted->fd, SOL_SOCKET, SO_REUSEADDR, is_on);
}

/* Sharing the port could hide a host service that allows that, or send it the guest's answers. */
static bool is_free_at_source(const struct nat_binding *binding,
                              const struct sheaf_endpoint *remote)
{
    struct gateway *gateway = binding->nat->gateway;
    struct nat_binding probe = {
        .host = {host_network_route_to(gateway, &remote->address).source, binding->guest.port, 0}};
    if (!address_is_set(&probe.host.address) || nat_binding_find(binding->nat, &probe.host))
        return true;
    probe.fd = host_socket_new(gateway, binding->family, SOCK_DGRAM, IPPROTO_UDP);
    if (probe.fd < 0)
        return false;
    const int result = bind_port(&probe, probe.host.port);
    close(probe.fd);
    return result != -EADDRINUSE;
}

/* A port that is published on one address is shared, for the moment that binding takes. */
static bool bind_same_number(struct nat_binding *binding, const struct sheaf_endpoint *remote)
{
    if (!set_sharing(binding, true))
        return bind_port(binding, binding->guest.port) == 0;
    const bool is_bound =
        is_free_at_source(binding, remote) && bind_port(binding, binding->guest.port) == 0;
    set_sharing(binding, false);
    return is_bound;
}

/* Binds nothing for UDP, which chooses its port next. */
static int prepare(struct nat_binding *binding)
{
    struct outbound_binding outbound = *nat_binding_outbound(binding);
    const struct gateway *gateway = binding->nat->gateway;
    if (binding->protocol == FLOW_PING)
        return host_socket_apply_binding(binding->fd, &outbound);
    binding->device = outbound.device;
    binding->host.address = family_any(binding->family);
    /* With an outbound address set, a socket that does not use it serves only the loopback. */
    if (address_is_set(&gateway->settings.outbound[binding->family].source))
        binding->host.address =
            binding->uses_outbound ? outbound.source : family_loopback(binding->family);
    if (binding->family == FAMILY_IPV6 && !host_socket_set(binding->fd, SOL_IPV6, IPV6_V6ONLY, 1))
        return -errno;
    outbound.source = (struct sheaf_address){0};
    return host_socket_apply_binding(binding->fd, &outbound);
}

static int open_binding(struct nat_binding *wanted, const struct sheaf_endpoint *remote,
                        struct nat_binding **binding)
{
    wanted->fd = nat_binding_open_socket(wanted);
    if (wanted->fd < 0)
        return wanted->fd;
    int result = prepare(wanted);
    if (!result && wanted->protocol == FLOW_UDP && !bind_same_number(wanted, remote)) {
        *binding = find_published(wanted, remote, false);
        result = *binding ? 0 : bind_port(wanted, 0);
    }
    if (!result && !*binding)
        result = nat_binding_new(wanted, binding);
    if (result < 0 || (*binding)->is_published)
        close(wanted->fd);
    return result;
}

int nat_binding_obtain(struct udp_flow *flow)
{
    struct nat_binding wanted = {
        .nat = flow->nat,
        .guest = flow->record.guest,
        .protocol = flow->record.protocol,
        .family = (uint8_t)family_of(&flow->remote.address),
        .uses_outbound = flow->uses_outbound,
    };
    flow->binding = find_published(&wanted, &flow->remote, true);
    if (!flow->binding)
        flow->binding = find_own(&wanted);
    return flow->binding ? 0 : open_binding(&wanted, &flow->remote, &flow->binding);
}

/* ---- Which binding has a port ---- */

void nat_binding_add_port(struct nat_binding *binding)
{
    struct nat *nat = binding->nat;
    loop_lock(nat->gateway->loop);
    table_insert(&nat->by_port, &binding->by_port, hash_port(nat, binding->host.port));
    loop_unlock(nat->gateway->loop);
}

void nat_binding_remove_port(struct nat_binding *binding)
{
    struct nat *nat = binding->nat;
    loop_lock(nat->gateway->loop);
    table_remove(&nat->by_port, &binding->by_port);
    loop_unlock(nat->gateway->loop);
}

static bool is_bound_to(const struct nat_binding *binding, const struct sheaf_address *address)
{
    if (!is_any(&binding->host.address))
        return address_equal(&binding->host.address, address);
    return (binding->is_dual_stack || binding->family == family_of(address)) &&
           host_network_route_to(binding->nat->gateway, address).type == RTN_LOCAL;
}

bool nat_binding_is_at(const struct nat_binding *binding, const struct sheaf_endpoint *endpoint)
{
    return binding->protocol == FLOW_UDP && binding->host.port == endpoint->port &&
           is_bound_to(binding, &endpoint->address);
}

const struct nat_binding *nat_binding_find(const struct nat *nat,
                                           const struct sheaf_endpoint *endpoint)
{
    const struct nat_binding *found = NULL;
    for (const struct nat_binding *binding = first_at(nat, endpoint->port); binding;
         binding = next_at(binding)) {
        if ((!found || binding->is_published) && nat_binding_is_at(binding, endpoint))
            found = binding;
    }
    return found;
}

bool nat_is_of_any_guest(const struct gateway *gateway, const struct sheaf_endpoint *endpoint)
{
    const struct guest *guest = NULL;
    loop_lock(gateway->loop);
    while ((guest = guests_next(gateway, guest)) && !nat_binding_find(guest->nat, endpoint))
        continue;
    loop_unlock(gateway->loop);
    return guest != NULL;
}

static bool vacate(const struct nat *nat, uint16_t port)
{
    bool has_closed = false;
    for (struct nat_binding *binding = first_at(nat, port), *next; binding; binding = next) {
        next = next_at(binding);
        if (!binding->is_published) {
            nat_binding_end(binding);
            has_closed = true;
        }
    }
    return has_closed;
}

bool nat_table_vacate(const struct gateway *gateway, uint16_t port)
{
    bool has_closed = false;
    for (const struct guest *guest = NULL; (guest = guests_next(gateway, guest));)
        has_closed |= vacate(guest->nat, port);
    return has_closed;
}
