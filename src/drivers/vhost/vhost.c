/* The link driver: it serves one frontend after another, and polls its messages and virtqueues. */
#include "drivers/vhost/vhost.h"

#include <errno.h>

#include "drivers/vhost/device.h"

#define MESSAGES_PER_POLL 32

static bool is_whole(const struct vhost_message *message)
{
    return message->received == sizeof message->header + message->header.size;
}

/* Reads until the message is whole or the socket is empty. Returns NULL, or why to disconnect. */
static const char *read_message(struct vhost_message *message, int socket)
{
    const size_t header_size = sizeof message->header;
    while (!is_whole(message)) {
        const size_t done = message->received;
        const bool in_header = done < header_size;
        uint8_t *to = in_header ? (uint8_t *)&message->header + done
                                : (uint8_t *)&message->payload + (done - header_size);
        const size_t wanted = header_size + (in_header ? 0 : message->header.size) - done;
        struct descriptors descriptors;
        const ssize_t length = unix_receive(socket, to, wanted, &descriptors);
        if (length == -EMFILE)
            return "the frontend's descriptors did not all arrive; raise the limit on open files";
        if (length <= 0)
            return length == -EAGAIN ? NULL : "the frontend closed the socket";

        /* Descriptors arrive with a message's first byte. */
        if (done == 0)
            message->descriptors = descriptors;
        else
            descriptors_close(&descriptors);
        message->received += (size_t)length;
        if (message->received == header_size &&
            ((message->header.flags & VHOST_VERSION_MASK) != VHOST_VERSION ||
             message->header.size > sizeof message->payload))
            return "the peer does not speak vhost-user; is it meant for a stream: link?";
    }
    return NULL;
}

static void clear_message(struct vhost_message *message)
{
    descriptors_close(&message->descriptors);
    memset(message, 0, sizeof *message);
}

static void hang_up(struct vhost_device *device)
{
    vm_socket_hang_up(&device->socket);
    device->needs_reset = true;
    device->hang_up_reason = NULL;
    clear_message(&device->message);
    vhost_device_close_eventfds(device);
}

/* Memory that shrank reads as zeros, which looks like other violations, so that reason wins. */
static void disconnect(struct vhost_device *device, const char *reason)
{
    hang_up(device);
    link_lose_peer(&device->link_device,
                   device->memory.lost ? "the guest's memory shrank" : reason);
}

static bool has_failed(const struct vhost_device *device)
{
    return device->socket.fd >= 0 && (device->fault || device->memory.lost);
}

static void handle_messages(struct vhost_device *device)
{
    struct vhost_message *message = &device->message;
    for (unsigned count = 0; count < MESSAGES_PER_POLL && !has_failed(device); count++) {
        device->hang_up_reason = read_message(message, device->socket.fd);
        device->socket.is_readable = !device->hang_up_reason && is_whole(message);
        if (device->hang_up_reason)
            device->frames_to_drain = VIRTQUEUE_SIZE_MAX * device->from_guest.count;
        if (!device->socket.is_readable || device->frames_borrowed)
            break;
        /* The request may stop a queue, so the guest must first see what is finished. */
        vhost_publish_all(&device->from_guest);
        vhost_publish_all(&device->to_guest);
        device->fault = vhost_handle_request(device);
        clear_message(message);
    }
}

static bool waits_for_frames(const struct vhost_device *device)
{
    return device->frames_borrowed && (device->needs_reset || is_whole(&device->message));
}

static bool has_control_work(const struct vhost_device *device)
{
    return has_failed(device) ||
           (!waits_for_frames(device) &&
            (device->socket.is_readable || device->needs_reset || device->socket.connector.is_due));
}

/* One step at a time, so that a frontend that has left is gone before the next could be refused. */
static void do_control_work(struct vhost_device *device)
{
    if (device->needs_reset) {
        device->needs_reset = false;
        vhost_device_reset(device);
        unix_connector_reconnect(&device->socket.connector);
    } else if (device->socket.is_readable) {
        handle_messages(device);
    } else if (!has_failed(device)) {
        vm_socket_accept(&device->socket, POLLER_READABLE | POLLER_EDGE);
    }
    if (has_failed(device))
        disconnect(device, device->fault);
}

