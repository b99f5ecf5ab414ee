/*
 * Delivers the guest's frames in place, and returns their descriptor chains to it in order.
 *
 * Linux picks a queue by the sending CPU, so with several links most frames are another stack's.
 * Those are passed on as they lie in the ring, which costs no copy and pushes back on the guest.
 */
#include "drivers/vhost/device.h"
#include "drivers/virtio_net_header.h"
#include "link/burst.h"

#define PREFETCH_BATCH 32

static void note_finished(struct vhost_link *link, const struct vhost_queue *queue)
{
    link->unpublished |= 1U << (queue - link->device->queues);
}

void vhost_publish_received(struct vhost_link *link)
{
    struct vhost_device *device = link->device;
    for (; link->unpublished; link->unpublished &= link->unpublished - 1) {
        if (!device->needs_reset)
            vhost_queue_publish(&device->queues[__builtin_ctz(link->unpublished)]);
    }
}

static void finish(struct vhost_link *link, struct vhost_rx_frame *frame)
{
    struct vhost_queue *queue = frame->queue;
    struct virtqueue *ring = &queue->ring;
    vhost_queue_lock(queue);
    frame->is_released = true;
    for (;; ring->finished++) {
        struct vhost_rx_frame *oldest = &queue->rx_frames[ring->finished & (ring->size - 1)];
        if (!oldest->is_released)
            break;
        oldest->is_released = false;
        rx_budget_release(&link->link_queue.rx_budget, oldest->slots);
    }
    vhost_queue_unlock(queue);
    note_finished(link, queue);
}

static void pass(struct vhost_rx_frame *frame)
{
    struct vhost_link *to = frame->passes_to;
    struct vhost_rx_frame *newest = to->passed;
    do
        frame->next = newest;
    while (!atomic_compare_exchange_weak(&to->passed, &newest, frame));
}

static void release_frame(struct store *store)
{
    struct vhost_rx_frame *frame = CONTAINER_OF(store, struct vhost_rx_frame, store);
    struct vhost_link *link = frame->holder;
    /* Another link may be the one to finish it, and that cannot use this one's budget. */
    if (frame->queue->is_shared) {
        rx_budget_release(&link->link_queue.rx_budget, frame->slots);
        frame->slots = 0;
    }
    if (frame->passes_to)
        pass(frame);
    else
        finish(link, frame);
    if (--link->frames_borrowed == 0 && link->on_last_frame)
        link->on_last_frame(link);
}

