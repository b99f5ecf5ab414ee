/* Starts and stops virtqueues, and works out the link's capabilities from those that run. */
#include "drivers/vhost/device.h"

#include <fcntl.h>
#include <linux/virtio_net.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/internal_fd.h"

#define UNWATCHABLE "the frontend's kick descriptor cannot be watched"

static bool comes_from_guest(const struct vhost_queue *queue)
{
    return (queue - queue->device->queues) % 2;
}

/* Takes `fd`. Every poll looks at the rings, so a kick only ends a sleep, and is never read. */
static bool watch_kick(const struct vhost_link *link, struct poller_watch *kick, int fd)
{
    if (poller_set(link->poller, kick, fd, POLLER_READABLE | POLLER_EDGE) == 0)
        return true;
    close(fd);
    return false;
}

static void close_kick(const struct vhost_link *link, struct poller_watch *kick)
{
    if (!kick->events)
        return;
    poller_remove(link->poller, kick);
    close(kick->fd);
}

static struct memory *memory_of(const struct vhost_device *device)
{
    return &device->first.link_queue.pool->runtime->memory;
}

/* This fails only if the count is full, and then the frontend has been notified anyway. */
void vhost_queue_call(const struct vhost_queue *queue)
{
    if (queue->call >= 0)
        (void)eventfd_write(queue->call, 1);
}

void vhost_queue_stop(struct vhost_queue *queue)
{
    close_kick(queue->owner, &queue->kick);
    queue->owner = NULL;
    memory_release(memory_of(queue->device), queue->rx_frames,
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
        queue->rx_frames =
            memory_allocate(memory_of(device), ring->size * sizeof *queue->rx_frames);
        if (!queue->rx_frames)
            return "there is no memory for the guest's queues";
    }
    virtqueue_resume(ring);
    return NULL;
}

const char *vhost_queue_start(struct vhost_queue *queue, int kick)
{
    const struct vhost_device *device = queue->device;
    vhost_queue_stop(queue);
    queue->owner = device->links[(size_t)(queue - device->queues) / 2 % device->link_count];
    const char *fault =
        watch_kick(queue->owner, &queue->kick, kick) ? prepare_ring(queue) : UNWATCHABLE;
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

static void forget_queues(struct vhost_link *link)
{
    link->to_guest.count = 0;
    link->from_guest.count = 0;
    link->starved = NULL;
    close_kick(link, &link->shared_kick);
}

static void add_running(struct running_queues *running, struct vhost_queue *queue)
{
    running->queues[running->count++] = queue;
}

/* Each sender needs the kick, and one epoll instance takes a descriptor only once. */
static void share_queue(struct vhost_link *link, struct vhost_queue *queue)
{
    const int kick = internal_fd(fcntl(queue->kick.fd, F_DUPFD_CLOEXEC, 0));
    if (kick < 0 || !watch_kick(link, &link->shared_kick, kick))
        link->fault = UNWATCHABLE;
    queue->is_shared = true;
    add_running(&link->to_guest, queue);
}

static void find_running(struct vhost_device *device)
{
    const bool need_enabling = vhost_has(device, VHOST_F_PROTOCOL_FEATURES);
    struct running_queues to_guest = {0};
    size_t smallest = VIRTQUEUE_SIZE_MAX;
    for (size_t i = 0; i < device->link_count; i++)
        forget_queues(device->links[i]);
    for (struct vhost_queue *queue = device->queues; queue < device->queues + VHOST_QUEUES_MAX;
         queue++) {
        if (!queue->owner || (need_enabling && !queue->is_enabled))
            continue;
        queue->is_shared = comes_from_guest(queue) && device->link_count > 1;
        if (comes_from_guest(queue)) {
            add_running(&queue->owner->from_guest, queue);
            smallest = MIN(smallest, queue->ring.size);
        } else {
            add_running(&queue->owner->to_guest, queue);
            add_running(&to_guest, queue);
        }
    }
    for (size_t i = 0; i < device->link_count; i++) {
        struct vhost_link *link = device->links[i];
        rx_budget_set_ring_size(&link->link_queue.rx_budget, smallest);
        if (to_guest.count && !link->to_guest.count)
            share_queue(link, to_guest.queues[i % to_guest.count]);
    }
}

void vhost_device_update(struct vhost_device *device)
{
    const bool is_modern =
        vhost_has(device, VIRTIO_F_VERSION_1) || vhost_has(device, VIRTIO_NET_F_MRG_RXBUF);
    device->header_size =
        is_modern ? sizeof(struct virtio_net_hdr_mrg_rxbuf) : sizeof(struct virtio_net_hdr);
    find_running(device);
    const struct link_capabilities caps = negotiate(device);
    for (size_t i = 0; i < device->link_count; i++) {
        struct link_device *link = &device->links[i]->link_device;
        if (device->links[i]->to_guest.count == 0) {
            if (link->up)
                link_set_down(link, "the guest stopped its network device");
        } else if (!link->up || caps.mtu != link->caps.mtu ||
                   caps.offloads != link->caps.offloads) {
            link_set_up(link, &caps);
        }
    }
}

void vhost_link_stop(struct vhost_link *link)
{
    forget_queues(link);
    link->frames_to_drain = 0;
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++) {
        struct vhost_queue *queue = &link->device->queues[i];
        if (queue->owner == link) {
            close_kick(link, &queue->kick);
            queue->owner = NULL;
        }
    }
}

void vhost_device_close_eventfds(struct vhost_device *device)
{
    for (size_t i = 0; i < device->link_count; i++)
        vhost_link_stop(device->links[i]);
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
        descriptor_close(&device->queues[i].call);
}

void vhost_device_reset(struct vhost_device *device)
{
    vhost_device_close_eventfds(device);
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++) {
        vhost_queue_stop(&device->queues[i]);
        vhost_queue_init(&device->queues[i], device);
    }
    guest_memory_unmap(&device->memory);
    device->memory.lost = false;
    for (size_t i = 0; i < device->link_count; i++)
        device->links[i]->fault = NULL;
    device->pair_count = 0;
    device->has_started = false;
    device->features = 0;
    device->protocol_features = 0;
    device->guest_mtu = 0;
}
