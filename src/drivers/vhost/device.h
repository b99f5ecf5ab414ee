/*
 * The virtio-net device behind a vhost link. A guest's frames are lent to the stack where they
 * lie. So the frontend's requests, which may take memory or a ring away, wait until all are back.
 */
#ifndef DRIVERS_VHOST_DEVICE_H
#define DRIVERS_VHOST_DEVICE_H

#include "drivers/vhost/message.h"
#include "drivers/vhost/virtqueue.h"
#include "link/link.h"
#include "os/poller.h"

#define VHOST_PAIRS_MAX 16
#define VHOST_QUEUES_MAX (2 * VHOST_PAIRS_MAX)

struct vhost_device;

/* Even queues lead to the guest, and odd ones come from it. */
struct vhost_queue {
    struct virtqueue ring;
    struct vhost_device *device;
    struct vhost_rx_frame *loans; /* by position in the ring, while it is started and odd */
    struct vhost_ring_addresses addresses;
    struct poller_watch kick; /* watched while it is started */
    int call;                 /* or -1 */
    bool is_enabled;
};

struct running_queues {
    size_t count;
    struct vhost_queue *queues[VHOST_PAIRS_MAX];
};

struct vhost_device {
    struct link_queue *link;
    struct poller *poller;
    const char *fault; /* the peer's first mistake; the next poll closes the link */
    uint64_t features;
    size_t header_size;
    size_t loans_out;
    void (*loans_are_back)(struct vhost_device *device); /* may be NULL, and may free the device */
    struct running_queues to_guest;
    struct running_queues from_guest;
    size_t turn;                 /* of those from the guest */
    struct vhost_queue *starved; /* a frame waits for more of its buffers */
    struct guest_memory memory;
    struct link_settings settings;
    uint64_t protocol_features;
    uint32_t guest_mtu; /* 0 if the frontend named none */
    struct vhost_queue queues[VHOST_QUEUES_MAX];
};

static inline bool vhost_has(const struct vhost_device *device, unsigned feature)
{
    return device->features & FEATURE(feature);
}

/* ---- device.c ---- */

/* `device` is zeroed. */
void vhost_device_init(struct vhost_device *device, struct link_queue *link, struct poller *poller,
                       struct guard *guard, const struct link_settings *settings);

/* Forgets the frontend. No loan may be out. */
void vhost_device_reset(struct vhost_device *device);

/* Lets go of the frontend's eventfds, so that only loans still need the device. */
void vhost_device_close_eventfds(struct vhost_device *device);

/* After a change: finds the queues that run, and brings the link up or down. */
void vhost_device_update(struct vhost_device *device);

/* Takes `kick`. NULL, or why the connection ends. */
const char *vhost_queue_start(struct vhost_queue *queue, int kick);
void vhost_queue_stop(struct vhost_queue *queue);

static inline bool vhost_queue_is_started(const struct vhost_queue *queue)
{
    return queue->ring.used != NULL;
}

/* Takes `call`, which may be -1. */
void vhost_queue_set_call(struct vhost_queue *queue, int call);
void vhost_queue_call(const struct vhost_queue *queue);

static inline void vhost_queue_publish(struct vhost_queue *queue)
{
    if (queue->ring.finished != queue->ring.published && virtqueue_publish(&queue->ring))
        vhost_queue_call(queue);
}

/* ---- requests.c ---- */

/* Carries out a whole message, and replies. NULL, or why the connection ends. */
const char *vhost_handle_request(struct vhost_device *device, struct vhost_message *message,
                                 int socket);

/* ---- from_guest.c ---- */

struct vhost_rx_frame {
    struct store store;
    struct vhost_queue *queue;
    size_t slots;
};

/* Delivers up to `budget` frames, and returns how many. */
unsigned vhost_receive(struct vhost_device *device, unsigned budget);

/* ---- to_guest.c ---- */

void vhost_transmit(struct vhost_device *device, struct packet_queue *packets);

/* For link_reserve_burst(): a frame that fits a chain of one buffer takes that. */
size_t vhost_reserve_burst(struct vhost_device *device, struct dma_segment *rooms, size_t count);

#endif
