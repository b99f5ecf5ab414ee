#include "link/direct_rx.h"

#include "wire/tcp.h"

/* Room for a forwarder's new headers. It also aligns the IP header behind an Ethernet one. */
#define HEADROOM 66

/* A right prediction saves one copy. A wrong one costs two more, and one is added as a margin. */
#define WRONG_COST 3

/* The score is bounded, so that a change in the traffic shows within a few frames. */
#define SCORE_MAX ((ptrdiff_t)(512 * KIB))

/* A few mispredicted bytes, such as the options of a SYN, do not stop placement. */
#define PREDICTOR_TOLERANCE 1024

/* A part of the frame, as offsets from its start. */
struct range {
    size_t start;
    size_t end;
};

void direct_rx_init(struct direct_rx *rx, struct link_queue *link)
{
    *rx = (struct direct_rx){.link = link};
    link->device->has_direct_rx = true;
}

void direct_rx_destroy(struct direct_rx *rx)
{
    if (rx->backup.store)
        store_put(rx->backup.store);
    rx->backup = (struct read_backup){0};
    for (size_t i = 0; i < CLUSTER_CLASSES; i++) {
        if (rx->clusters[i])
            store_put(rx->clusters[i]);
        rx->clusters[i] = NULL;
    }
}

/* ---- Our own clusters ---- */

static void refill_clusters(struct direct_rx *rx)
{
    size_t total = 0;
    for (size_t i = 0; i < CLUSTER_CLASSES; i++) {
        if (!rx->clusters[i])
            rx->clusters[i] = pool_cluster(rx->link->pool, NULL, cluster_size(i));
        if (!rx->clusters[i])
            break;
        total += cluster_size(i);
    }
    rx->capacity = total ? total - HEADROOM : 0;
}

/* Takes the front of a non-empty range, as far as it lies in one cluster, and returns its index. */
static size_t next_segment(const struct direct_rx *rx, struct range *range,
                           struct dma_segment *segment)
{
    size_t index = 0;
    size_t offset = HEADROOM + range->start;
    for (; index < CLUSTER_CLASSES - 1 && offset >= cluster_size(index); index++)
        offset -= cluster_size(index);
    segment->data = rx->clusters[index]->base + offset;
    segment->length = MIN(range->end - range->start, cluster_size(index) - offset);
    range->start += segment->length;
    return index;
}

static size_t offer_clusters(const struct direct_rx *rx, struct range range,
                             struct dma_segment *segments)
{
    size_t count = 0;
    while (range.start < range.end)
        next_segment(rx, &range, &segments[count++]);
    return count;
}

static bool attach_clusters(const struct direct_rx *rx, struct range range, struct chain *chain)
{
    while (range.start < range.end) {
        struct dma_segment segment;
        struct store *cluster = rx->clusters[next_segment(rx, &range, &segment)];
        if (!chain_attach(rx->link->pool, chain, cluster, segment.data, segment.length))
            return false;
    }
    return true;
}

static void drop_used_clusters(struct direct_rx *rx)
{
    for (size_t i = 0; i < CLUSTER_CLASSES; i++) {
        if (rx->clusters[i] && rx->clusters[i]->references > 1) {
            store_put(rx->clusters[i]);
            rx->clusters[i] = NULL;
        }
    }
}

/* ---- The posted reads ---- */

/* Shortens the spaces to `limit` bytes in all, and returns how many they then have. */
static size_t limit_target(struct tcp_flow_state *target, size_t limit)
{
    size_t total = 0;
    size_t count = 0;
    for (; count < target->space_count && total < limit; count++) {
        target->spaces[count].length = MIN(target->spaces[count].length, limit - total);
        total += target->spaces[count].length;
    }
    target->space_count = count;
    return total;
}

/* Copies all but the first `skipped` bytes of the spaces, and returns how many they have. */
static size_t copy_backup(const struct read_backup *backup, const struct tcp_flow_state *target,
                          size_t skipped, bool saves)
{
    size_t start = 0;
    for (const struct dma_segment *space = target->spaces;
         space < target->spaces + target->space_count; start += space++->length) {
        for (size_t at = MAX(skipped, start); at < start + space->length;) {
            const size_t index = (target->sequence + backup->rotation + at) % CLUSTER_MAX;
            const size_t length = MIN(start + space->length - at, CLUSTER_MAX - index);
            uint8_t *theirs = space->data + (at - start);
            uint8_t *ours = backup->store->base + index;
            copy_bytes(saves ? ours : theirs, saves ? theirs : ours, length);
            at += length;
        }
    }
    return start;
}

