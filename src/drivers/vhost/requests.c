/* Handles the frontend's vhost-user requests. Each handler returns NULL, or why to disconnect. */
#include <fcntl.h>
#include <linux/virtio_net.h>

#include "drivers/vhost/device.h"
#include "os/doorbell.h"

#define PROTOCOL_FEATURES                                                      \
    (FEATURE(VHOST_PROTOCOL_MULTI_QUEUE) | FEATURE(VHOST_PROTOCOL_REPLY_ACK) | \
     FEATURE(VHOST_PROTOCOL_NET_MTU))

enum target {
    UNKNOWN,
    OF_DEVICE,
    OF_QUEUE,         /* the payload starts with its index */
    OF_QUEUE_EVENTFD, /* the index is in the number's low byte */
};

#define NUMBER sizeof(uint64_t)
#define STATE sizeof(struct vhost_vring_state)

static const struct format {
    size_t size; /* the least that its payload may have */
    enum target target;
    bool replies;
} formats[VHOST_REQUEST_END] = {
    [VHOST_GET_FEATURES] = {0, OF_DEVICE, true},
    [VHOST_SET_FEATURES] = {NUMBER, OF_DEVICE, false},
    [VHOST_SET_OWNER] = {0, OF_DEVICE, false},
    [VHOST_RESET_OWNER] = {0, OF_DEVICE, false},
    [VHOST_SET_MEM_TABLE] = {NUMBER, OF_DEVICE, false},
    [VHOST_SET_VRING_NUM] = {STATE, OF_QUEUE, false},
    [VHOST_SET_VRING_ADDR] = {sizeof(struct vhost_vring_addr), OF_QUEUE, false},
    [VHOST_SET_VRING_BASE] = {STATE, OF_QUEUE, false},
    [VHOST_GET_VRING_BASE] = {STATE, OF_QUEUE, true},
    [VHOST_SET_VRING_KICK] = {NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_SET_VRING_CALL] = {NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_SET_VRING_ERR] = {NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_GET_PROTOCOL_FEATURES] = {0, OF_DEVICE, true},
    [VHOST_SET_PROTOCOL_FEATURES] = {NUMBER, OF_DEVICE, false},
    [VHOST_GET_QUEUE_NUM] = {0, OF_DEVICE, true},
    [VHOST_SET_VRING_ENABLE] = {STATE, OF_QUEUE, false},
    [VHOST_NET_SET_MTU] = {NUMBER, OF_DEVICE, false},
};

/* Every reply that we give has eight bytes. */
union reply {
    uint64_t number;
    struct vhost_vring_state state;
};

static uint64_t offered_features(const struct link_settings *settings)
{
    uint64_t features = FEATURE(VIRTIO_NET_F_MTU) | FEATURE(VIRTIO_NET_F_MQ) |
                        FEATURE(VIRTIO_F_ANY_LAYOUT) | FEATURE(VIRTIO_RING_F_EVENT_IDX) |
                        FEATURE(VHOST_F_PROTOCOL_FEATURES) | FEATURE(VIRTIO_F_VERSION_1) |
                        FEATURE(VHOST_F_IN_ORDER);
    if (settings->scatter_gather)
        features |= FEATURE(VIRTIO_NET_F_MRG_RXBUF) | FEATURE(VIRTIO_RING_F_INDIRECT_DESC);
    if (settings->checksum)
        features |= FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM);
    if (link_offloads_for(settings) & LINK_TSO_IPV4)
        features |= FEATURE(VIRTIO_NET_F_GUEST_TSO4) | FEATURE(VIRTIO_NET_F_GUEST_TSO6) |
                    FEATURE(VIRTIO_NET_F_GUEST_ECN) | FEATURE(VIRTIO_NET_F_HOST_TSO4) |
                    FEATURE(VIRTIO_NET_F_HOST_TSO6) | FEATURE(VIRTIO_NET_F_HOST_ECN);
    return features;
}

/* A queue that is no longer in memory must not be touched, not even to stop it cleanly. */
static const char *relocate(struct vhost_queue *queue)
{
    if (!vhost_queue_is_started(queue) ||
        virtqueue_locate(&queue->ring, &queue->device->memory, &queue->addresses))
        return NULL;
    return "the frontend moved a running queue out of the guest's memory";
}

static const char *set_memory(struct vhost_device *device)
{
    const struct vhost_memory_table *table = &device->message.payload.table;
    const struct descriptors *descriptors = &device->message.descriptors;
    if (table->count > VHOST_REGIONS_MAX ||
        device->message.header.size <
            offsetof(struct vhost_memory_table, regions) + table->count * sizeof table->regions[0])
        return "the frontend sent a malformed memory table";
    if (table->count == 0 || descriptors->count != table->count)
        return "the guest's memory is not shared; use memory-backend-memfd with share=on";
    const char *fault = guest_memory_map(&device->memory, table, descriptors->fds);
    for (size_t i = 0; i < VHOST_QUEUES_MAX && !fault; i++)
        fault = relocate(&device->queues[i]);
    return fault;
}

