/* A guest that writes anything into its rings and buffers, between the backend's polls. */
#include "drivers/vhost/vm.h"
#include "link/burst.h"
#include "wire/byte_order.h"

#define STEP_SIZE 8
#define QUEUE_SIZE 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Mostly near the rings, the first buffers or the end of a region, where mistakes matter. */
static uint64_t address_from(const uint8_t *bytes)
{
    static const uint64_t bases[] = {BUFFERS_AT, GUEST_BASE, GUEST_BASE + REGION_SIZE - 128,
                                     GUEST_BASE + MEMORY_SIZE - 128, UINT64_MAX - 128};
    return bases[bytes[0] % ARRAY_LENGTH(bases)] + bytes[1];
}

static struct vring_desc descriptor_from(const uint8_t *bytes)
{
    const uint32_t length = load16(bytes + 2);
    return (struct vring_desc){address_from(bytes), bytes[4] & 0x80 ? length << 16 : length,
                               bytes[4] & 7, bytes[5] % (QUEUE_SIZE + 1)};
}

static void let_go(struct socket_fixture *fixture, bool echoes)
{
    struct packet *packet = packet_queue_pop(&fixture->received);
    if (!packet)
        return;
    assert_in_range(packet->chain.length, 1, LINK_FRAME_MAX);
    (void)chain_checksum(fixture->pool, &packet->chain, 0);
    if (echoes)
        link_send(fixture->link, packet);
    else
        packet_free(fixture->pool, packet);
}

/* Sends the frames back, as a switch with a port of its own would. */
static size_t echo_burst(void *upper, const struct dma_segment *frames, size_t count)
{
    struct dma_segment rooms[BURST_FRAMES];
    (void)upper;
    memcpy(rooms, frames, count * sizeof *rooms);
    const size_t reserved = link_reserve_burst(vm.fixture.link, rooms, count);
    for (size_t i = 0; i < reserved; i++)
        memmove(rooms[i].data, frames[i].data, frames[i].length);
    return reserved;
}

static void take_step(const uint8_t *step, unsigned queues)
{
    struct socket_fixture *fixture = &vm.fixture;
    const unsigned index = step[0] % queues;
    struct vring *ring = &vm.queues[index].ring;
    const struct vring_desc descriptor = descriptor_from(step + 2);
    switch (step[0] / MACHINE_QUEUES % 8) {
    case 0:
        ring->desc[step[1] % QUEUE_SIZE] = descriptor;
        break;
    case 1:
        memcpy(guest_bytes(BUFFERS_AT) + step[1] % 8 * sizeof descriptor, &descriptor,
               sizeof descriptor);
        break;
    case 2:
        memcpy(guest_bytes(BUFFERS_AT) + step[1], step + 2, STEP_SIZE - 2);
        break;
    case 3:
        guest_offer(index, step[1] % (QUEUE_SIZE + 1));
        break;
    case 4:
        ring->avail->idx += load16(step + 1);
        break;
    case 5:
        link_send(fixture->link, fixture_numbered_frame(fixture, load16(step + 1) % 4096 + 1, 0));
        break;
    case 6:
        let_go(fixture, step[1] & 1);
        break;
    default:
        link_poll(fixture->link, 1 + step[1] % 8);
        link_flush(fixture->link);
        link_prepare_sleep(fixture->link);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    vm_init();
    vm.queue_size = QUEUE_SIZE;
    vm.features ^= (data[0] & 1 ? FEATURE(VIRTIO_RING_F_EVENT_IDX) : 0) |
                   (data[0] & 2 ? FEATURE(VIRTIO_NET_F_MRG_RXBUF) : 0) |
                   (data[0] & 4 ? FEATURE(VIRTIO_F_VERSION_1) : 0) |
                   (data[0] & 8 ? FEATURE(VIRTIO_NET_F_GUEST_CSUM) : 0);
    const unsigned queues = data[0] & 16 ? 2 : MACHINE_QUEUES;
    vm_start(queues);
    vm.fixture.link->receive_burst = data[0] & 32 ? echo_burst : NULL;
    for (size_t at = 1; at + STEP_SIZE <= size; at += STEP_SIZE)
        take_step(data + at, queues);
    assert_true(vm.fixture.link->device->up || vm.fixture.link->device->down_reason[0]);
    vm_finish();
    return 0;
}
