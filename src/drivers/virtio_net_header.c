#include "drivers/virtio_net_header.h"

#include <endian.h>

#include "link/flow_dissector.h"
#include "wire/tcp.h"

#define GSO_DATAGRAMS 5 /* VIRTIO_NET_HDR_GSO_UDP_L4, which headers before Linux 6.2 lack */

struct virtio_net_hdr virtio_net_header_for(const struct packet *packet)
{
    struct virtio_net_hdr header = {0};
    if (packet->checksum != CHECKSUM_PARTIAL)
        return header;
    header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
    header.csum_start = htole16(packet->checksum_start);
    header.csum_offset = htole16(packet->checksum_offset);
    if (packet->segment_size && packet->checksum_offset == UDP_CHECKSUM_OFFSET) {
        header.gso_type = GSO_DATAGRAMS;
        header.gso_size = htole16(packet->segment_size);
        header.hdr_len = htole16((uint16_t)(packet->checksum_start + UDP_HEADER_SIZE));
        return header;
    }

    uint8_t tcp[TCP_HEADER_SIZE];
    if (!packet->segment_size ||
        !chain_peek(&packet->chain, packet->checksum_start, tcp, sizeof tcp))
        return header;
    header.gso_type = packet->is_ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
    if (tcp[TCP_FLAGS_OFFSET] & TCP_CWR)
        header.gso_type |= VIRTIO_NET_HDR_GSO_ECN;
    header.gso_size = htole16(packet->segment_size);
    /* The kernel puts this much in the linear part of its buffer, and need pull up no more. */
    header.hdr_len = htole16((uint16_t)(packet->checksum_start + tcp_claimed_size(tcp)));
    return header;
}

static bool apply_partial_checksum(const struct virtio_net_hdr *header, bool bare_ip,
                                   struct packet *packet)
{
    size_t ip_start;
    if (!frame_find_ip(&packet->chain, bare_ip, &ip_start, &packet->is_ipv6))
        return false;
    packet->checksum = CHECKSUM_PARTIAL;
    packet->checksum_start = le16toh(header->csum_start);
    packet->checksum_offset = le16toh(header->csum_offset);
    const size_t ip_end = ip_start + (packet->is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE);
    const size_t field = (size_t)packet->checksum_start + packet->checksum_offset;
    return packet->checksum_start >= ip_end && field + sizeof(uint16_t) <= packet->chain.length;
}

bool virtio_net_header_apply(const struct virtio_net_hdr *header, bool bare_ip,
                             struct packet *packet)
{
    const unsigned type = header->gso_type & ~(unsigned)VIRTIO_NET_HDR_GSO_ECN;
    if (!(header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)) {
        if (header->flags & VIRTIO_NET_HDR_F_DATA_VALID)
            packet->checksum = CHECKSUM_VERIFIED;
        /* What a NIC coalesced has no right checksum, but was verified, and can be taken whole. */
        return type == VIRTIO_NET_HDR_GSO_NONE || packet->checksum == CHECKSUM_VERIFIED;
    }
    if (!apply_partial_checksum(header, bare_ip, packet))
        return false;
    if (type == VIRTIO_NET_HDR_GSO_NONE)
        return true;
    packet->segment_size = le16toh(header->gso_size);
    return type == (packet->is_ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4) &&
           packet->segment_size && packet->checksum_offset == TCP_CHECKSUM_OFFSET &&
           (size_t)packet->checksum_start + TCP_HEADER_SIZE <= packet->chain.length;
}

bool virtio_net_header_apply_udp(const struct virtio_net_hdr *header, bool bare_ip,
                                 struct packet *packet)
{
    if (header->gso_type != GSO_DATAGRAMS || !(header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) ||
        !apply_partial_checksum(header, bare_ip, packet))
        return false;
    packet->segment_size = le16toh(header->gso_size);
    return packet->segment_size && packet->checksum_offset == UDP_CHECKSUM_OFFSET;
}
