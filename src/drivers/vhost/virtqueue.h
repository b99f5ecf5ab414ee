/*
 * The device's side of a split virtqueue (virtio 1.2, section 2.7), which the guest may change at
 * any time. Chains are used in the order in which they came, so after a crash the used index alone
 * tells the next backend where to continue.
 */
#ifndef DRIVERS_VHOST_VIRTQUEUE_H
#define DRIVERS_VHOST_VIRTQUEUE_H

#include <endian.h>
#include <stdatomic.h>

#include "buf/dma.h"
#include "drivers/vhost/guest_memory.h"

#define VIRTQUEUE_SIZE_MAX 4096

/* The most segments in one frame. This also ends a descriptor chain that loops. */
#define SG_LIST_MAX 1024

/* The guest can write all of these at any time. They are little-endian. */

struct virtq_available {
    _Atomic uint16_t flags;
    _Atomic uint16_t index;
    _Atomic uint16_t heads[]; /* and after them, the used index at which to call */
};

struct virtq_used {
    _Atomic uint16_t flags;
    _Atomic uint16_t index;
    struct vring_used_elem entries[]; /* and after them, the available index at which to kick */
};

/* The indices wrap around, and keep this order: published, finished, next, seen. */
struct virtqueue {
    const struct guest_memory *memory;
    const uint8_t *descriptors;
    struct virtq_available *available;
    struct virtq_used *used;
    uint16_t size;
    uint16_t published;
    uint16_t finished;
    uint16_t next;
    uint16_t seen;
    bool has_event_index;
    bool has_indirect;
    bool wants_kick;
};

/* The buffers of the descriptor chains that make up one frame. */
struct sg_list {
    size_t count;
    size_t length;
    size_t slots; /* how many of the ring's own descriptors they take */
    struct dma_segment segments[SG_LIST_MAX];
};

static inline void sg_list_init(struct sg_list *list)
{
    list->count = 0;
    list->length = 0;
    list->slots = 0;
}

/* Finds the rings, again after the memory changed. False if they are not all there. */
bool virtqueue_locate(struct virtqueue *queue, const struct guest_memory *memory,
                      const struct vhost_vring_addr *addresses);

/* Goes on where the used ring ends. */
void virtqueue_resume(struct virtqueue *queue);

/* The calls that return text return NULL, or else how the guest violated the protocol. */

/* Brings `seen` up to date. */
static inline const char *virtqueue_refresh(struct virtqueue *queue)
{
    const uint16_t index =
        le16toh(atomic_load_explicit(&queue->available->index, memory_order_acquire));
    const uint16_t open = (uint16_t)(index - queue->finished);
    if (open > queue->size || open < (uint16_t)(queue->seen - queue->finished))
        return "the guest offered more buffers than its queue holds";
    queue->seen = index;
    return NULL;
}

static inline bool virtqueue_has_seen_all(const struct virtqueue *queue)
{
    return le16toh(atomic_load_explicit(&queue->available->index, memory_order_relaxed)) ==
           queue->seen;
}

/* How many chains wait to be taken, according to the guest's unchecked index. */
static inline uint32_t virtqueue_count_offered(const struct virtqueue *queue)
{
    const uint16_t count = (uint16_t)(le16toh(atomic_load(&queue->available->index)) - queue->next);
    return MIN(count, queue->size);
}

static inline uint16_t virtqueue_head(const struct virtqueue *queue, uint16_t position)
{
    const _Atomic uint16_t *entry = &queue->available->heads[position & (queue->size - 1)];
    return le16toh(atomic_load_explicit(entry, memory_order_relaxed));
}

/* Adds the buffers of the chain at `head`, which must all be `writable` or all not. */
const char *virtqueue_gather(const struct virtqueue *queue, uint16_t head, bool writable,
                             struct sg_list *list);

/* Finds up to `count` next chains, as long as each is one valid buffer. It takes none. */
size_t virtqueue_peek(const struct virtqueue *queue, size_t count, bool writable, uint16_t *heads,
                      struct dma_segment *buffers);

/* Prefetches the bytes of the next `count` chains that were seen. */
void virtqueue_prefetch(const struct virtqueue *queue, size_t count, bool writable);

/*
 * The guest sees the entry once `finished` has passed it, and the queue is published. An entry is
 * often the same as a lap before, and then its line stays in both caches.
 */
static inline void virtqueue_use(struct virtqueue *queue, uint16_t position, uint16_t head,
                                 size_t length)
{
    struct vring_used_elem *place = &queue->used->entries[position & (queue->size - 1)];
    const struct vring_used_elem entry = {htole32(head), htole32((uint32_t)length)};
    if (memcmp(place, &entry, sizeof entry) != 0)
        *place = entry;
}

/* Shows the guest what has finished since the last call. Returns whether it wants a call. */
bool virtqueue_publish(struct virtqueue *queue);

/* Implements `waits_for_peer` for what was published. It is false without an event index. */
bool virtqueue_waits_for_guest(const struct virtqueue *queue, uint64_t *progress);

/* Asks for a kick when the guest offers more than was seen. False if it has already. */
bool virtqueue_enable_kicks(struct virtqueue *queue);
void virtqueue_disable_kicks(struct virtqueue *queue);

#endif
