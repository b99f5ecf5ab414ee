/* The machine's life, and its frontend. */
#include "drivers/vhost/machine.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

struct machine machine;

void machine_init(void)
{
    machine = (struct machine){
        .features = FEATURE(VHOST_F_PROTOCOL_FEATURES) | FEATURE(VIRTIO_F_VERSION_1) |
                    FEATURE(VIRTIO_NET_F_MRG_RXBUF) | FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |
                    FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM) |
                    FEATURE(VIRTIO_NET_F_GUEST_TSO4) | FEATURE(VIRTIO_NET_F_HOST_TSO4),
        .queue_size = 64,
        .socket = -1,
        .next_buffer = BUFFERS_AT,
    };
    fixture_init(&machine.fixture);
    machine.fixture.settings.mtu = LINK_MTU_MAX;
    list_init(&machine.guard.mappings);
    machine.memory_fd = memfd_create("guest", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(machine.memory_fd, MEMORY_SIZE), 0);
    machine.memory =
        mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, machine.memory_fd, 0);
    assert_true(machine.memory != MAP_FAILED);
    for (size_t i = 0; i < MACHINE_QUEUES; i++) {
        machine.queues[i].kick = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        machine.queues[i].call = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    }
}

void machine_finish(void)
{
    for (size_t i = 0; i < MACHINE_QUEUES; i++) {
        close(machine.queues[i].kick);
        close(machine.queues[i].call);
    }
    if (machine.socket >= 0)
        close(machine.socket);
    close(machine.memory_fd);
    munmap(machine.memory, MEMORY_SIZE);
    fixture_finish(&machine.fixture);
    assert_true(list_is_empty(&machine.guard.mappings));
}

void machine_open_link(struct guard *guard)
{
    struct socket_fixture *fixture = &machine.fixture;
    struct sheaf_error error;
    struct link_queue *link;
    if (vhost_link_open(fixture->pool, fixture->poller, guard, &fixture->place, &fixture->settings,
                        &link, &error))
        fail_msg("%s", error.text);
    fixture_set_link(fixture, link);
}

int machine_prepared(void **state)
{
    (void)state;
    machine_init();
    return 0;
}

int machine_running(void **state)
{
    machine_prepared(state);
    machine_start(2);
    return 0;
}

int machine_finished(void **state)
{
    (void)state;
    machine_finish();
    return 0;
}

void machine_call(void)
{
    if (!machine.fixture.link)
        machine_open_link(&machine.guard);
    if (machine.socket >= 0)
        close(machine.socket);
    machine.socket = unix_connect(&machine.fixture.address, SOCK_STREAM);
    assert_true(machine.socket >= 0);
    fixture_run_until_idle(&machine.fixture);
}

/* A link that has closed takes no more, which the test sees in other ways. */
void machine_tell(uint32_t request, const void *payload, size_t size, int fd, size_t fd_count)
{
    const struct vhost_header header = {request, VHOST_VERSION, (uint32_t)size};
    struct descriptors descriptors = {fd_count, {0}};
    for (size_t i = 0; i < fd_count; i++)
        descriptors.fds[i] = fd;
    (void)unix_send(machine.socket, &header, sizeof header, &descriptors);
    if (size)
        (void)unix_send(machine.socket, payload, size, NULL);
    fixture_run_until_idle(&machine.fixture);
}

void machine_tell_number(uint32_t request, uint64_t number)
{
    machine_tell(request, &number, sizeof number, -1, 0);
}

void machine_tell_state(uint32_t request, uint32_t index, uint32_t value)
{
    const struct vhost_ring_state state = {index, value};
    machine_tell(request, &state, sizeof state, -1, 0);
}

bool machine_read_reply(uint32_t request, union vhost_payload *reply)
{
    struct vhost_header header;
    const ssize_t length = read(machine.socket, &header, sizeof header);
    if (length < 0 && errno == EAGAIN)
        return false;
    assert_int_equal(length, sizeof header);
    assert_int_equal(header.request, request);
    assert_int_equal(header.flags, VHOST_VERSION | VHOST_REPLY);
    assert_int_equal(header.size, 8);
    assert_int_equal(read(machine.socket, reply, sizeof *reply), 8);
    return true;
}

uint64_t machine_ask(uint32_t request)
{
    union vhost_payload reply = {0};
    machine_tell(request, NULL, 0, -1, 0);
    assert_true(machine_read_reply(request, &reply));
    return reply.number;
}

struct vhost_memory_table machine_table(void)
{
    struct vhost_memory_table table = {.count = 2};
    for (size_t i = 0; i < table.count; i++) {
        const size_t offset = i * REGION_SIZE;
        table.regions[i] = (struct vhost_region){GUEST_BASE + offset, REGION_SIZE,
                                                 (uintptr_t)machine.memory + offset, offset};
    }
    return table;
}

void machine_tell_memory(const struct vhost_memory_table *table)
{
    machine_tell(VHOST_SET_MEM_TABLE, table, sizeof *table, machine.memory_fd, table->count);
}

struct vhost_ring_addresses machine_addresses(unsigned index)
{
    struct vring *ring = &machine.queues[index].ring;
    vring_init(ring, machine.queue_size, machine.memory + index * RING_ROOM, 4096);
    return (struct vhost_ring_addresses){.index = index,
                                         .descriptors = (uintptr_t)ring->desc,
                                         .used = (uintptr_t)ring->used,
                                         .available = (uintptr_t)ring->avail};
}

void machine_greet(void)
{
    const struct vhost_memory_table table = machine_table();
    machine_call();
    machine_tell_number(VHOST_SET_FEATURES, machine.features & machine_ask(VHOST_GET_FEATURES));
    machine_tell(VHOST_SET_OWNER, NULL, 0, -1, 0);
    machine_tell_memory(&table);
}

void machine_start_queue(unsigned index)
{
    const struct guest_queue *queue = &machine.queues[index];
    const struct vhost_ring_addresses addresses = machine_addresses(index);
    const uint64_t number = index;
    machine_tell_state(VHOST_SET_VRING_NUM, index, machine.queue_size);
    machine_tell_state(VHOST_SET_VRING_BASE, index, queue->ring.used->idx);
    machine_tell(VHOST_SET_VRING_ADDR, &addresses, sizeof addresses, -1, 0);
    machine_tell(VHOST_SET_VRING_KICK, &number, sizeof number, queue->kick, 1);
    machine_tell(VHOST_SET_VRING_CALL, &number, sizeof number, queue->call, 1);
    if (machine.features & FEATURE(VHOST_F_PROTOCOL_FEATURES))
        machine_tell_state(VHOST_SET_VRING_ENABLE, index, 1);
}

void machine_start(unsigned queues)
{
    machine_greet();
    for (unsigned i = 0; i < queues; i++) {
        machine_start_queue(i);
        guest_was_called(i);
    }
    assert_true(machine.fixture.link->device->up);
}
