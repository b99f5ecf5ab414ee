/* ARP (RFC 826) resolves IPv4 neighbours. It announces and defends our addresses (RFC 5227). */
#include "wire/arp.h"
#include "net/output.h"

#define DEFEND_INTERVAL (10 * SECOND)

static void send_message(struct interface *interface, struct arp_message message,
                         const struct mac_address *to)
{
    const struct mac_address broadcast = mac_broadcast();
    uint8_t frame[ETHERNET_HEADER_SIZE + ARP_SIZE];
    message.sender_mac = interface->link->device->mac;
    ethernet_set_destination(frame, to ? to : &broadcast);
    ethernet_emit(frame, &message.sender_mac, ETHERNET_ARP);
    arp_emit(&message, frame + ETHERNET_HEADER_SIZE);
    struct packet *packet = packet_from_bytes(interface->net, frame, sizeof frame);
    if (packet)
        link_send(interface->link, packet);
}

void arp_solicit(struct interface *interface, const struct ip_address *target,
                 const struct mac_address *known)
{
    const struct local_address *local = interface_select_source(interface, target, target);
    struct arp_message request = {.target = *target};
    if (local)
        request.sender = local->address;
    send_message(interface, request, known);
}

void arp_announce(const struct local_address *local)
{
    const struct arp_message announcement = {.sender = local->address, .target = local->address};
    send_message(local->interface, announcement, NULL);
}

/* We keep the address, as the user asked. The interval keeps two hosts from an ARP storm. */
static void defend(struct local_address *local)
{
    const struct net *net = local->interface->net;
    net_count(net, EVENT_ADDRESS_CONFLICTS);
    if (net->runtime->now < local->next_defence)
        return;
    local->next_defence = net->runtime->now + DEFEND_INTERVAL;
    arp_announce(local);
}

static void handle(struct interface *interface, const struct arp_message *message, bool non_unicast)
{
    struct local_address *contested = interface_find_address(interface, &message->sender);
    if (contested) {
        if (!mac_equal(&message->sender_mac, &interface->link->device->mac))
            defend(contested);
        return;
    }
    /* A proxy's answer to a probe or an announcement would look like a conflict (RFC 5227). */
    const bool is_claim =
        ip_is_unspecified(&message->sender) || ip_equal(&message->sender, &message->target);
    const bool is_for_us = interface_find_address(interface, &message->target) ||
                           (!is_claim && interface_is_proxy_for(interface, &message->target));
    const bool asks_us = is_for_us && !message->is_reply;
    if (asks_us) {
        const struct arp_message reply = {
            .is_reply = true,
            .sender = message->target,
            .target = message->sender,
            .target_mac = message->sender_mac,
        };
        send_message(interface, reply, &message->sender_mac);
    }
    if (ip_is_unspecified(&message->sender))
        return;
    struct neighbour *neighbour = asks_us ? neighbour_find_or_add(interface, &message->sender)
                                          : neighbour_find(interface, &message->sender);
    if (neighbour)
        neighbour_advertised(neighbour, &message->sender_mac,
                             is_for_us && message->is_reply && !non_unicast, true);
}

void arp_input(struct interface *interface, struct packet *packet, bool non_unicast)
{
    struct pool *pool = interface->net->pool;
    uint8_t bytes[ARP_SIZE];
    struct arp_message message;
    if (!chain_peek(&packet->chain, ETHERNET_HEADER_SIZE, bytes, sizeof bytes) ||
        !arp_parse(bytes, &message) || mac_is_group(&message.sender_mac) ||
        !(ip_is_host(&message.sender) || ip_is_unspecified(&message.sender))) {
        packet_drop(pool, packet, DROP_BAD_ARP);
        return;
    }
    packet_free(pool, packet);
    if (interface_accepts_claim(interface, &message.sender, &message.sender_mac))
        handle(interface, &message, non_unicast);
}
