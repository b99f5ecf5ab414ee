/* Copies frames into the buffers that the guest has posted. */
#include "drivers/vhost/device.h"
#include "drivers/virtio_net_header.h"
#include "link/burst.h"
#include "link/flow_dissector.h"

#define PREFETCH_BATCH 32

enum fit {
    FIT_FOUND,
    FIT_LATER,
    FIT_NEVER,
};

static void copy_frame(const struct vhost_link *link, const struct packet *packet,
                       const struct sg_list *list, uint16_t chains)
{
    const struct vhost_device *device = link->device;
    struct virtio_net_hdr_mrg_rxbuf header = {virtio_net_header_for(packet), htole16(chains)};
    if (packet->checksum == CHECKSUM_VERIFIED && vhost_has(device, VIRTIO_NET_F_GUEST_CSUM))
        header.hdr.flags = VIRTIO_NET_HDR_F_DATA_VALID;
    if (!vhost_has(device, VIRTIO_NET_F_GUEST_ECN))
        header.hdr.gso_type &= (uint8_t)~VIRTIO_NET_HDR_GSO_ECN;
    struct dma_cursor to = {list->segments, 0};
    for (size_t done = 0, size; done < device->header_size; done += size) {
        uint8_t *place = dma_cursor_take(&to, device->header_size - done, &size);
        memcpy(place, (const uint8_t *)&header + done, size);
    }
    dma_copy_to_peer(link->link_queue.pool, &packet->chain, to);
}

/* Gathers chains for `size` bytes and fills in their used entries, but takes none yet. */
static enum fit find_room(struct vhost_link *link, struct virtqueue *ring, size_t size,
                          struct sg_list *list, uint16_t *chains)
{
    sg_list_init(list);
    for (*chains = 0; *chains == 0 || list->length < size; ++*chains) {
        if (list->slots >= ring->size ||
            (*chains && !vhost_has(link->device, VIRTIO_NET_F_MRG_RXBUF)))
            return FIT_NEVER;
        const uint16_t position = (uint16_t)(ring->next + *chains);
        if (position == ring->seen)
            link->fault = virtqueue_refresh(ring);
        if (position == ring->seen)
            return FIT_LATER;
        const uint16_t head = virtqueue_head(ring, position);
        const size_t before = list->length;
        link->fault = virtqueue_gather(ring, head, true, list);
        if (link->fault)
            return FIT_LATER;
        virtqueue_use(ring, position, head, MIN(list->length, size) - before);
    }
    return FIT_FOUND;
}

/* False if the frame has to wait. */
static bool send_first(struct vhost_link *link, struct virtqueue *ring,
                       struct packet_queue *packets)
{
    struct pool *pool = link->link_queue.pool;
    struct sg_list list;
    uint16_t chains;
    const enum fit fit = find_room(
        link, ring, link->device->header_size + packets->head->chain.length, &list, &chains);
    if (fit == FIT_LATER)
        return false;
    struct packet *packet = packet_queue_pop(packets);
    if (fit == FIT_NEVER) {
        packet_drop(pool, packet, DROP_TOO_BIG);
        return true;
    }
    copy_frame(link, packet, &list, chains);
    ring->next = (uint16_t)(ring->next + chains);
    ring->finished = ring->next;
    packet_free(pool, packet);
    return true;
}

static struct vhost_queue *choose_queue(const struct vhost_link *link, const struct packet *packet)
{
    const struct running_queues *running = &link->to_guest;
    return running
        ->queues[running->count == 1 ? 0 : frame_select_queue(&packet->chain, running->count)];
}

/* Kicks stay on in a shared queue, since another link may be waiting for one. */
void vhost_transmit(struct link_queue *link_queue, struct packet_queue *packets)
{
    struct vhost_link *link = vhost_of(link_queue);
    link->starved = NULL;
    for (size_t count = 0; packets->head && !link->fault && !link->starved; count++) {
        struct vhost_queue *queue = choose_queue(link, packets->head);
        struct virtqueue *ring = &queue->ring;
        const bool starts_batch = count % PREFETCH_BATCH == 0;
        if (starts_batch)
            vhost_queue_publish(queue);
        vhost_queue_lock(queue);
        if (!queue->is_shared)
            virtqueue_disable_kicks(ring);
        if (starts_batch)
            virtqueue_prefetch(ring, MIN(PREFETCH_BATCH, packets->count), true);
        if (!send_first(link, ring, packets)) {
            link->starved = queue;
            link->starved_at = ring->seen;
        }
        vhost_queue_unlock(queue);
    }
    for (size_t i = 0; i < link->to_guest.count; i++)
        vhost_queue_publish(link->to_guest.queues[i]);
}

bool vhost_check_starved(struct vhost_link *link)
{
    struct vhost_queue *queue = link->starved;
    vhost_queue_lock(queue);
    link->fault = virtqueue_refresh(&queue->ring);
    if (queue->ring.seen != link->starved_at)
        link->starved = NULL;
    vhost_queue_unlock(queue);
    return !link->starved;
}

bool vhost_await_buffers(struct vhost_link *link)
{
    struct vhost_queue *queue = link->starved;
    vhost_queue_lock(queue);
    const bool may_sleep =
        queue->ring.seen == link->starved_at && virtqueue_enable_kicks(&queue->ring);
    vhost_queue_unlock(queue);
    return may_sleep;
}

/* A buffer usually still has this header. Not writing it keeps that line in both caches. */
static inline void write_plain_header(uint8_t *place, size_t size)
{
    const struct virtio_net_hdr_mrg_rxbuf header = {.num_buffers = htole16(1)};
    if (size != sizeof header || memcmp(place, &header, sizeof header) != 0)
        memcpy(place, &header, size);
}

/* Choosing among several queues needs a frame's bytes, which a burst has only later. */
size_t vhost_reserve_burst(struct link_queue *link_queue, struct dma_segment *frames, size_t count)
{
    struct vhost_link *link = vhost_of(link_queue);
    if (link->to_guest.count != 1 || link->to_guest.queues[0]->is_shared || link->fault)
        return 0;
    struct virtqueue *ring = &link->to_guest.queues[0]->ring;
    const size_t skipped = link->device->header_size;
    uint16_t heads[BURST_FRAMES];
    struct dma_segment buffers[BURST_FRAMES];
    virtqueue_disable_kicks(ring);
    if ((uint16_t)(ring->seen - ring->next) < count)
        link->fault = virtqueue_refresh(ring);
    count = virtqueue_peek(ring, MIN(count, BURST_FRAMES), true, heads, buffers);
    size_t reserved = 0;
    for (; reserved < count && skipped + frames[reserved].length <= buffers[reserved].length;
         reserved++) {
        frames[reserved].data = buffers[reserved].data + skipped;
        PREFETCH(buffers[reserved].data);
        PREFETCH_TO_WRITE(frames[reserved].data);
    }
    for (size_t i = 0; i < reserved; i++) {
        write_plain_header(buffers[i].data, skipped);
        virtqueue_use(ring, (uint16_t)(ring->next + i), heads[i], skipped + frames[i].length);
    }
    ring->next = (uint16_t)(ring->next + reserved);
    ring->finished = ring->next;
    return reserved;
}
