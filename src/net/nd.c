#include "net/nd.h"

#include "net/icmp.h"
#include "net/output.h"

static void send_message(struct interface *interface, const struct ip_address *source,
                         const struct ip_address *destination, struct nd_message message)
{
    uint8_t bytes[ND_EMIT_MAX];
    message.has_mac = message.has_mac && !interface->link->device->bare_ip;
    message.mac = interface->link->device->mac;
    if (interface_is_router(interface) && message.type == ICMP6_NEIGHBOUR_ADVERTISEMENT)
        message.flags |= ND_ROUTER;
    output_on_link(interface, source, destination, bytes, nd_emit(&message, bytes), ND_HOP_LIMIT);
}

/*
 * RFC 4429 says that an optimistic address should not solicit, but send through a router. Most of
 * our links have none, so it solicits. It includes its link address, without which Linux does not
 * answer.
 */
void nd_solicit(struct interface *interface, const struct ip_address *target, bool is_probe)
{
    const struct local_address *local = interface_select_source(interface, target, target);
    const struct ip_address destination = is_probe ? *target : ipv6_solicited_node(target);
    const struct nd_message message = {
        .type = ICMP6_NEIGHBOUR_SOLICITATION,
        .target = *target,
        .has_mac = true,
    };
    if (local)
        send_message(interface, &local->address, &destination, message);
}

void nd_solicit_routers(struct interface *interface)
{
    const struct ip_address routers = ipv6_link_group(GROUP_ALL_ROUTERS);
    const struct local_address *local = interface_select_source(interface, &routers, &routers);
    const struct ip_address source = local ? local->address : (struct ip_address){0};
    const struct nd_message message = {
        .type = ICMP6_ROUTER_SOLICITATION,
        .has_mac = local && local->state == LOCAL_CONFIRMED,
    };
    send_message(interface, &source, &routers, message);
}

/* The nonce tells our own solicitation, if the link reflects it, from another host's (RFC 7527). */
void nd_detect_duplicate(const struct local_address *local)
{
    const struct ip_address unspecified = {0};
    const struct ip_address group = ipv6_solicited_node(&local->address);
    struct nd_message message = {
        .type = ICMP6_NEIGHBOUR_SOLICITATION,
        .target = local->address,
        .has_nonce = true,
    };
    memcpy(message.nonce, local->nonce, sizeof message.nonce);
    send_message(local->interface, &unspecified, &group, message);
}

/* `local` is NULL for a proxy, which never overrides (RFC 4861 7.2.8). */
static void advertise(struct interface *interface, const struct local_address *local,
                      const struct ip_address *target, const struct ip_address *destination,
                      uint8_t flags)
{
    const struct nd_message message = {
        .type = ICMP6_NEIGHBOUR_ADVERTISEMENT,
        .flags = local && local->state == LOCAL_CONFIRMED ? flags | ND_OVERRIDE : flags,
        .target = *target,
        .has_mac = true,
    };
    send_message(interface, target, destination, message);
}

void nd_announce(const struct local_address *local)
{
    const struct ip_address all_nodes = ipv6_link_group(GROUP_ALL_NODES);
    advertise(local->interface, local, &local->address, &all_nodes, 0);
}

/* An address that passed detection is kept. Otherwise any host could take it away at any time. */
static void handle_duplicate(struct local_address *local)
{
    struct net *net = local->interface->net;
    net_count(net, EVENT_ADDRESS_CONFLICTS);
    if (local->state != LOCAL_OPTIMISTIC)
        return;
    local->state = LOCAL_DUPLICATE;
    net_disarm(net, &local->announce_timer);
    net_invalidate_paths(net);
    if (local->is_generated)
        autoconf_replace(local);
}

static void learn_sender(const struct ip_info *ip_info, const struct nd_message *message)
{
    if (message->has_mac && !ip_info->interface->link->device->bare_ip)
        neighbour_learn(ip_info->interface, &ip_info->source, &message->mac);
}

