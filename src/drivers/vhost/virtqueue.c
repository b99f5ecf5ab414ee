#include "drivers/vhost/virtqueue.h"

/* A table of descriptors: the ring's own, or an indirect one, which may lie at any address. */
struct descriptor_table {
    const uint8_t *base;
    size_t count;
};

bool virtqueue_locate(struct virtqueue *queue, const struct guest_memory *memory,
                      const struct vhost_vring_addr *addresses)
{
    const size_t size = queue->size;
    const size_t event = queue->has_event_index ? sizeof(uint16_t) : 0;
    queue->memory = memory;
    queue->descriptors = guest_memory_find_ring(memory, addresses->desc_user_addr,
                                                size * sizeof(struct vring_desc), 1);
    queue->available =
        guest_memory_find_ring(memory, addresses->avail_user_addr,
                               sizeof *queue->available + size * sizeof(uint16_t) + event,
                               _Alignof(struct virtq_available));
    queue->used =
        guest_memory_find_ring(memory, addresses->used_user_addr,
                               sizeof *queue->used + size * sizeof(struct vring_used_elem) + event,
                               _Alignof(struct virtq_used));
    return queue->descriptors && queue->available && queue->used;
}

void virtqueue_resume(struct virtqueue *queue)
{
    const uint16_t index = le16toh(atomic_load_explicit(&queue->used->index, memory_order_relaxed));
    queue->published = queue->finished = queue->next = queue->seen = index;
    queue->wants_kick = true;
    virtqueue_disable_kicks(queue);
}

/* The fence keeps the compiler from reading the guest's bytes again in place of the copy. */
static inline struct vring_desc read_descriptor(const uint8_t *table, size_t index)
{
    struct vring_desc copy;
    memcpy(&copy, table + index * sizeof copy, sizeof copy);
    atomic_signal_fence(memory_order_seq_cst);
    return (struct vring_desc){le64toh(copy.addr), le32toh(copy.len), le16toh(copy.flags),
                               le16toh(copy.next)};
}

/* A buffer may run on from one region into the next. */
static inline const char *add_buffer(struct sg_list *list, const struct guest_memory *memory,
                                     uint64_t address, uint32_t length)
{
    do {
        uint64_t room = 0;
        uint8_t *data = guest_memory_find(memory, address, &room);
        if (!data && length)
            return "the guest named a buffer outside its memory";
        if (list->count == SG_LIST_MAX)
            return "the guest's descriptors form a loop, or a frame of over 1,024 pieces";
        const uint32_t part = (uint32_t)MIN(length, room);
        list->segments[list->count++] = (struct dma_segment){data, part};
        list->length += part;
        address += part;
        length -= part;
    } while (length);
    return NULL;
}

static const char *enter_indirect(const struct virtqueue *queue, struct vring_desc descriptor,
                                  struct descriptor_table *table)
{
    uint64_t room = 0;
    if (!queue->has_indirect || (descriptor.flags & VRING_DESC_F_NEXT))
        return "the guest used an indirect descriptor where none is allowed";
    table->base = guest_memory_find(queue->memory, descriptor.addr, &room);
    table->count = descriptor.len / sizeof descriptor;
    if (!table->base || descriptor.len > room)
        return "the guest named an indirect table outside its memory";
    return descriptor.len % sizeof descriptor
               ? "the guest named a torn indirect table, whose last descriptor is incomplete"
               : NULL;
}

const char *virtqueue_gather(const struct virtqueue *queue, uint16_t head, bool writable,
                             struct sg_list *list)
{
    struct descriptor_table table = {queue->descriptors, queue->size};
    bool is_indirect = false;
    for (size_t index = head;;) {
        if (index >= table.count)
            return "the guest named a descriptor outside its table";
        const struct vring_desc descriptor = read_descriptor(table.base, index);
        const char *fault;
        list->slots += !is_indirect;
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            fault = is_indirect ? "the guest nested indirect descriptors"
                                : enter_indirect(queue, descriptor, &table);
            if (fault)
                return fault;
            is_indirect = true;
            index = 0;
            continue;
        }
        if (((descriptor.flags & VRING_DESC_F_WRITE) != 0) != writable)
            return "the guest offered a buffer for the wrong direction";
        fault = add_buffer(list, queue->memory, descriptor.addr, descriptor.len);
        if (fault || !(descriptor.flags & VRING_DESC_F_NEXT))
            return fault;
        index = descriptor.next;
    }
}