/* The guest's memory is still mapped, and with it the frames that it had published. */
static unsigned drain(struct vhost_device *device, unsigned budget)
{
    const unsigned most =
        device->link_device.up ? (unsigned)MIN(budget, device->frames_to_drain) : 0;
    const unsigned frames = most && !has_failed(device) ? vhost_receive(device, most) : 0;
    device->frames_to_drain -= frames;
    if (frames == 0)
        disconnect(device, device->hang_up_reason);
    return frames + 1;
}

static bool vhost_waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    const struct vhost_device *device = vhost_of(link);
    const struct running_queues *running = &device->to_guest;
    if (!link->device->up)
        return device->socket.fd >= 0;
    bool waits = device->starved != NULL;
    for (size_t i = 0; i < running->count; i++)
        waits |= virtqueue_waits_for_guest(&running->queues[i]->ring, progress);
    return waits;
}

static unsigned vhost_poll(struct link_queue *link, unsigned budget)
{
    struct vhost_device *device = vhost_of(link);
    unsigned work = 0;
    link->has_more = false;
    if (!device->hang_up_reason && !link->is_lent && has_control_work(device)) {
        do_control_work(device);
        work++;
    }
    if (device->hang_up_reason)
        return drain(device, budget);
    if (link->device->up && !is_whole(&device->message))
        work += vhost_receive(device, budget);
    if (!device->starved || device->fault)
        return work;
    struct virtqueue *ring = &device->starved->ring;
    const uint16_t seen = ring->seen;
    device->fault = virtqueue_refresh(ring);
    if (ring->seen != seen)
        device->starved = NULL;
    return work + !device->starved;
}

static bool vhost_prepare_sleep(struct link_queue *link)
{
    struct vhost_device *device = vhost_of(link);
    if (device->hang_up_reason || has_control_work(device))
        return false;
    vhost_publish_all(&device->from_guest);
    bool may_sleep = !device->starved || virtqueue_enable_kicks(&device->starved->ring);
    for (size_t i = 0;
         link->device->up && !waits_for_frames(device) && i < device->from_guest.count; i++) {
        struct virtqueue *ring = &device->from_guest.queues[i]->ring;
        may_sleep = ring->next == ring->seen && virtqueue_enable_kicks(ring) && may_sleep;
    }
    return may_sleep && !has_failed(device);
}

/* Between polls it holds nothing of a pool. */
static bool vhost_change_pool(struct link_queue *link, struct pool *pool)
{
    const struct vhost_device *device = vhost_of(link);
    (void)pool;
    return !device->hang_up_reason && !has_control_work(device);
}

static struct link_usage vhost_usage(struct link_queue *link)
{
    const struct vhost_device *device = vhost_of(link);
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

static void free_device(struct vhost_device *device)
{
    vhost_device_reset(device);
    memory_release(&device->link.pool->runtime->memory, device, sizeof *device);
}

static void vhost_destroy(struct link_queue *link)
{
    struct vhost_device *device = vhost_of(link);
    if (device->socket.fd >= 0) {
        if (!has_failed(device))
            vhost_publish_all(&device->from_guest);
        hang_up(device);
    }
    vm_socket_close(&device->socket);
    if (device->frames_borrowed)
        device->on_last_frame = free_device;
    else
        free_device(device);
}

int vhost_link_open(struct pool *pool, struct poller *poller, struct guard *guard,
                    const struct unix_connector_settings *socket,
                    const struct link_settings *settings, struct link_queue **link,
                    struct sheaf_error *error)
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
    struct vhost_device *device = memory_allocate(&pool->runtime->memory, sizeof *device);
    if (!device)
        return error_set(error, -ENOMEM,
                         "there is no memory for a vhost link; raise the memory limit");
    link_init(&device->link, &device->link_device, &driver, pool, settings);
    device->link_device.worth_spinning = true;
    device->memory.guard = guard;
    device->settings = *settings;
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
        device->queues[i] = (struct vhost_queue){.device = device, .call = -1};
    const int result = vm_socket_open(&device->socket, &device->link, poller, socket, error);
    if (result)
        link_destroy(&device->link);
    else
        *link = &device->link;
    return result;
}
