/* The link driver: one frontend after another, its messages, and its queues in between. */
#include "drivers/vhost/vhost.h"

#include <errno.h>
#include <unistd.h>

#include "drivers/vhost/device.h"
#include "drivers/vm_socket.h"

#define MESSAGES_A_POLL 32

struct vhost {
    struct link_device device;
    struct link_queue link;
    struct vhost_device virtio;
    int socket; /* or -1 */
    bool worth_reading;
    bool is_parting;            /* the frontend is gone, and its memory is still on loan */
    const char *hang_up_reason; /* its socket has ended, and its last frames are being delivered */
    size_t frames_to_drain;
    struct poller_watch watch;
    struct vhost_message message;
    struct unix_connector unix_connector;
};

static struct vhost *vhost_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct vhost, link);
}

static void publish_returns(struct vhost_device *device)
{
    for (size_t i = 0; i < device->from_guest.count; i++)
        vhost_queue_publish(device->from_guest.queues[i]);
}

/* Claimed frames wait for the end of the step, by when a request may have stopped their queue. */
static void publish_claims(struct vhost_device *device)
{
    for (size_t i = 0; i < device->to_guest.count; i++)
        vhost_queue_publish(device->to_guest.queues[i]);
}

static void hang_up(struct vhost *vhost)
{
    poller_remove(vhost->virtio.poller, &vhost->watch);
    close(vhost->socket);
    vhost->socket = -1;
    vhost->worth_reading = false;
    vhost->is_parting = true;
    vhost->hang_up_reason = NULL;
    vhost_message_clear(&vhost->message);
    vhost_device_close_eventfds(&vhost->virtio);
}

/* Zeros in place of lost memory look like other mistakes, so that reason comes first. */
static void part(struct vhost *vhost, const char *reason)
{
    hang_up(vhost);
    link_lose_peer(&vhost->device,
                   vhost->virtio.memory.lost ? "the guest's memory shrank" : reason);
}

static bool has_failed(const struct vhost *vhost)
{
    return vhost->socket >= 0 && (vhost->virtio.fault || vhost->virtio.memory.lost);
}

static void obey_messages(struct vhost *vhost)
{
    struct vhost_device *device = &vhost->virtio;
    struct vhost_message *message = &vhost->message;
    for (unsigned count = 0; count < MESSAGES_A_POLL && !has_failed(vhost); count++) {
        vhost->hang_up_reason = vhost_message_read(message, vhost->socket);
        vhost->worth_reading = !vhost->hang_up_reason && vhost_message_is_whole(message);
        if (vhost->hang_up_reason)
            vhost->frames_to_drain = VIRTQUEUE_SIZE_MAX * device->from_guest.count;
        if (!vhost->worth_reading || device->loans_out)
            break;
        publish_returns(device);
        publish_claims(device);
        device->fault = vhost_handle_request(device, message, vhost->socket);
        vhost_message_clear(message);
    }
}

static void meet(struct vhost *vhost)
{
    const int socket = machine_meet(&vhost->link, &vhost->unix_connector, vhost->socket >= 0);
    if (socket < 0)
        return;
    vhost->socket = socket;
    if (poller_set(vhost->virtio.poller, &vhost->watch, socket, POLLER_READABLE | POLLER_EDGE) < 0)
        part(vhost, "the frontend's socket cannot be watched");
}

static bool waits_for_loans(const struct vhost *vhost)
{
    return vhost->virtio.loans_out &&
           (vhost->is_parting || vhost_message_is_whole(&vhost->message));
}

static bool has_business(const struct vhost *vhost)
{
    return has_failed(vhost) ||
           (!waits_for_loans(vhost) &&
            (vhost->worth_reading || vhost->is_parting || vhost->unix_connector.is_due));
}

/* One kind at a time, so that a frontend that has left is gone before the next is turned away. */
static void do_business(struct vhost *vhost)
{
    if (vhost->is_parting) {
        vhost->is_parting = false;
        vhost_device_reset(&vhost->virtio);
        unix_connector_reconnect(&vhost->unix_connector);
    } else if (vhost->worth_reading) {
        obey_messages(vhost);
    } else if (!has_failed(vhost)) {
        meet(vhost);
    }
    if (has_failed(vhost))
        part(vhost, vhost->virtio.fault);
}

static bool is_fed(struct vhost_device *device)
{
    struct virtqueue *ring = &device->starved->ring;
    const uint16_t seen = ring->seen;
    if (!device->fault)
        device->fault = virtqueue_refresh(ring);
    return ring->seen != seen;
}

/* The guest's memory is still mapped, and with it the frames that it had published. */
static unsigned drain(struct vhost *vhost, unsigned budget)
{
    const unsigned most = vhost->device.up ? (unsigned)MIN(budget, vhost->frames_to_drain) : 0;
    const unsigned frames = most && !has_failed(vhost) ? vhost_receive(&vhost->virtio, most) : 0;
    vhost->frames_to_drain -= frames;
    if (frames == 0)
        part(vhost, vhost->hang_up_reason);
    return frames + 1;
}

