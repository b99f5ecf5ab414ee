/* Offers places for a frame that is yet to be seen, and makes a packet of what came. */
#include "link/direct_rx.h"

/* Room for a forwarder's new headers. It also aligns the IP header behind an Ethernet one. */
#define HEADROOM 66

static const size_t rung_sizes[DIRECT_RX_BUFFERS] = {CLUSTER_MIN, 4 * KIB, 16 * KIB, CLUSTER_MAX};

/* A part of the frame, as offsets from its start. */
struct extent {
    size_t start;
    size_t end;
};

void direct_rx_init(struct direct_rx *direct_rx, struct link_queue *link)
{
    *direct_rx = (struct direct_rx){.link = link};
    link->device->has_direct_rx = true;
}

void direct_rx_destroy(struct direct_rx *direct_rx)
{
    read_backup_destroy(&direct_rx->backup);
    for (size_t i = 0; i < DIRECT_RX_BUFFERS; i++) {
        if (direct_rx->rungs[i])
            store_put(direct_rx->rungs[i]);
        direct_rx->rungs[i] = NULL;
    }
}

/* ---- The ladder ---- */

static void raise_ladder(struct direct_rx *direct_rx)
{
    size_t total = 0;
    for (size_t i = 0; i < DIRECT_RX_BUFFERS; i++) {
        if (!direct_rx->rungs[i])
            direct_rx->rungs[i] = pool_cluster(direct_rx->link->pool, NULL, rung_sizes[i]);
        if (!direct_rx->rungs[i])
            break;
        total += rung_sizes[i];
    }
    direct_rx->room = total ? total - HEADROOM : 0;
}

/* Takes the front of a non-empty extent, as far as it lies on one rung. Returns that rung. */
static size_t next_piece(const struct direct_rx *direct_rx, struct extent *extent,
                         struct dma_segment *piece)
{
    size_t rung = 0;
    size_t offset = HEADROOM + extent->start;
    for (; rung < DIRECT_RX_BUFFERS - 1 && offset >= rung_sizes[rung]; rung++)
        offset -= rung_sizes[rung];
    piece->data = direct_rx->rungs[rung]->base + offset;
    piece->length = MIN(extent->end - extent->start, rung_sizes[rung] - offset);
    extent->start += piece->length;
    return rung;
}

static size_t offer_ladder(const struct direct_rx *direct_rx, struct extent extent,
                           struct dma_segment *pieces)
{
    size_t count = 0;
    while (extent.start < extent.end)
        next_piece(direct_rx, &extent, &pieces[count++]);
    return count;
}

static bool attach_ladder(const struct direct_rx *direct_rx, struct extent extent,
                          struct chain *chain)
{
    while (extent.start < extent.end) {
        struct dma_segment piece;
        struct store *rung = direct_rx->rungs[next_piece(direct_rx, &extent, &piece)];
        if (!chain_attach(direct_rx->link->pool, chain, rung, piece.data, piece.length))
            return false;
    }
    return true;
}

static void give_up_taken_rungs(struct direct_rx *direct_rx)
{
    for (size_t i = 0; i < DIRECT_RX_BUFFERS; i++) {
        if (direct_rx->rungs[i] && direct_rx->rungs[i]->references > 1) {
            store_put(direct_rx->rungs[i]);
            direct_rx->rungs[i] = NULL;
        }
    }
}

/* ---- The aim ---- */

/* Cuts the spaces to `limit` bytes in all, and returns how many they then have. */
static size_t narrow_aim(struct tcp_flow_state *aim, size_t limit)
{
    size_t total = 0;
    size_t count = 0;
    for (; count < aim->space_count && total < limit; count++) {
        aim->spaces[count].length = MIN(aim->spaces[count].length, limit - total);
        total += aim->spaces[count].length;
    }
    aim->space_count = count;
    return total;
}

/* A frame that waits to be coalesced would run handlers between this read and its delivery. */
static bool take_aim(struct direct_rx *direct_rx)
{
    const struct link_queue *link = direct_rx->link;
    return direct_rx->room && link->find_flow && !link->gro.held &&
           predictor_is_reliable(&direct_rx->predictor) &&
           link->find_flow(link->upper, &direct_rx->predictor.key, &direct_rx->aim) &&
           direct_rx->aim.space_count &&
           (direct_rx->aim.is_scratch || read_backup_reserve(&direct_rx->backup, link->pool));
}

size_t direct_rx_prepare(struct direct_rx *direct_rx,
                         struct dma_segment pieces[DIRECT_RX_SEGMENTS_MAX])
{
    raise_ladder(direct_rx);
    if (!take_aim(direct_rx)) {
        direct_rx->aim.space_count = 0;
        return offer_ladder(direct_rx, (struct extent){0, direct_rx->room}, pieces);
    }
    const size_t headers = direct_rx->predictor.header_size;
    const size_t reach = predictor_payload_max(&direct_rx->predictor);
    const size_t aimed = narrow_aim(&direct_rx->aim, MIN(direct_rx->room - headers, reach));
    if (!direct_rx->aim.is_scratch)
        read_backup_save(&direct_rx->backup, direct_rx->link->pool, &direct_rx->predictor.key,
                         &direct_rx->aim);
    size_t count = offer_ladder(direct_rx, (struct extent){0, headers}, pieces);
    for (size_t i = 0; i < direct_rx->aim.space_count; i++)
        pieces[count++] = direct_rx->aim.spaces[i];
    return count + offer_ladder(direct_rx, (struct extent){headers + aimed, direct_rx->room},
                                pieces + count);
}

