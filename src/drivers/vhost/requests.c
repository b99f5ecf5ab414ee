/* Handles the frontend's vhost-user requests. Each handler returns NULL, or why to disconnect. */
#include <fcntl.h>
#include <linux/virtio_config.h>
#include <linux/virtio_net.h>
#include <linux/virtio_ring.h>

#include "drivers/vhost/device.h"
#include "os/doorbell.h"

#define PROTOCOL_FEATURES                                                      \
    (FEATURE(VHOST_PROTOCOL_MULTI_QUEUE) | FEATURE(VHOST_PROTOCOL_REPLY_ACK) | \
     FEATURE(VHOST_PROTOCOL_NET_MTU))

struct request {
    struct vhost_device *device;
    struct vhost_queue *queue; /* if it names one */
    struct vhost_message *message;
    const union vhost_payload *payload;
    union vhost_payload reply;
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

static const char *get_features(struct request *request)
{
    request->reply.number = offered_features(&request->device->settings);
    return NULL;
}

/* Frontends pass on bits that they serve themselves, such as the control queue's. */
static const char *set_features(struct request *request)
{
    const uint64_t features = request->payload->number;
    if (features & (FEATURE(VIRTIO_F_RING_PACKED) | FEATURE(VIRTIO_F_ACCESS_PLATFORM)))
        return "the frontend wants packed rings or an IOMMU; turn those off";
    request->device->features = features & offered_features(&request->device->settings);
    return NULL;
}

static const char *get_protocol_features(struct request *request)
{
    request->reply.number = PROTOCOL_FEATURES;
    return NULL;
}

static const char *set_protocol_features(struct request *request)
{
    request->device->protocol_features = request->payload->number & PROTOCOL_FEATURES;
    return NULL;
}

static const char *get_queue_count(struct request *request)
{
    request->reply.number = VHOST_PAIRS_MAX;
    return NULL;
}

static const char *set_mtu(struct request *request)
{
    if (request->payload->number < LINK_MTU_MIN)
        return "the guest's MTU is below 576; raise host_mtu";
    request->device->guest_mtu = (uint32_t)MIN(request->payload->number, LINK_MTU_MAX);
    return NULL;
}

static const char *ignore(struct request *request)
{
    (void)request;
    return NULL;
}

static const char *disable_all(struct request *request)
{
    for (size_t i = 0; i < VHOST_QUEUES_MAX; i++)
        request->device->queues[i].is_enabled = false;
    return NULL;
}

/* A queue that is no longer in memory must not be touched, not even to stop it cleanly. */
static const char *relocate(struct vhost_queue *queue)
{
    if (!vhost_queue_is_started(queue) ||
        virtqueue_locate(&queue->ring, &queue->device->memory, &queue->addresses))
        return NULL;
    return "the frontend moved a running queue out of the guest's memory";
}

static const char *set_memory(struct request *request)
{
    struct vhost_device *device = request->device;
    const struct vhost_memory_table *table = &request->payload->table;
    const struct descriptors *descriptors = &request->message->descriptors;
    if (table->count > VHOST_REGIONS_MAX ||
        request->message->header.size <
            offsetof(struct vhost_memory_table, regions) + table->count * sizeof table->regions[0])
        return "the frontend sent a malformed memory table";
    if (table->count == 0 || descriptors->count != table->count)
        return "the guest's memory is not shared; use memory-backend-memfd with share=on";
    const char *fault = guest_memory_map(&device->memory, table, descriptors->fds);
    for (size_t i = 0; i < VHOST_QUEUES_MAX && !fault; i++)
        fault = relocate(&device->queues[i]);
    return fault;
}

static const char *set_ring_size(struct request *request)
{
    const uint32_t size = request->payload->state.value;
    if (size == 0 || size > VIRTQUEUE_SIZE_MAX || (size & (size - 1)))
        return "a queue's size must be a power of two, up to 4,096";
    vhost_queue_stop(request->queue);
    request->queue->ring.size = (uint16_t)size;
    return NULL;
}

static const char *set_ring_addresses(struct request *request)
{
    request->queue->addresses = request->payload->addresses;
    return relocate(request->queue);
}

/* A queue starts where its used ring ends, so this only serves a GET_VRING_BASE before then. */
static const char *set_ring_base(struct request *request)
{
    vhost_queue_stop(request->queue);
    request->queue->ring.next = (uint16_t)request->payload->state.value;
    return NULL;
}

static const char *stop_ring(struct request *request)
{
    vhost_queue_stop(request->queue);
    request->reply.state =
        (struct vhost_ring_state){request->payload->state.index, request->queue->ring.next};
    return NULL;
}

static const char *enable_ring(struct request *request)
{
    request->queue->is_enabled = request->payload->state.value != 0;
    return NULL;
}

/* Any other kind of descriptor could block us or raise SIGPIPE. Returns -1 if there is none. */
static int take_eventfd(struct request *request)
{
    struct descriptors *descriptors = &request->message->descriptors;
    if (descriptors->count != 1 ||
        !doorbell_is_anonymous(descriptors->fds[0],
                               poller_fd(request->device->socket.connector.poller)) ||
        fcntl(descriptors->fds[0], F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return descriptors->fds[--descriptors->count];
}

static const char *start_ring(struct request *request)
{
    const int kick = take_eventfd(request);
    return kick < 0 ? "the frontend gave a queue no eventfd to kick it with"
                    : vhost_queue_start(request->queue, kick);
}

static const char *set_ring_call(struct request *request)
{
    const int call = take_eventfd(request);
    if (call < 0 && !(request->payload->number & VHOST_RING_NO_FD))
        return "the frontend gave a queue no eventfd to call the guest with";
    vhost_queue_set_call(request->queue, call);

    /* What was published since the start has not been announced. */
    if (vhost_queue_is_started(request->queue))
        vhost_queue_call(request->queue);
    return NULL;
}

enum target {
    OF_DEVICE,
    OF_QUEUE,         /* the payload starts with its index */
    OF_QUEUE_EVENTFD, /* the index is in the number's low byte */
};

#define NUMBER sizeof(uint64_t)
#define STATE sizeof(struct vhost_ring_state)

static const struct handler {
    const char *(*handle)(struct request *request);
    size_t size; /* the least that its payload may have */
    enum target target;
    bool replies;
} handlers[VHOST_REQUEST_END] = {
    [VHOST_GET_FEATURES] = {get_features, 0, OF_DEVICE, true},
    [VHOST_SET_FEATURES] = {set_features, NUMBER, OF_DEVICE, false},
    [VHOST_SET_OWNER] = {ignore, 0, OF_DEVICE, false},
    [VHOST_RESET_OWNER] = {disable_all, 0, OF_DEVICE, false},
    [VHOST_SET_MEM_TABLE] = {set_memory, NUMBER, OF_DEVICE, false},
    [VHOST_SET_VRING_NUM] = {set_ring_size, STATE, OF_QUEUE, false},
    [VHOST_SET_VRING_ADDR] = {set_ring_addresses, sizeof(struct vhost_ring_addresses), OF_QUEUE,
                              false},
    [VHOST_SET_VRING_BASE] = {set_ring_base, STATE, OF_QUEUE, false},
    [VHOST_GET_VRING_BASE] = {stop_ring, STATE, OF_QUEUE, true},
    [VHOST_SET_VRING_KICK] = {start_ring, NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_SET_VRING_CALL] = {set_ring_call, NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_SET_VRING_ERR] = {ignore, NUMBER, OF_QUEUE_EVENTFD, false},
    [VHOST_GET_PROTOCOL_FEATURES] = {get_protocol_features, 0, OF_DEVICE, true},
    [VHOST_SET_PROTOCOL_FEATURES] = {set_protocol_features, NUMBER, OF_DEVICE, false},
    [VHOST_GET_QUEUE_NUM] = {get_queue_count, 0, OF_DEVICE, true},
    [VHOST_SET_VRING_ENABLE] = {enable_ring, STATE, OF_QUEUE, false},
    [VHOST_NET_SET_MTU] = {set_mtu, NUMBER, OF_DEVICE, false},
};

/* Every reply that we give has eight bytes. */
static bool send_reply(const struct request *request)
{
    const struct vhost_header header = {request->message->header.request,
                                        VHOST_VERSION | VHOST_REPLY, NUMBER};
    uint8_t bytes[sizeof header + NUMBER];
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, &request->reply, NUMBER);
    return unix_send(request->device->socket.fd, bytes, sizeof bytes, NULL) == 0;
}

const char *vhost_handle_request(struct vhost_device *device)
{
    struct vhost_message *message = &device->message;
    const struct vhost_header *header = &message->header;
    const union vhost_payload *payload = &message->payload;
    if (header->request >= VHOST_REQUEST_END || !handlers[header->request].handle)
        return "the frontend sent a request for a feature that was not agreed on";
    const struct handler *handler = &handlers[header->request];
    if (header->size < handler->size)
        return "the frontend sent a request that is too short";

    struct request request = {.device = device, .message = message, .payload = payload};
    if (handler->target != OF_DEVICE) {
        const uint64_t index = handler->target == OF_QUEUE
                                   ? payload->state.index
                                   : payload->number & VHOST_RING_INDEX_MASK;
        if (index >= VHOST_QUEUES_MAX)
            return "the frontend wants more than 16 pairs of queues; give it fewer";
        request.queue = &device->queues[index];
    }
    const char *fault = handler->handle(&request);
    if (fault)
        return fault;
    vhost_device_update(device);
    const bool wants_ack = (header->flags & VHOST_NEEDS_REPLY) &&
                           (device->protocol_features & FEATURE(VHOST_PROTOCOL_REPLY_ACK));
    if ((handler->replies || wants_ack) && !send_reply(&request))
        return "the frontend does not read our replies";
    return NULL;
}
