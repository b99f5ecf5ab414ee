/*
 * Generic receive offload (GRO): joins consecutive TCP segments into one large frame, by reference,
 * on links that bring no large frames themselves. It joins only the next bytes of a connection that
 * ends in this stack. Frames that may be forwarded stay as they are, and so do segments that open
 * or fill a gap. Frames keep their order, and none waits past the end of its batch.
 */
#include "link/internal.h"
#include "wire/ip.h"
#include "wire/tcp.h"

static bool is_intact(const struct pool *pool, const struct packet *packet,
                      const struct tcp_flow_data *data)
{
    const struct tcp_flow_segment *segment = &data->segment;
    const uint8_t *headers = data->headers;
    if (ip_is_v4(&segment->key.source) &&
        ipv4_header_sum(headers + segment->ip_start, IPV4_HEADER_SIZE) != UINT16_MAX)
        return false;
    if (packet->checksum != CHECKSUM_COMPLETE)
        return true;
    const size_t tcp_size = segment->header_size - segment->tcp_start;
    const uint64_t sum =
        (uint64_t)pseudo_header_sum(&segment->key.source, &segment->key.destination, PROTOCOL_TCP,
                                    tcp_size + segment->payload_size) +
        pool->runtime->checksum(headers + segment->tcp_start, tcp_size) +
        chain_checksum(pool, &packet->chain, segment->header_size);
    return checksum_fold(sum) == UINT16_MAX;
}

static bool continues(const struct gro *gro, const struct tcp_flow_data *next)
{
    const size_t length = gro->held->chain.length;
    return next->segment.payload_size <= gro->first.segment.payload_size &&
           length + next->segment.payload_size <= LINK_FRAME_MAX &&
           tcp_flow_continues(&gro->first, length, next);
}

/* This is done at the second segment, so that one that stays alone is not touched. */
static bool make_large(struct pool *pool, struct gro *gro)
{
    struct packet *held = gro->held;
    if (held->segment_size)
        return true;
    if (!is_intact(pool, held, &gro->first) ||
        !chain_pull_up(pool, &held->chain, gro->first.segment.header_size))
        return false;
    held->checksum = CHECKSUM_VERIFIED;
    held->segment_size = (uint16_t)gro->first.segment.payload_size;
    return true;
}

/* A damaged segment is passed on alone, for the layers above to drop and count. */
static bool join(struct link_queue *link, struct packet *packet, const struct tcp_flow_data *next)
{
    struct pool *pool = link->pool;
    struct gro *gro = &link->gro;
    const struct tcp_flow_segment *segment = &next->segment;
    if (!continues(gro, next) || !make_large(pool, gro) || !is_intact(pool, packet, next))
        return false;
    chain_trim_front(pool, &packet->chain, segment->header_size);
    chain_join(&gro->held->chain, &packet->chain);
    packet_free(pool, packet);
    pool->runtime->counters.events[EVENT_SEGMENTS_COALESCED]++;
    gro->first.headers[segment->tcp_start + TCP_FLAGS_OFFSET] = segment->flags;
    if (segment->flags & TCP_PSH || segment->payload_size < gro->held->segment_size)
        gro_flush(link);
    return true;
}

/* A link that can put the following segments straight into posted reads does better that way. */
static bool is_worth_holding(const struct link_queue *link, const struct tcp_flow_data *data)
{
    struct tcp_flow_state expected;
    return !(data->segment.flags & TCP_PSH) &&
           (link->device->bare_ip ||
            memcmp(data->headers, link->device->mac.bytes, MAC_SIZE) == 0) &&
           link->find_flow(link->upper, &data->segment.key, &expected) &&
           expected.sequence == data->segment.sequence &&
           !(link->device->has_direct_rx && expected.space_count);
}

void gro_receive(struct link_queue *link, struct packet *packet)
{
    struct gro *gro = &link->gro;
    struct tcp_flow_data data;
    /* A frame of over half the maximum cannot be joined with another of its size. */
    const bool is_data = !packet->segment_size &&
                         packet->chain.length <= LINK_FRAME_MAX / 2 + TCP_FLOW_HEADERS_MAX &&
                         tcp_flow_read_data(&packet->chain, link->device->bare_ip, &data);
    if (is_data && gro->held && join(link, packet, &data))
        return;
    gro_flush(link);
    if (!is_data || !is_worth_holding(link, &data)) {
        link->upcalls->receive(link->upper, packet);
        return;
    }
    gro->held = packet;
    gro->first = data;
}

void gro_flush(struct link_queue *link)
{
    struct packet *held = link->gro.held;
    if (!held)
        return;
    link->gro.held = NULL;
    if (held->segment_size)
        tcp_flow_write_headers(&link->gro.first, &held->chain);
    link->upcalls->receive(link->upper, held);
}
