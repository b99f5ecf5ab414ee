/* The guest's virtio-net driver. */
#include <sys/eventfd.h>

#include "drivers/vhost/vm.h"

uint8_t *guest_bytes(uint64_t address)
{
    return vm.memory + (address - GUEST_BASE);
}

uint64_t guest_allocate(size_t size)
{
    if (vm.next_buffer + size > GUEST_BASE + MEMORY_SIZE)
        vm.next_buffer = BUFFERS_AT;
    const uint64_t address = vm.next_buffer;
    vm.next_buffer += (size + 31) / 16 * 16; /* with a gap, so that no two buffers touch */
    return address;
}

uint16_t guest_describe(unsigned index, uint64_t address, size_t length, unsigned flags)
{
    struct guest_queue *queue = &vm.queues[index];
    const uint16_t place = queue->next_descriptor;
    queue->next_descriptor = (uint16_t)((place + 1) % queue->ring.num);
    queue->ring.desc[place] =
        (struct vring_desc){address, (uint32_t)length, (uint16_t)flags, queue->next_descriptor};
    return place;
}

bool guest_offer(unsigned index, uint16_t head)
{
    const struct guest_queue *queue = &vm.queues[index];
    const struct vring *ring = &queue->ring;
    const uint16_t old = ring->avail->idx;
    ring->avail->ring[old % ring->num] = head;
    ring->avail->idx++;
    const bool kicks = vm.features & FEATURE(VIRTIO_RING_F_EVENT_IDX)
                           ? vring_need_event(vring_avail_event(ring), ring->avail->idx, old)
                           : !(ring->used->flags & VRING_USED_F_NO_NOTIFY);
    if (kicks)
        assert_int_equal(eventfd_write(queue->kick, 1), 0);
    return kicks;
}

uint16_t guest_send(unsigned index, size_t length, unsigned number)
{
    const uint64_t address = guest_allocate(HEADER_SIZE + length);
    memset(guest_bytes(address), 0, HEADER_SIZE);
    numbered_fill(guest_bytes(address) + HEADER_SIZE, length, number);
    const uint16_t head = guest_describe(index, address, HEADER_SIZE + length, 0);
    guest_offer(index, head);
    return head;
}

uint16_t guest_post(unsigned index, size_t size)
{
    const uint16_t head = guest_describe(index, guest_allocate(size), size, VRING_DESC_F_WRITE);
    guest_offer(index, head);
    return head;
}

size_t guest_count_used(unsigned index)
{
    const struct guest_queue *queue = &vm.queues[index];
    return (uint16_t)(queue->ring.used->idx - queue->used_seen);
}

struct vring_used_elem guest_take_used(unsigned index)
{
    struct guest_queue *queue = &vm.queues[index];
    assert_true(guest_count_used(index) > 0);
    return queue->ring.used->ring[queue->used_seen++ % queue->ring.num];
}

size_t guest_receive(unsigned index, struct virtio_net_hdr_v1 *header, uint8_t *frame)
{
    size_t length = 0;
    header->num_buffers = 1;
    for (unsigned i = 0; i < header->num_buffers; i++) {
        const struct vring_used_elem used = guest_take_used(index);
        const struct vring_desc *descriptor = &vm.queues[index].ring.desc[used.id];
        const size_t skipped = i ? 0 : HEADER_SIZE;
        assert_in_range(used.len, skipped + 1, descriptor->len);
        memcpy(header, guest_bytes(descriptor->addr), skipped);
        memcpy(frame + length, guest_bytes(descriptor->addr) + skipped, used.len - skipped);
        length += used.len - skipped;
    }
    return length;
}

bool guest_was_called(unsigned index)
{
    eventfd_t count;
    return eventfd_read(vm.queues[index].call, &count) == 0;
}