static bool vhost_waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    const struct vhost *vhost = vhost_of(link);
    const struct running_queues *running = &vhost->virtio.to_guest;
    if (!link->device->up)
        return vhost->socket >= 0;
    bool waits = vhost->virtio.starved != NULL;
    for (size_t i = 0; i < running->count; i++)
        waits |= virtqueue_waits_for_guest(&running->queues[i]->ring, progress);
    return waits;
}

static unsigned vhost_poll(struct link_queue *link, unsigned budget)
{
    struct vhost *vhost = vhost_of(link);
    struct vhost_device *device = &vhost->virtio;
    unsigned work = 0;
    link->has_more = false;
    if (!vhost->hang_up_reason && has_business(vhost)) {
        do_business(vhost);
        work++;
    }
    if (vhost->hang_up_reason)
        return drain(vhost, budget);
    if (link->device->up && !vhost_message_is_whole(&vhost->message))
        work += vhost_receive(device, budget);
    if (device->starved && is_fed(device)) {
        device->starved = NULL;
        work++;
    }
    return work;
}

static void vhost_send(struct link_queue *link, struct packet_queue *queue)
{
    vhost_transmit(&vhost_of(link)->virtio, queue);
}

static size_t reserve_burst(struct link_queue *link, struct dma_segment *rooms, size_t count)
{
    return vhost_reserve_burst(&vhost_of(link)->virtio, rooms, count);
}

static bool vhost_prepare_sleep(struct link_queue *link)
{
    struct vhost *vhost = vhost_of(link);
    struct vhost_device *device = &vhost->virtio;
    if (vhost->hang_up_reason || has_business(vhost))
        return false;
    publish_returns(device);
    bool may_sleep = !device->starved || virtqueue_enable_kicks(&device->starved->ring);
    for (size_t i = 0; link->device->up && !waits_for_loans(vhost) && i < device->from_guest.count;
         i++) {
        struct virtqueue *ring = &device->from_guest.queues[i]->ring;
        may_sleep = ring->next == ring->seen && virtqueue_enable_kicks(ring) && may_sleep;
    }
    return may_sleep && !has_failed(vhost);
}

static struct link_usage vhost_usage(struct link_queue *link)
{
    const struct vhost_device *device = &vhost_of(link)->virtio;
    struct link_usage usage = {.arriving_slots = (uint32_t)link->rx_budget.borrowed};
    for (size_t i = 0; i < device->to_guest.count; i++) {
        const struct virtqueue *ring = &device->to_guest.queues[i]->ring;
        usage.ring_slots += ring->size;
        usage.sending_slots += ring->size - virtqueue_count_offered(ring);
    }
    for (size_t i = 0; i < device->from_guest.count; i++)
        usage.arriving_slots += virtqueue_count_offered(&device->from_guest.queues[i]->ring);
    return usage;
}

static void socket_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    CONTAINER_OF(watch, struct vhost, watch)->worth_reading = true;
}

static void finish(struct vhost_device *device)
{
    struct vhost *vhost = CONTAINER_OF(device, struct vhost, virtio);
    vhost_device_reset(device);
    memory_release(&vhost->link.pool->runtime->memory, vhost, sizeof *vhost);
}

static void vhost_destroy(struct link_queue *link)
{
    struct vhost *vhost = vhost_of(link);
    if (vhost->socket >= 0) {
        if (!has_failed(vhost))
            publish_returns(&vhost->virtio);
        hang_up(vhost);
    }
    unix_connector_close(&vhost->unix_connector);
    if (vhost->virtio.loans_out)
        vhost->virtio.loans_are_back = finish;
    else
        finish(&vhost->virtio);
}

int vhost_link_open(struct pool *pool, struct poller *poller, struct guard *guard,
                    const struct unix_connector_settings *place,
                    const struct link_settings *settings, struct link_queue **link,
                    struct sheaf_error *error)
{
    static const struct link_driver driver = {
        .transmit = vhost_send,
        .poll = vhost_poll,
        .prepare_sleep = vhost_prepare_sleep,
        .destroy = vhost_destroy,
        .usage = vhost_usage,
        .reserve_burst = reserve_burst,
        .waits_for_peer = vhost_waits_for_peer,
    };
    struct vhost *vhost = memory_allocate(&pool->runtime->memory, sizeof *vhost);
    if (!vhost)
        return error_set(error, -ENOMEM, "there is no memory for a vhost link");
    link_init(&vhost->link, &vhost->device, &driver, pool, settings);
    vhost_device_init(&vhost->virtio, &vhost->link, poller, guard, settings);
    vhost->device.worth_spinning = true;
    vhost->socket = -1;
    vhost->watch.ready = socket_ready;
    const int result =
        unix_connector_open(&vhost->unix_connector, pool->runtime, poller, place, error);
    if (result) {
        link_destroy(&vhost->link);
        return result;
    }
    link_set_down(&vhost->device, MACHINE_AWAITED);
    *link = &vhost->link;
    return 0;
}