static const char *handle_device_request(struct vhost_device *device, union reply *reply)
{
    const uint64_t number = device->message.payload.number;
    switch (device->message.header.request) {
    case VHOST_GET_FEATURES:
        reply->number = offered_features(&device->settings);
        break;
    case VHOST_SET_FEATURES:
        if (number & (FEATURE(VIRTIO_F_RING_PACKED) | FEATURE(VIRTIO_F_ACCESS_PLATFORM)))
            return "the frontend wants packed rings or an IOMMU; turn those off";
        /* Frontends pass on bits that they serve themselves, such as the control queue's. */
        device->features = number & offered_features(&device->settings);
        break;
    case VHOST_RESET_OWNER:
        for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
            device->queues[i].is_enabled = false;
        break;
    case VHOST_SET_MEM_TABLE:
        return set_memory(device);
    case VHOST_GET_PROTOCOL_FEATURES:
        reply->number = PROTOCOL_FEATURES;
        break;
    case VHOST_SET_PROTOCOL_FEATURES:
        device->protocol_features = number & PROTOCOL_FEATURES;
        break;
    case VHOST_GET_QUEUE_NUM:
        reply->number = VHOST_PAIRS_MAX;
        break;
    case VHOST_NET_SET_MTU:
        if (number < LINK_MTU_MIN)
            return "the guest's MTU is below 576; raise host_mtu";
        device->guest_mtu = (uint32_t)MIN(number, LINK_MTU_MAX);
        break;
    default:
        break;
    }
    return NULL;
}

/* Any other kind of descriptor could block us or raise SIGPIPE. Returns -1 if there is none. */
static int take_eventfd(struct vhost_device *device)
{
    struct descriptors *descriptors = &device->message.descriptors;
    if (descriptors->count != 1 ||
        !doorbell_is_anonymous(descriptors->fds[0], poller_fd(device->socket.connector.poller)) ||
        fcntl(descriptors->fds[0], F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return descriptors->fds[--descriptors->count];
}

static const char *handle_queue_request(struct vhost_queue *queue, union reply *reply)
{
    const union vhost_payload *payload = &queue->device->message.payload;
    const uint32_t value = payload->state.num;
    int fd;
    switch (queue->device->message.header.request) {
    case VHOST_SET_VRING_NUM:
        if (value == 0 || value > VIRTQUEUE_SIZE_MAX || (value & (value - 1)))
            return "a queue's size must be a power of two, up to 4,096";
        vhost_queue_stop(queue);
        queue->ring.size = (uint16_t)value;
        break;
    case VHOST_SET_VRING_ADDR:
        queue->addresses = payload->addresses;
        return relocate(queue);
    case VHOST_SET_VRING_BASE:
        /* A queue starts where its used ring ends, so this only serves a GET before then. */
        vhost_queue_stop(queue);
        queue->ring.next = (uint16_t)value;
        break;
    case VHOST_GET_VRING_BASE:
        vhost_queue_stop(queue);
        reply->state = (struct vhost_vring_state){payload->state.index, queue->ring.next};
        break;
    case VHOST_SET_VRING_KICK:
        fd = take_eventfd(queue->device);
        return fd < 0 ? "the frontend gave a queue no eventfd to kick it with"
                      : vhost_queue_start(queue, fd);
    case VHOST_SET_VRING_CALL:
        fd = take_eventfd(queue->device);
        if (fd < 0 && !(payload->number & VHOST_RING_NO_FD))
            return "the frontend gave a queue no eventfd to call the guest with";
        descriptor_close(&queue->call);
        queue->call = fd;
        /* What was published since the start has not been announced. */
        if (vhost_queue_is_started(queue))
            vhost_queue_call(queue);
        break;
    case VHOST_SET_VRING_ENABLE:
        queue->is_enabled = value != 0;
        break;
    default:
        break;
    }
    return NULL;
}

static bool send_reply(const struct vhost_device *device, union reply reply)
{
    const struct vhost_header header = {device->message.header.request, VHOST_VERSION | VHOST_REPLY,
                                        sizeof reply};
    uint8_t bytes[sizeof header + sizeof reply];
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, &reply, sizeof reply);
    return unix_send(device->socket.fd, bytes, sizeof bytes, NULL) == 0;
}

const char *vhost_handle_request(struct vhost_device *device)
{
    const struct vhost_header *header = &device->message.header;
    const union vhost_payload *payload = &device->message.payload;
    if (header->request >= VHOST_REQUEST_END || formats[header->request].target == UNKNOWN)
        return "the frontend sent a request for a feature that was not agreed on";
    const struct format *format = &formats[header->request];
    if (header->size < format->size)
        return "the frontend sent a request that is too short";
    const uint64_t index =
        format->target == OF_QUEUE ? payload->state.index : payload->number & VHOST_RING_INDEX_MASK;
    if (format->target != OF_DEVICE && index >= VHOST_QUEUES_MAX)
        return "the frontend wants more than 16 pairs of queues; give it fewer";

    if (format->target != OF_DEVICE && !device->has_started)
        device->pair_count = MAX(device->pair_count, (unsigned)index / 2 + 1);

    union reply reply = {0};
    const char *fault = format->target == OF_DEVICE
                            ? handle_device_request(device, &reply)
                            : handle_queue_request(&device->queues[index], &reply);
    if (fault)
        return fault;
    vhost_device_update(device);
    const bool wants_ack = (header->flags & VHOST_NEEDS_REPLY) &&
                           (device->protocol_features & FEATURE(VHOST_PROTOCOL_REPLY_ACK));
    if ((format->replies || wants_ack) && !send_reply(device, reply))
        return "the frontend does not read our replies";
    return NULL;
}
