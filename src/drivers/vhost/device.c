/* Starts and stops virtqueues, and works out the link's capabilities from those that run. */
#include "drivers/vhost/device.h"

#include <linux/virtio_net.h>
#include <sys/eventfd.h>
#include <unistd.h>

static bool comes_from_guest(const struct vhost_queue *queue)
{
    return (queue - queue->device->queues) % 2;
}

static void close_kick(struct vhost_queue *queue)
{
    if (!queue->kick.events)
        return;
    poller_remove(queue->device->socket.connector.poller, &queue->kick);
    close(queue->kick.fd);
}

/* This fails only if the count is full, and then the frontend has been notified anyway. */
void vhost_queue_call(const struct vhost_queue *queue)
{
    if (queue->call >= 0)
        (void)eventfd_write(queue->call, 1);
}

void vhost_queue_stop(struct vhost_queue *queue)
{
    close_kick(queue);
    memory_release(&queue->device->link.pool->runtime->memory, queue->rx_frames,
                   queue->ring.size * sizeof *queue->rx_frames);
    queue->rx_frames = NULL;
    queue->ring.used = NULL;
}

static const char *prepare_ring(struct vhost_queue *queue)
{
    const struct vhost_device *device = queue->device;
    struct virtqueue *ring = &queue->ring;
    ring->has_event_index = vhost_has(device, VIRTIO_RING_F_EVENT_IDX);
    ring->has_indirect = vhost_has(device, VIRTIO_RING_F_INDIRECT_DESC);
    if (ring->size == 0 || !virtqueue_locate(ring, &device->memory, &queue->addresses))
        return "the frontend started a queue that is not in the guest's memory";
    if (comes_from_guest(queue)) {
        queue->rx_frames = memory_allocate(&device->link.pool->runtime->memory,
                                           ring->size * sizeof *queue->rx_frames);
        if (!queue->rx_frames)
            return "there is no memory for the guest's queues";
    }
    virtqueue_resume(ring);
    return NULL;
}

/* Every poll looks at the rings, so a kick only has to end a sleep. Its count is never read. */
const char *vhost_queue_start(struct vhost_queue *queue, int kick)
{
    vhost_queue_stop(queue);
    if (poller_set(queue->device->socket.connector.poller, &queue->kick, kick,
                   POLLER_READABLE | POLLER_EDGE) < 0) {
        close(kick);
        return "the frontend's kick descriptor cannot be watched";
    }
    const char *fault = prepare_ring(queue);
    if (fault) {
        vhost_queue_stop(queue);
        return fault;
    }
    /* A backend before us may have died between publishing and calling. */
    vhost_queue_call(queue);
    return NULL;
}

static struct link_capabilities negotiate(const struct vhost_device *device)
{
    const struct link_settings *settings = &device->settings;
    const uint32_t ours = settings->mtu ? settings->mtu : LINK_MTU_MAX;
    const uint32_t fallback = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT;
    struct link_capabilities caps = {
        .mtu = device->guest_mtu ? MIN(ours, device->guest_mtu) : fallback,
        .dma = link_dma_limits(SG_LIST_MAX),
        .always_copies = true,
        .peer = LINK_PEER_HOST,
    };
    if (!vhost_has(device, VIRTIO_NET_F_GUEST_CSUM))
        return caps;
    caps.offloads = LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6;
    if (vhost_has(device, VIRTIO_NET_F_GUEST_TSO4))
        caps.offloads |= LINK_TSO_IPV4;
    if (vhost_has(device, VIRTIO_NET_F_GUEST_TSO6))
        caps.offloads |= LINK_TSO_IPV6;
    return caps;
}

static void find_running(struct vhost_device *device)
{
    const bool need_enabling = vhost_has(device, VHOST_F_PROTOCOL_FEATURES);
    size_t smallest = VIRTQUEUE_SIZE_MAX;
    device->to_guest.count = 0;
    device->from_guest.count = 0;
    device->starved = NULL;
    for (struct vhost_queue *queue = device->queues; queue < device->queues + VHOST_QUEUES_MAX;
         queue++) {
        if (!vhost_queue_is_started(queue) || (need_enabling && !queue->is_enabled))
            continue;
        struct running_queues *running = &device->to_guest;
        if (comes_from_guest(queue)) {
            running = &device->from_guest;
            smallest = MIN(smallest, queue->ring.size);
        }
        running->queues[running->count++] = queue;
    }
    rx_budget_set_ring_size(&device->link.rx_budget, smallest);
}

void vhost_device_update(struct vhost_device *device)
{
    struct link_device *link = &device->link_device;
    const bool is_modern =
        vhost_has(device, VIRTIO_F_VERSION_1) || vhost_has(device, VIRTIO_NET_F_MRG_RXBUF);
    device->header_size =
        is_modern ? sizeof(struct virtio_net_hdr_mrg_rxbuf) : sizeof(struct virtio_net_hdr);
    find_running(device);
    const struct link_capabilities caps = negotiate(device);
    if (device->to_guest.count == 0) {
        if (link->up)
            link_set_down(link, "the guest stopped its network device");
    } else if (!link->up || caps.mtu != link->caps.mtu || caps.offloads != link->caps.offloads) {
        link_set_up(link, &caps);
    }
}

void vhost_device_close_eventfds(struct vhost_device *device)
{
    device->to_guest.count = 0;
    device->from_guest.count = 0;
    device->starved = NULL;
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++) {
        close_kick(&device->queues[i]);
        descriptor_close(&device->queues[i].call);
    }
}

void vhost_device_reset(struct vhost_device *device)
{
    vhost_device_close_eventfds(device);
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++) {
        vhost_queue_stop(&device->queues[i]);
        device->queues[i] = (struct vhost_queue){.device = device, .call = -1};
    }
    guest_memory_unmap(&device->memory);
    device->memory.lost = false;
    device->fault = NULL;
    device->features = 0;
    device->protocol_features = 0;
    device->guest_mtu = 0;
}
