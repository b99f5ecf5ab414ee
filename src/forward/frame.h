/*
 * The switch copies each frame's headers, and decides from that copy. The frame leaves with the
 * copy, whatever its sender writes to shared memory meanwhile.
 */
#ifndef FORWARD_FRAME_H
#define FORWARD_FRAME_H

#include "buf/packet.h"
#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/tcp.h"

/* The addresses and the type, and the outer VLAN tag if there is one. */
#define BRIDGE_HEADER_SIZE (ETHERNET_HEADER_SIZE + sizeof(uint16_t))
#define VLAN_ID_MASK 0x0fff

/* What the headers alone say about a frame. */
enum verdict {
    VERDICT_ROUTE,       /* an ordinary IP packet that was sent to the router */
    VERDICT_ROUTE_SLOW,  /* it has options, its last hop, or a link-local source */
    VERDICT_MARTIAN,     /* an address of it must not be forwarded */
    VERDICT_BAD_OFFLOAD, /* its partial checksum does not fit its headers */
    VERDICT_BRIDGE,      /* it came to a bridge, for another address than the bridge's */
    VERDICT_LOCAL,       /* it is left to the network layer, which also counts malformed ones */
    VERDICT_RUNT,        /* it has no whole link header */
};

struct frame {
    uint8_t ethernet[BRIDGE_HEADER_SIZE];
    uint8_t ip[IPV4_HEADER_MAX];
    uint32_t length;   /* without any padding after an IP packet */
    uint8_t link_size; /* of the link header that it came with */
    uint8_t ip_size;   /* with IPv4's options, without IPv6's extensions; 0 unless it is routed */
    bool is_ipv6;
    uint8_t verdict; /* enum verdict */
};

static inline size_t frame_headers_size(const struct frame *frame)
{
    return (size_t)frame->link_size + frame->ip_size;
}

static inline uint16_t frame_type(const struct frame *frame)
{
    return load16(frame->ethernet + ETHERNET_TYPE_OFFSET);
}

static inline uint16_t frame_vlan(const struct frame *frame)
{
    const uint16_t tag = load16(frame->ethernet + ETHERNET_HEADER_SIZE);
    return ethernet_is_tag(frame_type(frame)) ? tag & VLAN_ID_MASK : 0;
}

static inline bool frame_is_to_group(const struct frame *frame)
{
    const struct mac_address destination = mac_load(frame->ethernet);
    return mac_is_group(&destination);
}

static inline struct ip_address frame_ip_destination(const struct frame *frame)
{
    return frame->is_ipv6 ? ip_load(frame->ip + IPV6_DESTINATION_OFFSET)
                          : ip_from_v4(frame->ip + IPV4_DESTINATION_OFFSET);
}

/* The length of the IP packet, or of the longest segment of a GSO frame. */
static inline size_t frame_longest_packet(const struct frame *frame, const struct packet *packet)
{
    size_t length = packet->chain.length;
    uint8_t tcp[TCP_HEADER_SIZE];
    if (packet->segment_size && chain_peek(&packet->chain, packet->checksum_start, tcp, sizeof tcp))
        length = MIN(length, packet->checksum_start + tcp_claimed_size(tcp) + packet->segment_size);
    return length - frame->link_size;
}

/* frame_write_headers() for a caller that knows the frame's `ip_size` and `is_ipv6`. */
static ALWAYS_INLINE void frame_write_sized_headers(const struct frame *frame, size_t link_size,
                                                    size_t ip_size, bool is_ipv6, uint8_t *to)
{
    if (link_size)
        memcpy(to, frame->ethernet, BRIDGE_HEADER_SIZE);
    if (ip_size) {
        memcpy(to + link_size, frame->ip, ip_size);
        ip_decrement_hop_limit(to + link_size, frame->ip, is_ipv6);
    }
}

/*
 * Writes the headers that leave: a link header of `link_size` bytes, which may be none, and the IP
 * header with one hop less. Nothing is read back from `to`, which would stall the processor.
 */
static inline void frame_write_headers(const struct frame *frame, size_t link_size, uint8_t *to)
{
    /* The usual sizes are constants, so that their copies are not calls. */
    if (frame->ip_size == IPV4_HEADER_SIZE)
        frame_write_sized_headers(frame, link_size, IPV4_HEADER_SIZE, false, to);
    else if (frame->ip_size == IPV6_HEADER_SIZE)
        frame_write_sized_headers(frame, link_size, IPV6_HEADER_SIZE, frame->is_ipv6, to);
    else
        frame_write_sized_headers(frame, link_size, frame->ip_size, false, to);
}

#endif
