/* The link driver: it polls a link's virtqueues, and makes and frees the device and its links. */
#include "drivers/vhost/vhost.h"

#include <errno.h>

#include "drivers/vhost/device.h"

/* The guest's memory is still mapped, and with it the frames that it had published. */
static unsigned drain(struct vhost_link *link, unsigned budget)
{
    const unsigned frames = link->link_device.up && !vhost_has_failed(link)
                                ? vhost_receive(link, (unsigned)MIN(budget, link->frames_to_drain))
                                : 0;
    link->frames_to_drain -= frames || link->link_queue.has_more ? frames : link->frames_to_drain;
    return frames + 1;
}

static bool vhost_waits_for_peer(struct link_queue *link_queue, uint64_t *progress)
{
    const struct vhost_link *link = vhost_of(link_queue);
    if (!link->link_device.up)
        return link->device->socket.fd >= 0;
    bool waits = link->starved != NULL;
    for (size_t i = 0; i < link->to_guest.count; i++) {
        struct vhost_queue *queue = link->to_guest.queues[i];
        vhost_queue_lock(queue);
        waits |= virtqueue_waits_for_guest(&queue->ring, progress);
        vhost_queue_unlock(queue);
    }
    return waits;
}

static bool may_receive(const struct vhost_link *link)
{
    return link->link_device.up && !link->device->awaits_links;
}

static unsigned vhost_poll(struct link_queue *link_queue, unsigned budget)
{
    struct vhost_link *link = vhost_of(link_queue);
    unsigned work = 0;
    link_queue->has_more = false;
    if (!link_queue->is_lent && vhost_wants_control(link)) {
        vhost_start_control(link);
        work++;
    }
    if (vhost_has_passed_frames(link))
        work += vhost_receive_passed(link, budget);
    if (link->frames_to_drain)
        return work + drain(link, budget);
    if (may_receive(link))
        work += vhost_receive(link, budget);
    return work + (link->starved && !link->fault && vhost_check_starved(link));
}

static bool vhost_prepare_sleep(struct link_queue *link_queue)
{
    struct vhost_link *link = vhost_of(link_queue);
    if (link->frames_to_drain || vhost_has_passed_frames(link) || vhost_wants_control(link))
        return false;
    vhost_publish_received(link);
    bool may_sleep = !link->starved || vhost_await_buffers(link);
    for (size_t i = 0; may_receive(link) && i < link->from_guest.count; i++) {
        struct virtqueue *ring = &link->from_guest.queues[i]->ring;
        may_sleep = ring->next == ring->seen && virtqueue_enable_kicks(ring) && may_sleep;
    }
    return may_sleep && !vhost_has_failed(link);
}

/* Between polls it holds nothing of a pool. */
static bool vhost_change_pool(struct link_queue *link_queue, struct pool *pool)
{
    const struct vhost_link *link = vhost_of(link_queue);
    (void)pool;
    return !link->device->hang_up_reason && !vhost_wants_control(link);
}

static struct link_usage vhost_usage(struct link_queue *link_queue)
{
    const struct vhost_link *link = vhost_of(link_queue);
    struct link_usage usage = {.arriving_slots = (uint32_t)link_queue->rx_budget.borrowed};
    for (size_t i = 0; i < link->to_guest.count; i++) {
        struct vhost_queue *queue = link->to_guest.queues[i];
        vhost_queue_lock(queue);
        usage.ring_slots += queue->ring.size;
        usage.sending_slots += queue->ring.size - virtqueue_count_offered(&queue->ring);
        vhost_queue_unlock(queue);
    }
    for (size_t i = 0; i < link->from_guest.count; i++)
        usage.arriving_slots += virtqueue_count_offered(&link->from_guest.queues[i]->ring);
    return usage;
}

static void free_link(struct vhost_link *link)
{
    struct vhost_device *device = link->device;
    struct memory *memory = &link->link_queue.pool->runtime->memory;
    if (link == &device->first) {
        vhost_device_reset(device);
        memory_release(memory, device, sizeof *device);
    } else {
        memory_release(memory, link, sizeof *link);
    }
}

static void vhost_destroy(struct link_queue *link_queue)
{
    struct vhost_link *link = vhost_of(link_queue);
    struct vhost_device *device = link->device;
    while (vhost_has_passed_frames(link))
        vhost_receive_passed(link, VIRTQUEUE_SIZE_MAX);
    if (!vhost_has_failed(link))
        vhost_publish_received(link);
    if (link == &device->first) {
        vhost_hang_up(device);
        vm_socket_close(&device->socket);
    } else {
        vhost_link_stop(link);
        device->link_count--;
    }
    if (link->frames_borrowed)
        link->on_last_frame = free_link;
    else
        free_link(link);
}

static void add_link(struct vhost_device *device, struct vhost_link *link, struct pool *pool,
                     struct poller *poller)
{
    static const struct link_driver driver = {
        .transmit = vhost_transmit,
        .poll = vhost_poll,
        .prepare_sleep = vhost_prepare_sleep,
        .destroy = vhost_destroy,
        .usage = vhost_usage,
        .reserve_burst = vhost_reserve_burst,
        .waits_for_peer = vhost_waits_for_peer,
        .change_pool = vhost_change_pool,
    };
    link_init(&link->link_queue, &link->link_device, &driver, pool, &device->settings);
    link->link_device.worth_spinning = true;
    link->device = device;
    link->poller = poller;
    device->settings.mac = link->link_device.mac;
    device->links[device->link_count++] = link;
}

int vhost_link_open(struct pool *pool, struct poller *poller, struct guard *guard,
                    const struct unix_connector_settings *socket,
                    const struct link_settings *settings, struct link_queue **link,
                    struct sheaf_error *error)
{
    struct vhost_device *device = memory_allocate(&pool->runtime->memory, sizeof *device);
    if (!device)
        return error_set(error, -ENOMEM,
                         "there is no memory for a vhost link; raise the memory limit");
    device->memory.guard = guard;
    device->settings = *settings;
    add_link(device, &device->first, pool, poller);
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
        vhost_queue_init(&device->queues[i], device);
    struct link_queue *first = &device->first.link_queue;
    const int result = vm_socket_open(&device->socket, first, poller, socket, error);
    if (result)
        link_destroy(first);
    else
        *link = first;
    return result;
}

void vhost_link_share(struct link_queue *first, struct vhost_sharing *sharing)
{
    vhost_of(first)->device->sharing = sharing;
}

struct link_queue *vhost_link_add(struct link_queue *first, struct pool *pool,
                                  struct poller *poller)
{
    struct vhost_link *link = memory_allocate(&pool->runtime->memory, sizeof *link);
    if (!link)
        return NULL;
    add_link(vhost_of(first)->device, link, pool, poller);
    return &link->link_queue;
}
