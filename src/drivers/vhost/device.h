/*
 * The virtio-net device behind a vhost-user link. The guest's frames are delivered in place, in its
 * own memory. So the frontend's requests, which may remove memory or a ring, wait until the stack
 * has released all of those frames.
 *
 * With several links (vhost.h), only control.c changes the device, while no other thread runs. In
 * between, each link keeps to its own state and virtqueues, or takes a shared virtqueue's lock.
 */
#ifndef DRIVERS_VHOST_DEVICE_H
#define DRIVERS_VHOST_DEVICE_H

#include <pthread.h>

#include "drivers/vhost/vhost.h"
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
    struct vhost_link *owner;         /* watches its kick, while it is started */
    struct vhost_rx_frame *rx_frames; /* by position in the ring, while it is started and odd */
    struct vhost_vring_addr addresses;
    struct poller_watch kick; /* watched while it is started */
    int call;                 /* or -1 */
    bool is_enabled;
    bool is_shared;        /* several links use it */
    pthread_mutex_t mutex; /* then for all of an even `ring`, or `finished` and `published` */
};

struct running_queues {
    size_t count;
    struct vhost_queue *queues[VHOST_PAIRS_MAX];
};

/* What one stack has of the device. */
struct vhost_link {
    struct link_device link_device;
    struct link_queue link_queue;
    struct vhost_device *device;
    struct poller *poller;
    const char *fault; /* the peer's first protocol violation, which disconnects it */
    size_t frames_borrowed;
    size_t frames_to_drain;
    void (*on_last_frame)(struct vhost_link *link); /* may be NULL, and may free the link */
    bool is_awaited;                                /* control work waits for its frames */
    bool has_requested_control;

    struct running_queues to_guest;
    struct vhost_queue *starved;     /* a frame waits for more of its buffers */
    uint16_t starved_at;             /* that queue's `seen` at the time */
    struct poller_watch shared_kick; /* a duplicate, while it sends on another link's queue */

    struct running_queues from_guest;
    size_t rotation;      /* rotates which queue from the guest is served first */
    uint32_t unpublished; /* a bit for each queue in which it has finished frames */
    struct vhost_rx_frame *delivering;
    struct vhost_rx_frame *_Atomic passed; /* by other links, the newest first */
    struct vhost_rx_frame *arrived;        /* taken from there, the oldest first */
};

struct vhost_device {
    struct vhost_link first;
    struct vhost_link *links[VHOST_PAIRS_MAX];
    size_t link_count;
    struct vhost_sharing *sharing; /* may be NULL */
    unsigned pair_count;           /* that the frontend had named when it first started a queue */
    bool has_started;
    struct vm_socket socket;      /* the first link's thread sets its flags */
    struct vhost_message message; /* that is being read, or waits for borrowed frames */
    const char *hang_up_reason; /* the socket has ended, and the last frames are being delivered */
    bool needs_reset;           /* the frontend is gone, and its memory may still be borrowed */
    bool awaits_links;
    uint64_t features;
    size_t header_size;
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

static inline struct vhost_link *vhost_of(struct link_queue *link_queue)
{
    return CONTAINER_OF(link_queue, struct vhost_link, link_queue);
}

static inline bool vhost_has_failed(const struct vhost_link *link)
{
    return link->device->socket.fd >= 0 && (link->fault || link->device->memory.lost);
}

static inline bool vhost_has_passed_frames(const struct vhost_link *link)
{
    return link->arrived || link->passed;
}

static inline void vhost_queue_init(struct vhost_queue *queue, struct vhost_device *device)
{
    *queue = (struct vhost_queue){.device = device, .call = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

static inline void vhost_queue_lock(struct vhost_queue *queue)
{
    if (queue->is_shared)
        pthread_mutex_lock(&queue->mutex);
}

static inline void vhost_queue_unlock(struct vhost_queue *queue)
{
    if (queue->is_shared)
        pthread_mutex_unlock(&queue->mutex);
}

/* ---- control.c ---- */

/* Whether the link's poll is to call vhost_start_control(). */
bool vhost_wants_control(const struct vhost_link *link);

/* Does one step of the control work, or requests that if the device is shared. */
void vhost_start_control(struct vhost_link *link);

void vhost_hang_up(struct vhost_device *device);

/* ---- device.c ---- */

/* Forgets the frontend. No frame may be borrowed. */
void vhost_device_reset(struct vhost_device *device);

/* Closes the frontend's eventfds, so that only borrowed frames still need the device. */
void vhost_device_close_eventfds(struct vhost_device *device);

/* Closes the kicks that the link watches, and leaves it no queue. */
void vhost_link_stop(struct vhost_link *link);

/* After a change: divides the queues that run among the links, and brings those up or down. */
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

/* The caller has not locked it. */
static inline void vhost_queue_publish(struct vhost_queue *queue)
{
    vhost_queue_lock(queue);
    const bool wants_call =
        queue->ring.finished != queue->ring.published && virtqueue_publish(&queue->ring);
    vhost_queue_unlock(queue);
    if (wants_call)
        vhost_queue_call(queue);
}

/* ---- requests.c ---- */

/* Carries out `message`, which is whole, and replies. Returns NULL, or why to disconnect. */
const char *vhost_handle_request(struct vhost_device *device);

/* ---- from_guest.c ---- */

/* A frame from the guest that the stack may still hold. */
struct vhost_rx_frame {
    struct store store;
    struct vhost_queue *queue;
    struct vhost_link *holder;
    struct vhost_link *passes_to; /* or NULL */
    struct vhost_rx_frame *next;  /* among those that were passed to a link */
    uint32_t slots;               /* that count in the holder's budget */
    uint16_t head;
    bool is_released; /* and waits for an older one; the queue's lock covers this */
};

/* Both deliver up to `budget` frames, and return how many. */
unsigned vhost_receive(struct vhost_link *link, unsigned budget);
unsigned vhost_receive_passed(struct vhost_link *link, unsigned budget);

/* Shows the guest the frames that the link has finished. */
void vhost_publish_received(struct vhost_link *link);

/* ---- to_guest.c ---- */

void vhost_transmit(struct link_queue *link_queue, struct packet_queue *packets);

/* For a link that is starved: returns whether that has ended. */
bool vhost_check_starved(struct vhost_link *link);

/* For a link that is starved: asks for a kick. False if more buffers have come already. */
bool vhost_await_buffers(struct vhost_link *link);

/* For link_reserve_burst(): a frame that fits a chain of one buffer takes that. */
size_t vhost_reserve_burst(struct link_queue *link_queue, struct dma_segment *frames, size_t count);

#endif
