/* Delivers the guest's frames in place, and returns their descriptor chains to it in order. */
#include "drivers/vhost/device.h"
#include "drivers/virtio_net_header.h"
#include "link/burst.h"

#define PREFETCH_BATCH 32

static void release_frame(struct store *store)
{
    struct vhost_queue *queue = CONTAINER_OF(store, struct vhost_rx_frame, store)->queue;
    struct vhost_device *device = queue->device;
    struct virtqueue *ring = &queue->ring;
    for (; ring->finished != ring->next; ring->finished++) {
        const struct vhost_rx_frame *oldest = &queue->rx_frames[ring->finished & (ring->size - 1)];
        if (oldest->store.references)
            break;
        rx_budget_release(&device->link.rx_budget, oldest->slots);
    }
    if (--device->frames_borrowed == 0 && device->on_last_frame)
        device->on_last_frame(device);
}

/* Without offloads the header says nothing, and reading it would cost a cache miss. */
static bool apply_header(const struct vhost_device *device, const struct sg_list *list,
                         struct packet *packet)
{
    struct virtio_net_hdr header;
    if (!vhost_has(device, VIRTIO_NET_F_CSUM))
        return true;
    struct dma_cursor from = {list->segments, 0};
    for (size_t done = 0, size; done < sizeof header; done += size) {
        const uint8_t *bytes = dma_cursor_take(&from, sizeof header - done, &size);
        memcpy((uint8_t *)&header + done, bytes, size);
    }
    header.flags &= VIRTIO_NET_HDR_F_NEEDS_CSUM; /* only a device may vouch for a checksum */
    return virtio_net_header_apply(&header, false, packet);
}

static struct packet *build_packet(const struct vhost_device *device, const struct sg_list *list,
                                   struct store *store)
{
    struct pool *pool = device->link.pool;
    const size_t header_size = device->header_size;
    if (list->length <= header_size || list->length > header_size + LINK_FRAME_MAX) {
        packet_drop(pool, NULL, list->length <= header_size ? DROP_BAD_FRAME : DROP_TOO_BIG);
        return NULL;
    }
    struct packet *packet = packet_new(pool);
    if (!packet || !dma_attach(pool, &packet->chain, store, list->segments, list->count)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return NULL;
    }
    chain_trim_front(pool, &packet->chain, header_size);
    if (apply_header(device, list, packet))
        return packet;
    packet_drop(pool, packet, DROP_BAD_OFFLOAD);
    return NULL;
}

static void receive_one(struct vhost_device *device, struct vhost_queue *queue)
{
    struct virtqueue *ring = &queue->ring;
    const uint16_t head = virtqueue_head(ring, ring->next);
    struct sg_list list;
    sg_list_init(&list);
    device->fault = virtqueue_gather(ring, head, false, &list);
    if (device->fault)
        return;

    struct vhost_rx_frame *frame = &queue->rx_frames[ring->next & (ring->size - 1)];
    store_init(&frame->store, STORE_PEER, NULL, 0, release_frame);
    frame->queue = queue;
    frame->slots = list.slots;
    device->frames_borrowed++;
    rx_budget_charge(&device->link.rx_budget, list.slots);
    virtqueue_use(ring, ring->next++, head, 0);

    struct packet *packet = build_packet(device, &list, &frame->store);
    store_put(&frame->store);
    if (packet)
        link_deliver(&device->link, packet);
}

/* Moves past their virtio headers, and returns how many of the buffers hold a plain frame. */
static size_t find_plain_frames(const struct vhost_device *device, struct dma_segment *frames,
                                size_t count)
{
    const size_t skipped = device->header_size;
    for (size_t i = 0; i < count; i++) {
        if (frames[i].length <= skipped || frames[i].length > skipped + BURST_FRAME_MAX) {
            count = i;
            break;
        }
        frames[i] = (struct dma_segment){frames[i].data + skipped, frames[i].length - skipped};
        PREFETCH(frames[i].data);
    }
    for (size_t i = 0; i < count && vhost_has(device, VIRTIO_NET_F_CSUM); i++) {
        struct virtio_net_hdr header;
        memcpy(&header, frames[i].data - skipped, sizeof header);
        if (header.flags || header.gso_type != VIRTIO_NET_HDR_GSO_NONE)
            return i;
    }
    return count;
}

/* Chains are returned in order, so a burst is possible only while no frame is borrowed. */
static unsigned receive_burst(struct vhost_device *device, struct virtqueue *ring, unsigned budget)
{
    uint16_t heads[BURST_FRAMES];
    struct dma_segment frames[BURST_FRAMES];
    if (device->fault || ring->finished != ring->next || !link_takes_bursts(&device->link))
        return 0;
    size_t count = virtqueue_peek(ring, MIN(budget, BURST_FRAMES), false, heads, frames);
    count = link_deliver_burst(&device->link, frames, find_plain_frames(device, frames, count));
    for (size_t i = 0; i < count; i++)
        virtqueue_use(ring, (uint16_t)(ring->next + i), heads[i], 0);
    ring->next = (uint16_t)(ring->next + count);
    ring->finished = ring->next;
    return (unsigned)count;
}

static unsigned receive_from(struct vhost_device *device, struct vhost_queue *queue,
                             unsigned budget)
{
    struct virtqueue *ring = &queue->ring;
    vhost_queue_publish(queue);
    virtqueue_disable_kicks(ring);
    if (!device->fault && (uint16_t)(ring->seen - ring->next) <= budget)
        device->fault = virtqueue_refresh(ring);
    unsigned count = receive_burst(device, ring, budget);
    for (;
         count < budget && ring->next != ring->seen && !device->fault && !device->link.stop_polling;
         count++) {
        if (count % PREFETCH_BATCH == 0)
            virtqueue_prefetch(ring, MIN(PREFETCH_BATCH, budget - count), false);
        receive_one(device, queue);
    }
    vhost_queue_publish(queue);
    device->link.has_more |= ring->next != ring->seen;
    return count;
}

/* The queues are served round robin, so that a busy one starves no other. */
unsigned vhost_receive(struct vhost_device *device, unsigned budget)
{
    const struct running_queues *running = &device->from_guest;
    unsigned count = 0;
    device->rotation++;
    for (size_t i = 0; i < running->count; i++) {
        const size_t place = running->count == 1 ? 0 : (device->rotation + i) % running->count;
        count += receive_from(device, running->queues[place], budget - count);
    }
    return count;
}
