/* The life cycle of the simulated virtual machine, and its vhost-user frontend. */
#include "drivers/vhost/vm.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

struct vm vm;

void vm_init(void)
{
    vm = (struct vm){
        .features = FEATURE(VHOST_F_PROTOCOL_FEATURES) | FEATURE(VIRTIO_F_VERSION_1) |
                    FEATURE(VIRTIO_NET_F_MRG_RXBUF) | FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |
                    FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM) |
                    FEATURE(VIRTIO_NET_F_GUEST_TSO4) | FEATURE(VIRTIO_NET_F_HOST_TSO4),
        .queue_size = 64,
        .socket = -1,
        .next_buffer = BUFFERS_AT,
    };
    socket_fixture_init(&vm.fixture);
    vm.fixture.settings.mtu = LINK_MTU_MAX;
    list_init(&vm.guard.mappings);
    vm.memory_fd = memfd_create("guest", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(vm.memory_fd, MEMORY_SIZE), 0);
    vm.memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, vm.memory_fd, 0);
    assert_true(vm.memory != MAP_FAILED);
    for (size_t i = 0; i < MACHINE_QUEUES; i++) {
        vm.queues[i].kick = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        vm.queues[i].call = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    }
}

void vm_finish(void)
{
    for (size_t i = 0; i < MACHINE_QUEUES; i++) {
        close(vm.queues[i].kick);
        close(vm.queues[i].call);
    }
    if (vm.socket >= 0)
        close(vm.socket);
    close(vm.memory_fd);
    munmap(vm.memory, MEMORY_SIZE);
    socket_fixture_finish(&vm.fixture);
    assert_true(list_is_empty(&vm.guard.mappings));
}

void vm_open_link(struct guard *guard)
{
    struct socket_fixture *fixture = &vm.fixture;
    struct sheaf_error error;
    struct link_queue *link;
    if (vhost_link_open(fixture->pool, fixture->poller, guard, &fixture->place, &fixture->settings,
                        &link, &error))
        fail_msg("%s", error.text);
    fixture_set_link(fixture, link);
}

int vm_prepared(void **state)
{
    (void)state;
    vm_init();
    return 0;
}

int vm_running(void **state)
{
    vm_prepared(state);
    vm_start(2);
    return 0;
}

int vm_finished(void **state)
{
    (void)state;
    vm_finish();
    return 0;
}

void vm_connect(void)
{
    if (!vm.fixture.link)
        vm_open_link(&vm.guard);
    if (vm.socket >= 0)
        close(vm.socket);
    vm.socket = unix_connect(&vm.fixture.address, SOCK_STREAM);
    assert_true(vm.socket >= 0);
    fixture_run_until_idle(&vm.fixture);
}

/* A link that has closed takes no more, which the test sees in other ways. */
void vm_send(uint32_t request, const void *payload, size_t size, int fd, size_t fd_count)
{
    const struct vhost_header header = {request, VHOST_VERSION, (uint32_t)size};
    struct descriptors descriptors = {fd_count, {0}};
    for (size_t i = 0; i < fd_count; i++)
        descriptors.fds[i] = fd;
    (void)unix_send(vm.socket, &header, sizeof header, &descriptors);
    if (size)
        (void)unix_send(vm.socket, payload, size, NULL);
    fixture_run_until_idle(&vm.fixture);
}

void vm_send_number(uint32_t request, uint64_t number)
{
    vm_send(request, &number, sizeof number, -1, 0);
}

void vm_send_state(uint32_t request, uint32_t index, uint32_t value)
{
    const struct vhost_vring_state state = {index, value};
    vm_send(request, &state, sizeof state, -1, 0);
}

bool vm_read_reply(uint32_t request, union vhost_payload *reply)
{
    struct vhost_header header;
    const ssize_t length = read(vm.socket, &header, sizeof header);
    if (length < 0 && errno == EAGAIN)
        return false;
    assert_int_equal(length, sizeof header);
    assert_int_equal(header.request, request);
    assert_int_equal(header.flags, VHOST_VERSION | VHOST_REPLY);
    assert_int_equal(header.size, 8);
    assert_int_equal(read(vm.socket, reply, sizeof *reply), 8);
    return true;
}

uint64_t vm_ask(uint32_t request)
{
    union vhost_payload reply = {0};
    vm_send(request, NULL, 0, -1, 0);
    assert_true(vm_read_reply(request, &reply));
    return reply.number;
}

struct vhost_memory_table vm_table(void)
{
    struct vhost_memory_table table = {.count = 2};
    for (size_t i = 0; i < table.count; i++) {
        const size_t offset = i * REGION_SIZE;
        table.regions[i] = (struct vhost_region){GUEST_BASE + offset, REGION_SIZE,
                                                 (uintptr_t)vm.memory + offset, offset};
    }
    return table;
}

void vm_send_memory(const struct vhost_memory_table *table)
{
    vm_send(VHOST_SET_MEM_TABLE, table, sizeof *table, vm.memory_fd, table->count);
}

struct vhost_vring_addr vm_addresses(unsigned index)
{
    struct vring *ring = &vm.queues[index].ring;
    vring_init(ring, vm.queue_size, vm.memory + index * RING_ROOM, 4096);
    return (struct vhost_vring_addr){.index = index,
                                     .desc_user_addr = (uintptr_t)ring->desc,
                                     .used_user_addr = (uintptr_t)ring->used,
                                     .avail_user_addr = (uintptr_t)ring->avail};
}

void vm_negotiate(void)
{
    const struct vhost_memory_table table = vm_table();
    vm_connect();
    vm_send_number(VHOST_SET_FEATURES, vm.features & vm_ask(VHOST_GET_FEATURES));
    vm_send(VHOST_SET_OWNER, NULL, 0, -1, 0);
    vm_send_memory(&table);
}

void vm_start_queue(unsigned index)
{
    const struct guest_queue *queue = &vm.queues[index];
    const struct vhost_vring_addr addresses = vm_addresses(index);
    const uint64_t number = index;
    vm_send_state(VHOST_SET_VRING_NUM, index, vm.queue_size);
    vm_send_state(VHOST_SET_VRING_BASE, index, queue->ring.used->idx);
    vm_send(VHOST_SET_VRING_ADDR, &addresses, sizeof addresses, -1, 0);
    vm_send(VHOST_SET_VRING_KICK, &number, sizeof number, queue->kick, 1);
    vm_send(VHOST_SET_VRING_CALL, &number, sizeof number, queue->call, 1);
    if (vm.features & FEATURE(VHOST_F_PROTOCOL_FEATURES))
        vm_send_state(VHOST_SET_VRING_ENABLE, index, 1);
}

void vm_start(unsigned queues)
{
    vm_negotiate();
    for (unsigned i = 0; i < queues; i++) {
        vm_start_queue(i);
        guest_was_called(i);
    }
    assert_true(vm.fixture.link->device->up);
}
