/*
 * The virtio-net device behind a vhost-user link. The guest's frames are delivered in place, in its
 * own memory. So the frontend's requests, which may remove memory or a ring, wait until the stack
 * has released all of those frames.
 */
#ifndef DRIVERS_VHOST_DEVICE_H
#define DRIVERS_VHOST_DEVICE_H

#include "drivers/vhost/virtqueue.h"
#include "drivers/vm_socket.h"

#define VHOST_PAIRS_MAX 16
#define VHOST_QUEUES_MAX (2 * VHOST_PAIRS_MAX)

struct vhost_device;

/* A zeroed message is empty. */
struct vhost_message {
    struct vhost_header header;
    union vhost_payload payload; /* zeros past its size */
    struct descriptors descriptors;
    size_t received;
};

/* A virtqueue with its eventfds. Even ones lead to the guest, and odd ones come from it. */
struct vhost_queue {
    struct virtqueue ring;
    struct vhost_device *device;
    struct vhost_rx_frame *rx_frames; /* by position in the ring, while it is started and odd */
    struct vhost_vring_addr addresses;
    struct poller_watch kick; /* watched while it is started */
    int call;                 /* or -1 */
    bool is_enabled;
};

struct running_queues {
    size_t count;
    struct vhost_queue *queues[VHOST_PAIRS_MAX];
};

struct vhost_device {
    struct link_device link_device;
    struct link_queue link; /* it serves all the virtqueues */
    struct vm_socket socket;
    struct vhost_message message; /* that is being read, or waits for borrowed frames */
    const char *hang_up_reason; /* the socket has ended, and the last frames are being delivered */
    size_t frames_to_drain;
    bool needs_reset;  /* the frontend is gone, and its memory may still be borrowed */
    const char *fault; /* the peer's first protocol violation; the next poll disconnects */
    uint64_t features;
    size_t header_size;
    size_t frames_borrowed;
    void (*on_last_frame)(struct vhost_device *device); /* may be NULL, and may free the device */
    struct running_queues to_guest;
    struct running_queues from_guest;
    size_t rotation;             /* rotates which queue from the guest is served first */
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

static inline struct vhost_device *vhost_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct vhost_device, link);
}

/* ---- device.c ---- */

/* Forgets the frontend. No frame may be borrowed. */
void vhost_device_reset(struct vhost_device *device);

/* Closes the frontend's eventfds, so that only borrowed frames still need the device. */
void vhost_device_close_eventfds(struct vhost_device *device);

/* After a change: finds the queues that run, and brings the link up or down. */
void vhost_device_update(struct vhost_device *device);

/* Takes `kick`. Returns NULL, or why to disconnect. */
const char *vhost_queue_start(struct vhost_queue *queue, int kick);
void vhost_queue_stop(struct vhost_queue *queue);

static inline bool vhost_queue_is_started(const struct vhost_queue *queue)
{
    return queue->ring.used != NULL;
}

/* Interrupts the guest. */
void vhost_queue_call(const struct vhost_queue *queue);

static inline void vhost_queue_publish(struct vhost_queue *queue)
{
    if (queue->ring.finished != queue->ring.published && virtqueue_publish(&queue->ring))
        vhost_queue_call(queue);
}

static inline void vhost_publish_all(const struct running_queues *running)
{
    for (size_t i = 0; i < running->count; i++)
        vhost_queue_publish(running->queues[i]);
}

/* ---- requests.c ---- */

/* Carries out `message`, which is whole, and replies. Returns NULL, or why to disconnect. */
const char *vhost_handle_request(struct vhost_device *device);

/* ---- from_guest.c ---- */

/* A frame from the guest that the stack may still hold. */
struct vhost_rx_frame {
    struct store store;
    struct vhost_queue *queue;
    size_t slots;
};

/* Delivers up to `budget` frames, and returns how many. */
unsigned vhost_receive(struct vhost_device *device, unsigned budget);

/* ---- to_guest.c ---- */

void vhost_transmit(struct link_queue *link, struct packet_queue *packets);

/* For link_reserve_burst(): a frame that fits a chain of one buffer takes that. */
size_t vhost_reserve_burst(struct link_queue *link, struct dma_segment *frames, size_t count);

#endif