size_t virtqueue_peek(const struct virtqueue *queue, size_t count, bool writable, uint16_t *heads,
                      struct dma_segment *buffers)
{
    const struct virtqueue ring = *queue;
    const uint16_t flags = writable ? VRING_DESC_F_WRITE : 0;
    count = MIN(count, (uint16_t)(ring.seen - ring.next));
    for (size_t i = 0; i < count; i++) {
        heads[i] = virtqueue_head(&ring, (uint16_t)(ring.next + i));
        PREFETCH(ring.descriptors + (heads[i] & (ring.size - 1U)) * sizeof(struct vring_desc));
    }
    for (size_t i = 0; i < count; i++) {
        if (heads[i] >= ring.size)
            return i;
        const struct vring_desc descriptor = read_descriptor(ring.descriptors, heads[i]);
        uint64_t room = 0;
        uint8_t *data = guest_memory_find(ring.memory, descriptor.addr, &room);
        if (!data || descriptor.len > room || descriptor.flags != flags)
            return i;
        buffers[i] = (struct dma_segment){data, descriptor.len};
    }
    return count;
}

void virtqueue_prefetch(const struct virtqueue *queue, size_t count, bool writable)
{
    const size_t mask = queue->size - 1U;
    count = MIN(count, (uint16_t)(queue->seen - queue->next));
    for (size_t i = 0; i < count; i++) {
        const size_t head = virtqueue_head(queue, (uint16_t)(queue->next + i)) & mask;
        uint64_t room;
        const uint8_t *data =
            guest_memory_find(queue->memory, read_descriptor(queue->descriptors, head).addr, &room);
        if (!data || room <= CACHE_LINE)
            continue;
        if (writable) {
            PREFETCH_TO_WRITE(data);
            PREFETCH_TO_WRITE(data + CACHE_LINE);
        } else {
            PREFETCH(data + CACHE_LINE / 2);
        }
    }
}

bool virtqueue_publish(struct virtqueue *queue)
{
    const uint16_t count = (uint16_t)(queue->finished - queue->published);
    queue->published = queue->finished;
    atomic_store_explicit(&queue->used->index, htole16(queue->published), memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
    const _Atomic uint16_t *word =
        queue->has_event_index ? &queue->available->heads[queue->size] : &queue->available->flags;
    const uint16_t wanted = le16toh(atomic_load_explicit(word, memory_order_relaxed));
    if (queue->has_event_index)
        return (uint16_t)(queue->published - wanted - 1) < count;
    return !(wanted & VRING_AVAIL_F_NO_INTERRUPT);
}

/* A guest that has taken all asks to be called at the next entry. */
bool virtqueue_waits_for_guest(const struct virtqueue *queue, uint64_t *progress)
{
    *progress += atomic_load(&queue->available->index);
    if (!queue->has_event_index)
        return false;
    const uint16_t event = le16toh(atomic_load(&queue->available->heads[queue->size]));
    *progress += (uint64_t)event << 16;
    return event != queue->published;
}

bool virtqueue_enable_kicks(struct virtqueue *queue)
{
    _Atomic uint16_t *event = (void *)(queue->used->entries + queue->size);
    if (queue->has_event_index)
        atomic_store_explicit(event, htole16(queue->seen), memory_order_relaxed);
    else
        atomic_store_explicit(&queue->used->flags, 0, memory_order_relaxed);
    queue->wants_kick = true;
    atomic_thread_fence(memory_order_seq_cst);
    return virtqueue_has_seen_all(queue);
}

/* With an event index, kicks stop by themselves once the guest has passed it. */
void virtqueue_disable_kicks(struct virtqueue *queue)
{
    if (!queue->wants_kick)
        return;
    queue->wants_kick = false;
    const uint16_t flags = queue->has_event_index ? 0 : VRING_USED_F_NO_NOTIFY;
    atomic_store_explicit(&queue->used->flags, htole16(flags), memory_order_relaxed);
}