static void save(struct direct_rx *rx)
{
    struct read_backup *backup = &rx->backup;
    const struct tcp_flow_state *target = &rx->target;
    const uint32_t passed = target->sequence - backup->sequence;
    const bool holds_some = backup->layout == target->layout && passed < backup->length &&
                            tcp_flow_key_equal(&backup->key, &rx->predictor.key);
    const size_t held = holds_some ? backup->length - passed : 0;
    /* The copy is a fifth faster if both sides start at the same place in their cache lines. */
    if (!held)
        backup->rotation = (uint32_t)((uintptr_t)target->spaces[0].data -
                                      (uintptr_t)backup->store->base - target->sequence + 2 * KIB);
    const size_t wanted = copy_backup(backup, target, held, true);
    backup->key = rx->predictor.key;
    backup->layout = target->layout;
    backup->sequence = target->sequence;
    backup->length = (uint32_t)MAX(held, wanted);
    rx->link->pool->runtime->counters.events[EVENT_BYTES_BACKED_UP] += backup->length - held;
}

/* A frame that GRO holds would run handlers between this read and its delivery. */
static bool find_target(struct direct_rx *rx)
{
    const struct link_queue *link = rx->link;
    if (!rx->capacity || !link->find_flow || link->gro.held || !rx->predictor.header_size ||
        rx->predictor.score < -PREDICTOR_TOLERANCE ||
        !link->find_flow(link->upper, &rx->predictor.key, &rx->target) || !rx->target.space_count)
        return false;
    if (!rx->target.is_scratch && !rx->backup.store)
        rx->backup.store = pool_cluster(link->pool, NULL, CLUSTER_MAX);
    return rx->target.is_scratch || rx->backup.store;
}

size_t direct_rx_prepare(struct direct_rx *rx, struct dma_segment segments[DIRECT_RX_SEGMENTS_MAX])
{
    refill_clusters(rx);
    if (!find_target(rx)) {
        rx->target.space_count = 0;
        return offer_clusters(rx, (struct range){0, rx->capacity}, segments);
    }
    const size_t headers = rx->predictor.header_size;
    /* Twice the recent frames. A longer one still arrives, but the rest costs a copy. */
    const size_t payload_max =
        MIN(2 * (CLUSTER_MAX - rx->predictor.shortfall) + CLUSTER_MIN, CLUSTER_MAX);
    const size_t offered = limit_target(&rx->target, MIN(rx->capacity - headers, payload_max));
    if (!rx->target.is_scratch)
        save(rx);
    size_t count = offer_clusters(rx, (struct range){0, headers}, segments);
    for (size_t i = 0; i < rx->target.space_count; i++)
        segments[count++] = rx->target.spaces[i];
    return count +
           offer_clusters(rx, (struct range){headers + offered, rx->capacity}, segments + count);
}

/* Restores the posted reads, except for the first `accepted` bytes. */
static void restore(struct direct_rx *rx, size_t accepted)
{
    if (!rx->target.is_scratch)
        copy_backup(&rx->backup, &rx->target, accepted, false);
    rx->target.space_count = 0;
    rx->placed = 0;
}

static void release_placed(struct store *placed_store)
{
    struct direct_rx *rx = CONTAINER_OF(placed_store, struct direct_rx, placed_store);
    if (placed_store->filled < rx->placed) {
        rx->link->pool->runtime->counters.events[EVENT_AIM_MISSES]++;
        restore(rx, placed_store->filled);
    }
}

/* Moves the placed bytes to where they would be if nothing had been placed. */
static void undo_placement(struct direct_rx *rx)
{
    struct pool *pool = rx->link->pool;
    struct range range = {rx->predictor.header_size, rx->predictor.header_size};
    for (size_t i = 0; i < rx->target.space_count; i++) {
        const uint8_t *from = rx->target.spaces[i].data;
        range.end += rx->target.spaces[i].length;
        for (struct dma_segment segment; range.start < range.end; from += segment.length) {
            next_segment(rx, &range, &segment);
            copy_payload(pool, COPY_RESCUE, segment.data, from, segment.length);
        }
    }
    pool->runtime->counters.events[EVENT_AIM_MISSES]++;
    restore(rx, 0);
}