/* Undoes what landed, but for the first `accepted` bytes. */
static void restore(struct direct_rx *direct_rx, size_t accepted)
{
    if (!direct_rx->aim.is_scratch)
        read_backup_restore(&direct_rx->backup, &direct_rx->aim, accepted);
    direct_rx->aim.space_count = 0;
    direct_rx->landed = 0;
}

static void end_lease(struct store *lease)
{
    struct direct_rx *direct_rx = CONTAINER_OF(lease, struct direct_rx, lease);
    if (lease->filled < direct_rx->landed) {
        direct_rx->link->pool->runtime->counters.events[EVENT_AIM_MISSES]++;
        restore(direct_rx, lease->filled);
    }
}

/* Moves what landed to where it would be had there been no aim. */
static void rescue(struct direct_rx *direct_rx)
{
    struct pool *pool = direct_rx->link->pool;
    struct extent extent = {direct_rx->predictor.header_size, direct_rx->predictor.header_size};
    for (size_t i = 0; i < direct_rx->aim.space_count; i++) {
        const uint8_t *from = direct_rx->aim.spaces[i].data;
        extent.end += direct_rx->aim.spaces[i].length;
        for (struct dma_segment piece; extent.start < extent.end; from += piece.length) {
            next_piece(direct_rx, &extent, &piece);
            copy_payload(pool, COPY_RESCUE, piece.data, from, piece.length);
        }
    }
    pool->runtime->counters.events[EVENT_AIM_MISSES]++;
    restore(direct_rx, 0);
}

static bool attach_landed(struct direct_rx *direct_rx, struct chain *chain)
{
    bool whole = true;
    for (size_t i = 0; whole && i < direct_rx->aim.space_count; i++) {
        const struct dma_segment *space = &direct_rx->aim.spaces[i];
        whole = chain_attach(direct_rx->link->pool, chain, &direct_rx->lease, space->data,
                             space->length);
    }
    return whole;
}

/* ---- The frame ---- */

/* Leaves bytes in the caller's buffer only if they claim to belong there. */
static void examine(struct direct_rx *direct_rx, size_t length)
{
    struct predictor *predictor = &direct_rx->predictor;
    const uint8_t *bytes = direct_rx->rungs[0]->base + HEADROOM;
    const bool bare_ip = direct_rx->link->device->bare_ip;
    const size_t available = direct_rx->landed ? predictor->header_size : TCP_FLOW_HEADERS_MAX;
    struct tcp_flow_segment segment;
    bool is_tcp = tcp_flow_parse(bytes, available, length, bare_ip, &segment);
    const bool was_right = is_tcp && predictor_matches(predictor, &segment) &&
                           (!direct_rx->landed || segment.sequence == direct_rx->aim.sequence);
    if (direct_rx->landed && !was_right) {
        rescue(direct_rx);
        is_tcp = is_tcp || tcp_flow_parse(bytes, TCP_FLOW_HEADERS_MAX, length, bare_ip, &segment);
    }
    predictor_score(predictor, length, was_right);
    if (is_tcp)
        predictor_learn(predictor, &segment);
}

static bool attach_frame(struct direct_rx *direct_rx, size_t headers, size_t length,
                         struct chain *chain)
{
    if (!direct_rx->landed)
        return attach_ladder(direct_rx, (struct extent){0, length}, chain);
    return attach_ladder(direct_rx, (struct extent){0, headers}, chain) &&
           attach_landed(direct_rx, chain) &&
           attach_ladder(direct_rx, (struct extent){headers + direct_rx->landed, length}, chain);
}

struct packet *direct_rx_complete(struct direct_rx *direct_rx, size_t length)
{
    struct pool *pool = direct_rx->link->pool;
    const size_t headers = direct_rx->predictor.header_size;
    direct_rx->landed = narrow_aim(&direct_rx->aim, length - MIN(length, headers));
    if (length >= direct_rx->room) {
        restore(direct_rx, 0);
        packet_drop(pool, NULL, direct_rx->room > CLUSTER_MAX ? DROP_TOO_BIG : DROP_NO_MEMORY);
        return NULL;
    }
    examine(direct_rx, length);
    store_init(&direct_rx->lease, STORE_TRANSIENT, NULL, 0, end_lease);
    struct packet *packet = packet_new(pool);
    if (!packet || !attach_frame(direct_rx, headers, length, &packet->chain)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        packet = NULL;
    }
    give_up_taken_rungs(direct_rx);
    store_put(&direct_rx->lease);
    return packet;
}