void vhost_link_pass(struct link_queue *from, struct link_queue *to)
{
    vhost_of(from)->delivering->passes_to = vhost_of(to);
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

static struct packet *build_packet(const struct vhost_link *link, const struct sg_list *list,
                                   struct store *store)
{
    const struct vhost_device *device = link->device;
    struct pool *pool = link->link_queue.pool;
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

static void deliver(struct vhost_link *link, struct vhost_rx_frame *frame,
                    const struct sg_list *list)
{
    store_init(&frame->store, STORE_PEER, NULL, 0, release_frame);
    frame->holder = link;
    frame->passes_to = NULL;
    frame->slots = (uint32_t)list->slots;
    link->frames_borrowed++;
    link->delivering = frame;
    rx_budget_charge(&link->link_queue.rx_budget, list->slots);

    struct packet *packet = build_packet(link, list, &frame->store);
    store_put(&frame->store);
    if (packet)
        link_deliver(&link->link_queue, packet);
}

static void receive_one(struct vhost_link *link, struct vhost_queue *queue)
{
    struct virtqueue *ring = &queue->ring;
    const uint16_t head = virtqueue_head(ring, ring->next);
    struct sg_list list;
    sg_list_init(&list);
    link->fault = virtqueue_gather(ring, head, false, &list);
    if (link->fault)
        return;

    struct vhost_rx_frame *frame = &queue->rx_frames[ring->next & (ring->size - 1)];
    frame->queue = queue;
    frame->head = head;
    virtqueue_use(ring, ring->next++, head, 0);
    deliver(link, frame, &list);
}

/* The guest may have changed the descriptors, so they are checked again. */
static void receive_passed_one(struct vhost_link *link, struct vhost_rx_frame *frame)
{
    struct sg_list list;
    sg_list_init(&list);
    if (link->link_device.up && !link->fault)
        link->fault = virtqueue_gather(&frame->queue->ring, frame->head, false, &list);
    if (link->link_device.up && !link->fault) {
        deliver(link, frame, &list);
    } else {
        packet_drop(link->link_queue.pool, NULL, DROP_LINK_DOWN);
        finish(link, frame);
    }
}

static void take_passed(struct vhost_link *link)
{
    for (struct vhost_rx_frame *frame = atomic_exchange(&link->passed, NULL), *older; frame;
         frame = older) {
        older = frame->next;
        frame->next = link->arrived;
        link->arrived = frame;
    }
}

unsigned vhost_receive_passed(struct vhost_link *link, unsigned budget)
{
    struct link_queue *link_queue = &link->link_queue;
    struct link_steering *steering = link_queue->steering;
    unsigned count = 0;
    if (!link->arrived)
        take_passed(link);
    link_queue->steering = NULL;
    for (; link->arrived && count < budget && !(link_queue->stop_polling && link->link_device.up);
         count++) {
        struct vhost_rx_frame *frame = link->arrived;
        link->arrived = frame->next;
        receive_passed_one(link, frame);
    }
    link_queue->steering = steering;
    link_queue->has_more |= link->arrived != NULL;
    vhost_publish_received(link);
    return count;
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
static unsigned receive_burst(struct vhost_link *link, struct vhost_queue *queue, unsigned budget)
{
    struct virtqueue *ring = &queue->ring;
    uint16_t heads[BURST_FRAMES];
    struct dma_segment frames[BURST_FRAMES];
    if (link->fault || queue->is_shared || ring->finished != ring->next ||
        !link_takes_bursts(&link->link_queue))
        return 0;
    size_t count = virtqueue_peek(ring, MIN(budget, BURST_FRAMES), false, heads, frames);
    count = link_deliver_burst(&link->link_queue, frames,
                               find_plain_frames(link->device, frames, count));
    for (size_t i = 0; i < count; i++)
        virtqueue_use(ring, (uint16_t)(ring->next + i), heads[i], 0);
    ring->next = (uint16_t)(ring->next + count);
    ring->finished = ring->next;
    note_finished(link, queue);
    return (unsigned)count;
}

static unsigned receive_from(struct vhost_link *link, struct vhost_queue *queue, unsigned budget)
{
    struct virtqueue *ring = &queue->ring;
    virtqueue_disable_kicks(ring);
    if (!link->fault && (uint16_t)(ring->seen - ring->next) <= budget &&
        !virtqueue_has_seen_all(ring)) {
        vhost_queue_lock(queue);
        link->fault = virtqueue_refresh(ring);
        vhost_queue_unlock(queue);
    }
    unsigned count = receive_burst(link, queue, budget);
    for (; count < budget && ring->next != ring->seen && !link->fault &&
           !link->link_queue.stop_polling;
         count++) {
        if (count % PREFETCH_BATCH == 0)
            virtqueue_prefetch(ring, MIN(PREFETCH_BATCH, budget - count), false);
        receive_one(link, queue);
    }
    vhost_publish_received(link);
    link->link_queue.has_more |= ring->next != ring->seen;
    return count;
}

/* The queues are served round robin, so that a busy one starves no other. */
unsigned vhost_receive(struct vhost_link *link, unsigned budget)
{
    const struct running_queues *running = &link->from_guest;
    unsigned count = 0;
    vhost_publish_received(link);
    link->rotation++;
    for (size_t i = 0; i < running->count; i++) {
        const size_t place = running->count == 1 ? 0 : (link->rotation + i) % running->count;
        count += receive_from(link, running->queues[place], budget - count);
    }
    return count;
}
