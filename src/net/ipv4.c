/* Receives IPv4 packets: checks them, reassembles them and passes them up (RFC 791, RFC 1122). */
#include "net/icmp.h"
#include "net/input.h"
#include "wire/ipv4_options.h"

#define ALL_HOSTS 0xe0000001U
#define BOOTP_SERVER_PORT 67
#define BOOTP_CLIENT_PORT 68

enum destination_class {
    FOR_OTHERS,
    FOR_US,
    FOR_BROADCAST,
    MARTIAN,
};

static inline enum destination_class classify(const struct interface *interface,
                                              const struct ip_header *header)
{
    const uint32_t source = ipv4_number(&header->source);
    const uint32_t destination = ipv4_number(&header->destination);
    if (interface->link->device->is_loopback)
        return FOR_US;
    if (ip_is_loopback(&header->destination) || input_source_is_spoofed(interface, &header->source))
        return MARTIAN;
    enum destination_class destination_class =
        destination == UINT32_MAX || destination == ALL_HOSTS ? FOR_BROADCAST : FOR_OTHERS;
    LIST_EACH (node, &interface->locals[false]) {
        const struct local_address *local = local_of(node);
        const uint32_t ours = ipv4_number(&local->address);
        if (source == ours || source == local->broadcast)
            return MARTIAN;
        if (destination == ours)
            destination_class = FOR_US;
        else if (destination == local->broadcast && destination_class != FOR_US)
            destination_class = FOR_BROADCAST;
    }
    /* A host that has no address yet may only broadcast. */
    if (!ip_is_host(&header->source) && !(source == 0 && destination_class == FOR_BROADCAST))
        return MARTIAN;
    if (destination_class == FOR_OTHERS && net_has_address(interface->net, &header->destination))
        return FOR_US;
    return destination_class;
}

/* Drops the packet if it returns false. */
static bool accept_options(struct net *net, const struct inbound *inbound, struct packet *packet)
{
    const struct ip_options options = ipv4_check_options(inbound->headers);
    if (options.verdict == IP_OPTIONS_ACCEPT)
        return true;
    const bool is_source_route = options.verdict == IP_OPTIONS_SOURCE_ROUTE;
    if (!is_source_route)
        icmp_send_error(&inbound->ip_info, &packet->chain, ICMP_ERROR_FIELD, options.fault);
    packet_drop(net->pool, packet, is_source_route ? DROP_SOURCE_ROUTE : DROP_BAD_IP);
    return false;
}

/*
 * RFC 1122 3.3.6 refuses a unicast packet in a broadcast frame. DHCP is exempt: its programs write
 * their own frames, and broadcast them when they know no link address.
 */
static bool is_dhcp(const struct ip_header *header, const struct chain *chain, size_t offset)
{
    uint8_t ports[2 * sizeof(uint16_t)];
    if (header->protocol != PROTOCOL_UDP || header->fragment.offset != 0 ||
        !chain_peek(chain, offset, ports, sizeof ports))
        return false;
    const uint16_t port = load16(ports + sizeof(uint16_t));
    return port == BOOTP_SERVER_PORT || port == BOOTP_CLIENT_PORT;
}

static inline void deliver(struct net *net, const struct inbound *inbound, struct packet *packet)
{
    const struct transport_slot *slot = net_transport_for(net, inbound->ip_info.protocol);
    if (slot) {
        slot->transport->input(slot->context, &inbound->ip_info, packet);
    } else if (inbound->ip_info.protocol == PROTOCOL_ICMP) {
        icmp_input(inbound, packet);
    } else {
        icmp_send_error(&inbound->ip_info, &packet->chain, ICMP_ERROR_PROTOCOL, 0);
        packet_drop(net->pool, packet, DROP_UNKNOWN_PROTOCOL);
    }
}

/* Copies the header with its options, and checks it against the frame. */
static inline bool read_header(const struct chain *chain, size_t offset, uint8_t *bytes,
                               struct ip_header *header)
{
    if (!chain_peek(chain, offset, bytes, IPV4_HEADER_SIZE) ||
        !ipv4_parse_big(bytes, chain->length - offset, header))
        return false;
    const size_t size = ipv4_header_size(bytes);
    return offset + size + header->payload_length <= chain->length &&
           (size == IPV4_HEADER_SIZE ||
            chain_peek(chain, offset + IPV4_HEADER_SIZE, bytes + IPV4_HEADER_SIZE,
                       size - IPV4_HEADER_SIZE));
}

void ipv4_input(struct interface *interface, struct packet *packet, size_t offset, bool non_unicast)
{
    struct net *net = interface->net;
    struct inbound inbound;
    struct ip_header header;
    if (!read_header(&packet->chain, offset, inbound.headers, &header)) {
        packet_drop(net->pool, packet, DROP_BAD_IP);
        return;
    }
    const size_t size = ipv4_header_size(inbound.headers);
    if (ipv4_header_sum(inbound.headers, size) != UINT16_MAX) {
        packet_drop(net->pool, packet, DROP_BAD_CHECKSUM);
        return;
    }
    const enum destination_class destination_class = classify(interface, &header);
    if (destination_class == MARTIAN || (non_unicast && destination_class == FOR_US &&
                                         !is_dhcp(&header, &packet->chain, offset + size))) {
        packet_drop(net->pool, packet, DROP_MARTIAN);
        return;
    }
    input_begin(&inbound, interface, &header, size,
                non_unicast || destination_class == FOR_BROADCAST);
    if (destination_class == FOR_OTHERS && !input_accept_nonlocal(&inbound.ip_info)) {
        input_not_for_us(net, &inbound.ip_info.destination, packet);
        return;
    }
    input_strip(net->pool, packet, offset + size, header.payload_length);
    if (size > IPV4_HEADER_SIZE && !accept_options(net, &inbound, packet))
        return;
    if (ip_is_fragment(&header.fragment)) {
        if (!reassembly_add(&inbound, header.fragment, packet))
            return;
        ipv4_set_reassembled(inbound.headers, packet->chain.length);
    }
    if (!input_goes_to_proxy(&inbound.ip_info, packet))
        deliver(net, &inbound, packet);
}
