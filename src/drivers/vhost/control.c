/*
 * Serves one frontend after another: reads its messages, and carries each out once no link holds a
 * frame of the guest's.
 */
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

void vhost_hang_up(struct vhost_device *device)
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
    vhost_hang_up(device);
    for (size_t i = 0; i < device->link_count; i++)
        link_lose_peer(&device->links[i]->link_device,
                       device->memory.lost ? "the guest's memory shrank" : reason);
}

/* A hang-up waits until the last frames are delivered, and all else until they are released. */
static bool is_busy(const struct vhost_link *link)
{
    return vhost_has_passed_frames(link) ||
           (link->device->hang_up_reason ? link->frames_to_drain : link->frames_borrowed) > 0;
}

static const struct vhost_link *find_link(const struct vhost_device *device,
                                          bool (*matches)(const struct vhost_link *link))
{
    for (size_t i = 0; i < device->link_count; i++) {
        if (matches(device->links[i]))
            return device->links[i];
    }
    return NULL;
}

/* It is also true while links may yet be added. */
static bool is_shared(const struct vhost_device *device)
{
    return device->link_count > 1 ||
           (device->sharing && device->pair_count > 1 && !device->has_started);
}

static void handle_message(struct vhost_device *device)
{
    /* The request may stop a queue, so the guest must first see what is finished. */
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
        vhost_queue_publish(&device->queues[i]);
    if (device->message.header.request == VHOST_SET_VRING_KICK && !device->has_started) {
        if (is_shared(device))
            device->sharing->resize(device->sharing, device->pair_count);
        device->has_started = true;
    }
    const char *fault = vhost_handle_request(device);
    if (fault)
        device->first.fault = fault;
    clear_message(&device->message);
}

static void handle_messages(struct vhost_device *device)
{
    const bool was_shared = is_shared(device);
    for (unsigned count = 0; count < MESSAGES_PER_POLL && is_shared(device) == was_shared &&
                             !find_link(device, vhost_has_failed);
         count++) {
        device->hang_up_reason = read_message(&device->message, device->socket.fd);
        device->socket.is_readable = !device->hang_up_reason && is_whole(&device->message);
        if (!device->socket.is_readable || find_link(device, is_busy))
            break;
        handle_message(device);
    }
    for (size_t i = 0; device->hang_up_reason && i < device->link_count; i++)
        device->links[i]->frames_to_drain = VIRTQUEUE_SIZE_MAX * device->links[i]->from_guest.count;
}

static void reset(struct vhost_device *device)
{
    device->needs_reset = false;
    vhost_device_reset(device);
    if (device->link_count > 1)
        device->sharing->resize(device->sharing, 1);
    unix_connector_reconnect(&device->socket.connector);
}

/* One step at a time, so that a frontend that has left is gone before the next could be refused. */
static void step(struct vhost_device *device)
{
    if (device->hang_up_reason || find_link(device, vhost_has_failed))
        return;
    if (device->needs_reset) {
        if (!find_link(device, is_busy))
            reset(device);
    } else if (device->socket.is_readable) {
        handle_messages(device);
    } else if (device->socket.connector.is_due) {
        vm_socket_accept(&device->socket, POLLER_READABLE | POLLER_EDGE);
    }
}

void vhost_link_control(struct link_queue *first)
{
    struct vhost_device *device = vhost_of(first)->device;
    step(device);
    const struct vhost_link *failed = find_link(device, vhost_has_failed);
    if (device->hang_up_reason && (failed || !find_link(device, is_busy)))
        disconnect(device, device->hang_up_reason);
    else if (failed)
        disconnect(device, failed->fault);

    device->awaits_links =
        (device->hang_up_reason || device->needs_reset || is_whole(&device->message)) &&
        find_link(device, is_busy);
    for (size_t i = 0; i < device->link_count; i++) {
        struct vhost_link *link = device->links[i];
        link->is_awaited = device->awaits_links && is_busy(link);
        link->has_requested_control = false;
    }
}

bool vhost_wants_control(const struct vhost_link *link)
{
    const struct vhost_device *device = link->device;
    if (link->has_requested_control)
        return false;
    if (vhost_has_failed(link))
        return true;
    if (device->awaits_links)
        return link->is_awaited && !is_busy(link);
    return link == &device->first &&
           (device->socket.is_readable || device->needs_reset || device->socket.connector.is_due);
}

void vhost_start_control(struct vhost_link *link)
{
    struct vhost_device *device = link->device;
    link->has_requested_control = is_shared(device);
    if (link->has_requested_control)
        device->sharing->request_control(device->sharing);
    else
        vhost_link_control(&link->link_queue);
}