static bool take_solicitation(const struct ip_info *ip_info, const struct nd_message *message)
{
    const bool is_detection = ip_is_unspecified(&ip_info->source);
    if (is_detection && (message->has_mac || !ipv6_is_solicited_node(&ip_info->destination)))
        return false;
    struct interface *interface = ip_info->interface;
    struct local_address *local = interface_find_address(interface, &message->target);
    if (local ? local->state == LOCAL_DUPLICATE
              : is_detection || !interface_is_proxy_for(interface, &message->target))
        return true;
    if (!is_detection) {
        learn_sender(ip_info, message);
        advertise(interface, local, &message->target, &ip_info->source, ND_SOLICITED);
        return true;
    }
    if (message->has_nonce && memcmp(message->nonce, local->nonce, sizeof local->nonce) == 0)
        return true;
    if (local->state == LOCAL_CONFIRMED)
        nd_announce(local);
    handle_duplicate(local);
    return true;
}

static bool take_advertisement(const struct ip_info *ip_info, const struct nd_message *message)
{
    struct interface *interface = ip_info->interface;
    const bool solicited = (message->flags & ND_SOLICITED) != 0;
    if (solicited && ip_is_multicast(&ip_info->destination))
        return false;
    struct local_address *local = interface_find_address(interface, &message->target);
    if (local && local->state != LOCAL_DUPLICATE) {
        if (!message->has_mac || !mac_equal(&message->mac, &interface->link->device->mac))
            handle_duplicate(local);
        return true;
    }
    struct neighbour *neighbour = neighbour_find(interface, &message->target);
    if (!neighbour)
        return true;
    neighbour_advertised(neighbour, message->has_mac ? &message->mac : NULL, solicited,
                         (message->flags & ND_OVERRIDE) != 0);
    const bool was_believed = neighbour->state != NEIGHBOUR_INCOMPLETE &&
                              (!message->has_mac || mac_equal(&message->mac, &neighbour->mac));
    if (was_believed && !(message->flags & ND_ROUTER))
        autoconf_forget_router(interface, &message->target);
    return true;
}

bool nd_input(const struct inbound *inbound, const uint8_t *bytes, size_t length)
{
    const struct ip_info *ip_info = &inbound->ip_info;
    struct nd_message message;
    /* Only a packet from this link can have the full hop limit. RFC 6980 forbids fragments. */
    if (inbound->hop_limit != ND_HOP_LIMIT || inbound->had_fragment_header ||
        !nd_parse(bytes, length, &message))
        return false;
    if (message.type == ICMP6_REDIRECT)
        return redirect_input_ipv6(ip_info, &message);
    struct router_handler *handler = ip_info->interface->router_handler;
    const bool names_target =
        message.type == ICMP6_NEIGHBOUR_ADVERTISEMENT || ip_is_unspecified(&ip_info->source);
    const struct ip_address *sender = names_target ? &message.target : &ip_info->source;
    if (!interface_accepts_claim(ip_info->interface, sender, message.has_mac ? &message.mac : NULL))
        return true;
    if (handler && message.type == ICMP6_ROUTER_SOLICITATION)
        handler->solicited(handler);
    else if (handler && message.type != ICMP6_ROUTER_ADVERTISEMENT)
        handler->address_seen(handler, sender);
    if (message.type == ICMP6_NEIGHBOUR_SOLICITATION)
        return take_solicitation(ip_info, &message);
    if (message.type == ICMP6_NEIGHBOUR_ADVERTISEMENT)
        return take_advertisement(ip_info, &message);
    if (interface_is_router(ip_info->interface))
        return true;
    if (!ip_is_link_local(&ip_info->source) ||
        interface_find_address(ip_info->interface, &ip_info->source))
        return false;
    learn_sender(ip_info, &message);
    autoconf_take_advertisement(ip_info->interface, &ip_info->source, &message);
    return true;
}
