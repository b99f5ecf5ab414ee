/* Sends UDP from a chain, with or without a socket. */
#include "udp/output.h"

#include "udp/header.h"

size_t udp_gso_limit(const struct net_path *path, size_t length)
{
    const struct link_queue *link = path->link;
    const size_t headers = ip_header_size(&path->remote) + UDP_HEADER_SIZE;
    /* Whoever looks at frames on the way would take a train for one datagram. */
    if (!link->device->caps.udp_gso || link->capture || link->impairment || !length ||
        headers + length > path->mtu)
        return 1;
    const size_t fitting = (link->device->caps.dma.total - ETHERNET_HEADER_SIZE - headers) / length;
    return MAX(1, MIN(fitting, UDP_GSO_SEGMENTS_MAX));
}

void udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet)
{
    struct pool *pool = path->link->pool;
    const size_t payload = packet->chain.length;
    if (!udp_prepend_header(pool, path, source_port, destination_port, packet)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return;
    }
    pool->runtime->counters.events[EVENT_BYTES_SENT] += payload;
    net_output(net, path, PROTOCOL_UDP,
               header_flags | (packet->segment_size ? 0 : NET_MAY_FRAGMENT), packet);
}