/* ---- The frame ---- */

/* Of a SYN's options only timestamps recur, and the usual others together are no longer. */
static size_t next_header_size(const struct tcp_flow_segment *segment)
{
    const size_t bare = segment->tcp_start + TCP_HEADER_SIZE;
    if (!(segment->flags & TCP_SYN))
        return segment->header_size;
    return segment->header_size > bare + TCP_TIMESTAMPS_SIZE ? bare + TCP_TIMESTAMPS_SIZE : bare;
}

/* Acknowledgements and short messages of other flows do not displace a bulk flow. */
static void predictor_learn(struct predictor *predictor, const struct tcp_flow_segment *segment)
{
    if (!tcp_flow_key_equal(&segment->key, &predictor->key)) {
        predictor->weight /= 2;
        if (segment->payload_size < predictor->weight)
            return;
        predictor->key = segment->key;
    } else if (!segment->payload_size && predictor->weight) {
        return;
    }
    if (segment->payload_size) {
        const size_t shortfall = CLUSTER_MAX - MIN(segment->payload_size, CLUSTER_MAX);
        predictor->shortfall =
            MIN(shortfall, predictor->shortfall + (CLUSTER_MAX - predictor->shortfall) / 16);
    }
    predictor->weight = segment->payload_size;
    predictor->header_size = next_header_size(segment);
}

/* Leaves the payload in the posted reads only if its headers say that it belongs there. */
static void check_prediction(struct direct_rx *rx, size_t length)
{
    struct predictor *predictor = &rx->predictor;
    const uint8_t *bytes = rx->clusters[0]->base + HEADROOM;
    const bool bare_ip = rx->link->device->bare_ip;
    const size_t available = rx->placed ? predictor->header_size : TCP_FLOW_HEADERS_MAX;
    struct tcp_flow_segment segment;
    bool is_tcp = tcp_flow_parse(bytes, available, length, bare_ip, &segment);
    const bool was_right = is_tcp && segment.header_size == predictor->header_size &&
                           tcp_flow_key_equal(&segment.key, &predictor->key) &&
                           (!rx->placed || segment.sequence == rx->target.sequence);
    if (rx->placed && !was_right) {
        undo_placement(rx);
        is_tcp = is_tcp || tcp_flow_parse(bytes, TCP_FLOW_HEADERS_MAX, length, bare_ip, &segment);
    }
    if (predictor->header_size && length > predictor->header_size) {
        const ptrdiff_t payload = (ptrdiff_t)(length - predictor->header_size);
        predictor->score = was_right ? MIN(predictor->score + payload, SCORE_MAX)
                                     : MAX(predictor->score - WRONG_COST * payload, -SCORE_MAX);
    }
    if (is_tcp)
        predictor_learn(predictor, &segment);
}

static bool attach_frame(struct direct_rx *rx, size_t headers, size_t length, struct chain *chain)
{
    const size_t start = rx->placed ? headers : 0;
    bool whole = attach_clusters(rx, (struct range){0, start}, chain);
    for (size_t i = 0; whole && i < rx->target.space_count; i++) {
        const struct dma_segment *space = &rx->target.spaces[i];
        whole = chain_attach(rx->link->pool, chain, &rx->placed_store, space->data, space->length);
    }
    return whole && attach_clusters(rx, (struct range){start + rx->placed, length}, chain);
}

struct packet *direct_rx_complete(struct direct_rx *rx, size_t length)
{
    struct pool *pool = rx->link->pool;
    const size_t headers = rx->predictor.header_size;
    rx->placed = limit_target(&rx->target, length - MIN(length, headers));
    if (length >= rx->capacity) {
        restore(rx, 0);
        packet_drop(pool, NULL, rx->capacity > CLUSTER_MAX ? DROP_TOO_BIG : DROP_NO_MEMORY);
        return NULL;
    }
    check_prediction(rx, length);
    store_init(&rx->placed_store, STORE_TRANSIENT, NULL, 0, release_placed);
    struct packet *packet = packet_new(pool);
    if (!packet || !attach_frame(rx, headers, length, &packet->chain)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        packet = NULL;
    }
    drop_used_clusters(rx);
    store_put(&rx->placed_store);
    return packet;
}
