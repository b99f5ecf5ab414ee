/* Lends the guest's frames to the stack where they lie, and hands their chains back in order. */
#include "drivers/vhost/device.h"
#include "drivers/virtio_net_header.h"
#include "link/burst.h"

#define PREFETCH_BATCH 32

static void release_loan(struct store *store)
{
    struct vhost_queue *queue = CONTAINER_OF(store, struct vhost_rx_frame, store)->queue;
    struct vhost_device *device = queue->device;
    struct virtqueue *ring = &queue->ring;
    for (; ring->finished != ring->next; ring->finished++) {
        const struct vhost_rx_frame *oldest = &queue->loans[ring->finished & (ring->size - 1)];
        if (oldest->store.references)
            break;
        rx_budget_release(&device->link->rx_budget, oldest->slots);
    }
    if (--device->loans_out == 0 && device->loans_are_back)
        device->loans_are_back(device);
}

static void read_header(const struct gather *gather, struct virtio_net_hdr *header)
{
    size_t done = 0;
    for (const struct dma_segment *piece = gather->pieces; done < sizeof *header; piece++) {
        const size_t part = MIN(piece->length, sizeof *header - done);
        if (part)
            memcpy((uint8_t *)header + done, piece->data, part);
        done += part;
    }
}

/* The store is made to span all pieces. */
static bool attach(struct pool *pool, struct chain *chain, struct store *store,
                   const struct gather *gather, size_t skipped)
{
    for (size_t i = 0; i < gather->count; i++) {
        const struct dma_segment piece = gather->pieces[i];
        if (piece.length <= skipped) {
            skipped -= piece.length;
            continue;
        }
        if (!store->base)
            store->base = piece.data;
        store_span(store, piece.data, piece.length);
        if (!chain_attach(pool, chain, store, piece.data + skipped, piece.length - skipped))
            return false;
        skipped = 0;
    }
    return true;
}

/* Without offloads the header says nothing, and reading it would cost a cache miss. */
static bool apply_header(const struct vhost_device *device, const struct gather *gather,
                         struct packet *packet)
{
    struct virtio_net_hdr header;
    if (!vhost_has(device, VIRTIO_NET_F_CSUM))
        return true;
    read_header(gather, &header);
    header.flags &= VIRTIO_NET_HDR_F_NEEDS_CSUM; /* only a device may vouch for a checksum */
    return virtio_net_header_apply(&header, false, packet);
}

static struct packet *build(const struct vhost_device *device, const struct gather *gather,
                            struct store *store)
{
    struct pool *pool = device->link->pool;
    const size_t header_size = device->header_size;
    if (gather->length <= header_size || gather->length > header_size + LINK_FRAME_MAX) {
        packet_drop(pool, NULL, gather->length <= header_size ? DROP_BAD_FRAME : DROP_TOO_BIG);
        return NULL;
    }
    struct packet *packet = packet_new(pool);
    if (!packet || !attach(pool, &packet->chain, store, gather, header_size))
        packet_drop(pool, packet, DROP_NO_MEMORY);
    else if (!apply_header(device, gather, packet))
        packet_drop(pool, packet, DROP_BAD_OFFLOAD);
    else
        return packet;
    return NULL;
}

static void receive_one(struct vhost_device *device, struct vhost_queue *queue)
{
    struct virtqueue *ring = &queue->ring;
    const uint16_t head = virtqueue_head(ring, ring->next);
    struct gather gather;
    sg_list_init(&gather);
    device->fault = virtqueue_gather(ring, head, false, &gather);
    if (device->fault)
        return;

    struct vhost_rx_frame *loan = &queue->loans[ring->next & (ring->size - 1)];
    store_init(&loan->store, STORE_PEER, NULL, 0, release_loan);
    loan->queue = queue;
    loan->slots = gather.slots;
    device->loans_out++;
    rx_budget_charge(&device->link->rx_budget, gather.slots);
    virtqueue_use(ring, ring->next++, head, 0);

    struct packet *packet = build(device, &gather, &loan->store);
    store_put(&loan->store);
    if (packet)
        link_deliver(device->link, packet);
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

/* Chains go back in order, so a burst needs all loans of the queue to be back. */
static unsigned receive_burst(struct vhost_device *device, struct virtqueue *ring, unsigned budget)
{
    uint16_t heads[BURST_FRAMES];
    struct dma_segment frames[BURST_FRAMES];
    if (device->fault || ring->finished != ring->next || !link_takes_bursts(device->link))
        return 0;
    size_t count = virtqueue_peek(ring, MIN(budget, BURST_FRAMES), false, heads, frames);
    count = link_deliver_burst(device->link, frames, find_plain_frames(device, frames, count));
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
    for (; count < budget && ring->next != ring->seen && !device->fault &&
           !device->link->stop_polling;
         count++) {
        if (count % PREFETCH_BATCH == 0)
            virtqueue_prefetch(ring, MIN(PREFETCH_BATCH, budget - count), false);
        receive_one(device, queue);
    }
    vhost_queue_publish(queue);
    device->link->has_more |= ring->next != ring->seen;
    return count;
}

/* Queues take turns at being first, so that a busy one starves no other. */
unsigned vhost_receive(struct vhost_device *device, unsigned budget)
{
    const struct running_queues *running = &device->from_guest;
    unsigned count = 0;
    device->turn++;
    for (size_t i = 0; i < running->count; i++) {
        const size_t place = running->count == 1 ? 0 : (device->turn + i) % running->count;
        count += receive_from(device, running->queues[place], budget - count);
    }
    return count;
}
