#include "link/tcp_flow.h"

#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/tcp.h"

/* Returns the size of the header, or 0. */
static size_t parse_ip(const uint8_t *bytes, size_t available, struct ip_header *ip)
{
    if (ip_version(bytes) == 6)
        return available >= IPV6_HEADER_SIZE && ipv6_parse(bytes, ip) ? IPV6_HEADER_SIZE : 0;
    const bool is_plain = ipv4_parse(bytes, ip) && ipv4_header_size(bytes) == IPV4_HEADER_SIZE &&
                          !ip_is_fragment(&ip->fragment);
    return is_plain ? IPV4_HEADER_SIZE : 0;
}

bool tcp_flow_parse(const uint8_t *bytes, size_t available, size_t length, bool bare_ip,
                    struct tcp_flow_segment *segment)
{
    const size_t ip_start = bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    struct ip_header ip;
    available = MIN(available, length);
    if (available < ip_start + IPV4_HEADER_SIZE + TCP_HEADER_SIZE)
        return false;
    const size_t ip_size = parse_ip(bytes + ip_start, available - ip_start, &ip);
    const size_t tcp_start = ip_start + ip_size;
    if (!ip_size || ip.protocol != PROTOCOL_TCP || tcp_start + ip.payload_length != length ||
        tcp_start + TCP_HEADER_SIZE > available)
        return false;
    const uint16_t type = ip_size == IPV4_HEADER_SIZE ? ETHERNET_IPV4 : ETHERNET_IPV6;
    const uint8_t *tcp = bytes + tcp_start;
    const size_t header_size = tcp_start + tcp_claimed_size(tcp);
    if ((!bare_ip && load16(bytes + ETHERNET_TYPE_OFFSET) != type) ||
        tcp_claimed_size(tcp) < TCP_HEADER_SIZE || header_size > available)
        return false;
    *segment = (struct tcp_flow_segment){
        .key = {ip.source, ip.destination, load16(tcp), load16(tcp + sizeof(uint16_t))},
        .sequence = load32(tcp + TCP_SEQUENCE_OFFSET),
        .flags = tcp[TCP_FLAGS_OFFSET],
        .ip_start = ip_start,
        .tcp_start = tcp_start,
        .header_size = header_size,
        .payload_size = length - header_size,
    };
    return true;
}

/* Any other flag marks a position in the stream, which joining segments would lose. */
bool tcp_flow_read_data(const struct chain *frame, bool bare_ip, struct tcp_flow_data *data)
{
    const size_t available = MIN(frame->length, sizeof data->headers);
    return chain_peek(frame, 0, data->headers, available) &&
           tcp_flow_parse(data->headers, available, frame->length, bare_ip, &data->segment) &&
           data->segment.payload_size && (data->segment.flags & ~(TCP_PSH | TCP_ECE)) == TCP_ACK;
}

/* Compares the headers from `*at` up to a field that may differ, and moves past that field. */
static bool agree_up_to(const uint8_t *a, const uint8_t *b, size_t *at, size_t field, size_t size)
{
    const size_t start = *at;
    *at = field + size;
    return memcmp(a + start, b + start, field - start) == 0;
}

/* All else must be equal, including the ECN field, acknowledgement, window and timestamps. */
static bool headers_agree(const struct tcp_flow_segment *layout, const uint8_t *a, const uint8_t *b)
{
    const size_t ip = layout->ip_start;
    const size_t tcp = layout->tcp_start;
    size_t at = 0;
    const bool ip_agrees =
        ip_is_v4(&layout->key.source)
            ? agree_up_to(a, b, &at, ip + IPV4_LENGTH_OFFSET, 2 * sizeof(uint16_t)) &&
                  agree_up_to(a, b, &at, ip + IPV4_CHECKSUM_OFFSET, sizeof(uint16_t))
            : agree_up_to(a, b, &at, ip + IPV6_LENGTH_OFFSET, sizeof(uint16_t));
    return ip_agrees && agree_up_to(a, b, &at, tcp + TCP_SEQUENCE_OFFSET, sizeof(uint32_t)) &&
           agree_up_to(a, b, &at, tcp + TCP_FLAGS_OFFSET, sizeof(uint8_t)) &&
           agree_up_to(a, b, &at, tcp + TCP_CHECKSUM_OFFSET, sizeof(uint16_t)) &&
           agree_up_to(a, b, &at, layout->header_size, 0);
}

bool tcp_flow_continues(const struct tcp_flow_data *first, size_t length,
                        const struct tcp_flow_data *next)
{
    const struct tcp_flow_segment *a = &first->segment;
    const struct tcp_flow_segment *b = &next->segment;
    return b->sequence == a->sequence + (uint32_t)(length - a->header_size) &&
           b->header_size == a->header_size && (b->flags | TCP_PSH) == (a->flags | TCP_PSH) &&
           headers_agree(a, first->headers, next->headers);
}

void tcp_flow_write_headers(const struct tcp_flow_data *first, struct chain *chain)
{
    const struct tcp_flow_segment *segment = &first->segment;
    uint8_t *ip = chain->head->data + segment->ip_start;
    const size_t ip_length = chain->length - segment->ip_start;
    memcpy(chain->head->data, first->headers, segment->header_size);
    if (ip_is_v4(&segment->key.source)) {
        store16(ip + IPV4_LENGTH_OFFSET, ip_length_field(ip_length));
        ipv4_set_checksum(ip);
    } else {
        const size_t payload = ip_length - IPV6_HEADER_SIZE;
        store16(ip + IPV6_LENGTH_OFFSET, payload > IP_LENGTH_MAX ? 0 : (uint16_t)payload);
    }
}
