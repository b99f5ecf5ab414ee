#include "forward/tcp_reset.h"

#include "net/output.h"
#include "wire/ip.h"
#include "wire/tcp.h"

struct segment {
    uint8_t ethernet[ETHERNET_HEADER_SIZE];
    struct ip_header ip;
    struct tcp_header tcp;
    size_t length; /* of its data */
};

/* Returns the size of the IP header, or 0. */
static size_t read_ip(const struct chain *frame, struct segment *segment)
{
    uint8_t bytes[IPV6_HEADER_SIZE];
    if (!chain_peek(frame, 0, segment->ethernet, sizeof segment->ethernet) ||
        !chain_peek(frame, ETHERNET_HEADER_SIZE, bytes, sizeof bytes))
        return 0;
    const uint16_t type = load16(segment->ethernet + ETHERNET_TYPE_OFFSET);
    if (type == ETHERNET_IPV4 && ipv4_parse(bytes, &segment->ip))
        return ipv4_header_size(bytes);
    return type == ETHERNET_IPV6 && ipv6_parse(bytes, &segment->ip) ? IPV6_HEADER_SIZE : 0;
}

static bool read_segment(const struct chain *frame, struct segment *segment)
{
    uint8_t bytes[TCP_HEADER_SIZE];
    const size_t ip_size = read_ip(frame, segment);
    const struct ip_header *ip = &segment->ip;
    if (!ip_size || ip->protocol != PROTOCOL_TCP || ip_is_fragment(&ip->fragment) ||
        !ip_is_host(&ip->source) || !ip_is_host(&ip->destination) ||
        !chain_peek(frame, ETHERNET_HEADER_SIZE + ip_size, bytes, sizeof bytes) ||
        tcp_claimed_size(bytes) > ip->payload_length)
        return false;
    segment->length = ip->payload_length - tcp_claimed_size(bytes);
    return tcp_header_parse(bytes, sizeof bytes, &segment->tcp) && !(segment->tcp.flags & TCP_RST);
}

void tcp_reset_send(struct net *net, struct link_queue *link, const struct packet *frame)
{
    struct segment segment = {0};
    if (!read_segment(&frame->chain, &segment))
        return;
    const struct ip_header ip = {.source = segment.ip.destination,
                                 .destination = segment.ip.source,
                                 .payload_length = TCP_HEADER_SIZE,
                                 .protocol = PROTOCOL_TCP,
                                 .hop_limit = NET_HOP_LIMIT,
                                 .dont_fragment = true};
    const struct tcp_header reset = tcp_reset_for(&segment.tcp, segment.length);
    uint8_t bytes[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + TCP_HEADER_SIZE];
    uint8_t *tcp = bytes + ETHERNET_HEADER_SIZE + ip_header_size(&ip.source);
    memcpy(bytes, segment.ethernet, sizeof segment.ethernet);
    memcpy(bytes, segment.ethernet + MAC_SIZE, MAC_SIZE);
    memcpy(bytes + MAC_SIZE, segment.ethernet, MAC_SIZE);
    if (ip_is_v4(&ip.source))
        ipv4_emit(&ip, bytes + ETHERNET_HEADER_SIZE);
    else
        ipv6_emit(&ip, bytes + ETHERNET_HEADER_SIZE);
    tcp_header_emit(
        &reset, pseudo_header_sum(&ip.source, &ip.destination, PROTOCOL_TCP, TCP_HEADER_SIZE), tcp);
    const uint16_t checksum =
        (uint16_t)~checksum_fold(net->runtime->checksum(tcp, TCP_HEADER_SIZE));
    memcpy(tcp + TCP_CHECKSUM_OFFSET, &checksum, sizeof checksum);
    struct packet *packet = packet_from_bytes(net, bytes, (size_t)(tcp - bytes) + TCP_HEADER_SIZE);
    if (packet)
        link_send(link, packet);
}
