/* The frontend's requests, and the life of a connection. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "drivers/vhost/vm.h"

static struct socket_fixture *const fixture = &vm.fixture;

static void assert_carries_a_frame(void)
{
    guest_send(FROM_GUEST, 77, 7);
    fixture_run_until_idle(fixture);
    fixture_expect_frame(fixture, 77, 7);
}

TEST(settings_withdraw_features)
{
    fixture->settings.segmentation = false;
    vm_start(2);
    const uint64_t features = vm_ask(VHOST_GET_FEATURES);
    assert_true(features & FEATURE(VIRTIO_NET_F_CSUM));
    assert_false(features & (FEATURE(VIRTIO_NET_F_HOST_TSO4) | FEATURE(VIRTIO_NET_F_GUEST_TSO6)));
    assert_int_equal(fixture->link->device->caps.offloads, LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6);
}

TEST(the_link_takes_the_guests_smaller_mtu)
{
    vm_send_number(VHOST_NET_SET_MTU, 9000);
    assert_int_equal(fixture->link->device->caps.mtu, 9000);
}

TEST(a_message_may_come_byte_by_byte_and_be_acknowledged)
{
    const uint32_t words[] = {VHOST_SET_VRING_ENABLE, VHOST_VERSION | VHOST_NEEDS_REPLY, 8, 0, 0};
    union vhost_payload reply = {1};
    vm_send_number(VHOST_SET_PROTOCOL_FEATURES, vm_ask(VHOST_GET_PROTOCOL_FEATURES));
    for (size_t i = 0; i < sizeof words; i++) {
        assert_true(fixture->link->device->up);
        assert_int_equal(write(vm.socket, (const char *)words + i, 1), 1);
        fixture_run_until_idle(fixture);
    }
    assert_true(vm_read_reply(VHOST_SET_VRING_ENABLE, &reply));
    assert_int_equal(reply.number, 0);
    fixture_assert_down(fixture, "stopped its network device");
}

TEST(frames_that_a_killed_machine_had_published_are_delivered)
{
    guest_send(FROM_GUEST, 60, 1);
    assert_int_equal(shutdown(vm.socket, SHUT_WR), 0);
    fixture_run_until_idle(fixture);
    fixture_assert_down(fixture, "closed the socket");
    assert_int_equal(fixture->link->lost_peer, LINK_PEER_HOST);
    fixture_expect_frame(fixture, 60, 1);
}

static void let_time_pass(void)
{
    for (unsigned step = 0; step < 3; step++) {
        pool_fixture_advance(&fixture->pool_fixture, SECOND);
        fixture_run_until_idle(fixture);
    }
}

TEST(a_machine_is_paused_while_it_leaves_frames_in_its_buffers_or_stops_its_queue)
{
    const struct vring *ring = &vm.queues[TO_GUEST].ring;
    vm.features |= FEATURE(VIRTIO_RING_F_EVENT_IDX);
    vm_start(2);
    guest_post(TO_GUEST, 2048);
    guest_post(TO_GUEST, 2048);
    link_send(fixture->link, fixture_numbered_frame(fixture, 60, 1));
    link_flush(fixture->link);
    let_time_pass();
    assert_true(fixture->link->device->up && fixture->link->peer_paused);
    vring_used_event(ring) = 1;
    let_time_pass();
    assert_false(fixture->link->peer_paused);

    vm_send_state(VHOST_GET_VRING_BASE, TO_GUEST, 0);
    let_time_pass();
    assert_true(!fixture->link->device->up && fixture->link->peer_paused);
    assert_int_equal(fixture->link->lost_peer, LINK_PEER_UNKNOWN);
}

TEST(a_ring_stops_only_once_its_frames_are_back)
{
    union vhost_payload reply = {0};
    guest_send(FROM_GUEST, 60, 1);
    fixture_run_until_idle(fixture);
    vm_send_state(VHOST_GET_VRING_BASE, FROM_GUEST, 0);
    guest_send(FROM_GUEST, 60, 2);
    fixture_run_until_idle(fixture);
    assert_false(vm_read_reply(VHOST_GET_VRING_BASE, &reply));
    fixture_expect_frame(fixture, 60, 1);
    assert_false(link_prepare_sleep(fixture->link));
    fixture_run_until_idle(fixture);
    assert_true(vm_read_reply(VHOST_GET_VRING_BASE, &reply));
    assert_int_equal(reply.state.num, 1);
    assert_int_equal(guest_count_used(FROM_GUEST), 1);
    assert_null(fixture->received.head);
    vm_start_queue(FROM_GUEST);
    fixture_expect_frame(fixture, 60, 2);
}

TEST(the_memory_table_changes_under_running_queues)
{
    struct vhost_memory_table table = vm_table();
    guest_send(FROM_GUEST, 60, 1);
    fixture_run_until_idle(fixture);
    table.count = 1;
    vm_send_memory(&table);
    fixture_expect_frame(fixture, 60, 1);
    fixture_run_until_idle(fixture);
    assert_carries_a_frame();
    guest_offer(FROM_GUEST, guest_describe(FROM_GUEST, GUEST_BASE + REGION_SIZE, 100, 0));
    fixture_run_until_idle(fixture);
    fixture_assert_down(fixture, "outside its memory");
}

TEST(a_new_backend_goes_on_where_the_used_ring_ends)
{
    for (unsigned i = 0; i < 3; i++)
        guest_send(FROM_GUEST, 60, i);
    fixture_run_until_idle(fixture);
    fixture_expect_frame(fixture, 60, 0);
    struct packet *held = fixture_take_frame(fixture, 60, 1);
    fixture_expect_frame(fixture, 60, 2);
    link_destroy(fixture->link);
    fixture->link = NULL;
    numbered_assert(held->chain.head->data, 60, 1);
    packet_free(fixture->pool, held);
    assert_true(list_is_empty(&vm.guard.mappings));
    vm_start(2);
    fixture_expect_frame(fixture, 60, 1);
    fixture_expect_frame(fixture, 60, 2);
    fixture_run_until_idle(fixture);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(guest_take_used(FROM_GUEST).id, i);
}

TEST(memory_outlives_its_frontend_and_the_next_waits_for_that)
{
    union vhost_payload reply;
    guest_send(FROM_GUEST, 60, 1);
    fixture_run_until_idle(fixture);
    vm_connect();
    vm_send(VHOST_GET_QUEUE_NUM, NULL, 0, -1, 0);
    fixture_assert_down(fixture, "closed the socket");
    assert_false(vm_read_reply(VHOST_GET_QUEUE_NUM, &reply));
    fixture_expect_frame(fixture, 60, 1);
    fixture_run_until_idle(fixture);
    assert_true(vm_read_reply(VHOST_GET_QUEUE_NUM, &reply));
    assert_true(list_is_empty(&vm.guard.mappings));
}

TEST(without_a_guard_memory_must_be_sealed)
{
    vm_open_link(NULL);
    vm_negotiate();
    fixture_assert_down(fixture, "could shrink");
    assert_int_equal(fcntl(vm.memory_fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    vm_start(2);
    assert_carries_a_frame();
}

static void mend(int signal, siginfo_t *info, void *context)
{
    (void)context;
    if (!guard_handle_fault(&vm.guard, info->si_addr))
        _exit(128 + signal);
}

TEST(memory_that_shrinks_closes_the_link)
{
    const struct sigaction action = {.sa_sigaction = mend, .sa_flags = SA_SIGINFO};
    struct sigaction before;
    guest_send(FROM_GUEST, 60, 1);
    fixture_run_until_idle(fixture);
    assert_int_equal(sigaction(SIGBUS, &action, &before), 0);
    assert_int_equal(ftruncate(vm.memory_fd, 0), 0);
    fixture_run_until_idle(fixture);
    assert_int_equal(sigaction(SIGBUS, &before, NULL), 0);
    fixture_assert_down(fixture, "memory shrank");
    assert_int_equal(fixture->received.head->chain.head->data[59], 0);
    assert_false(guard_handle_fault(&vm.guard, &action));
}

/* Each mistake is followed by a connection that works. */
static void expect_closed(const char *reason)
{
    char byte;
    fixture_run_until_idle(fixture);
    fixture_assert_down(fixture, reason);
    assert_true(read(vm.socket, &byte, 1) <= 0);
    for (unsigned i = 0; i < 2; i++)
        vm.queues[i].ring.avail->idx = vm.queues[i].ring.used->idx;
    vm_start(2);
    assert_carries_a_frame();
}

TEST(a_frontends_mistake_closes_the_link)
{
    vm_send_number(99, 0);
    expect_closed("not agreed on");
    vm_send(VHOST_SET_FEATURES, "abc", 3, -1, 0);
    expect_closed("too short");
    assert_int_equal(write(vm.socket, "\0\0\0\x3c\xff\xff\xff\xff\xff\xff\x52\x54", 12), 12);
    expect_closed("stream: link");
    vm_send_number(VHOST_SET_FEATURES, FEATURE(VIRTIO_F_RING_PACKED));
    expect_closed("packed rings");
    vm_send_state(VHOST_SET_VRING_NUM, 32, 64);
    expect_closed("more than 16 pairs");
    vm_send_state(VHOST_SET_VRING_NUM, 0, 48);
    expect_closed("power of two");
    vm_send_number(VHOST_SET_VRING_KICK, VHOST_RING_NO_FD);
    expect_closed("no eventfd to kick");
    vm_send(VHOST_SET_VRING_CALL, &(uint64_t){0}, 8, vm.memory_fd, 1);
    expect_closed("no eventfd to call");
    vm_send(VHOST_SET_VRING_KICK, &(uint64_t){2}, 8, vm.queues[2].kick, 1);
    expect_closed("not in the guest's memory");

    struct vhost_vring_addr addresses = vm_addresses(FROM_GUEST);
    addresses.used_user_addr++;
    vm_send(VHOST_SET_VRING_ADDR, &addresses, sizeof addresses, -1, 0);
    expect_closed("moved a running queue");
    struct vhost_memory_table table = vm_table();
    vm_send(VHOST_SET_MEM_TABLE, &table, sizeof table, -1, 0);
    expect_closed("share=on");
    table.regions[1].size++;
    vm_send_memory(&table);
    expect_closed("larger than its file");
}

static void offer(uint64_t address, size_t length, unsigned flags)
{
    guest_offer(FROM_GUEST, guest_describe(FROM_GUEST, address, length, flags));
}

static void offer_indirect(struct vring_desc inner)
{
    memcpy(guest_bytes(BUFFERS_AT), &inner, sizeof inner);
    offer(BUFFERS_AT, sizeof inner, VRING_DESC_F_INDIRECT);
}

TEST(a_guests_mistake_closes_the_link)
{
    struct vring *ring = &vm.queues[FROM_GUEST].ring;
    const uint16_t head = guest_describe(FROM_GUEST, BUFFERS_AT, 0, VRING_DESC_F_NEXT);
    ring->desc[head].next = head;
    guest_offer(FROM_GUEST, head);
    expect_closed("loop");
    offer_indirect((struct vring_desc){BUFFERS_AT, 60, VRING_DESC_F_NEXT, 0});
    expect_closed("loop");
    offer(GUEST_BASE - 1, 60, 0);
    expect_closed("outside its memory");
    offer(GUEST_BASE + MEMORY_SIZE - 59, 60, 0);
    expect_closed("outside its memory");
    offer(BUFFERS_AT, UINT32_MAX, 0);
    expect_closed("outside its memory");
    offer(BUFFERS_AT, 60, VRING_DESC_F_WRITE);
    expect_closed("wrong direction");
    guest_offer(FROM_GUEST, (uint16_t)vm.queue_size);
    expect_closed("outside its table");
    offer_indirect((struct vring_desc){BUFFERS_AT, 60, VRING_DESC_F_NEXT, 1});
    expect_closed("outside its table");
    offer_indirect((struct vring_desc){BUFFERS_AT, 16, VRING_DESC_F_INDIRECT, 0});
    expect_closed("nested");
    offer(BUFFERS_AT, 17, VRING_DESC_F_INDIRECT);
    expect_closed("torn");
    offer(GUEST_BASE + MEMORY_SIZE - 16, 32, VRING_DESC_F_INDIRECT);
    expect_closed("table outside its memory");
    ring->avail->idx += vm.queue_size + 1;
    expect_closed("more buffers than its queue holds");

    guest_offer(TO_GUEST, guest_describe(TO_GUEST, BUFFERS_AT, 2000, 0));
    link_send(fixture->link, fixture_numbered_frame(fixture, 60, 0));
    expect_closed("wrong direction");
}

TEST(a_guest_cannot_offer_what_is_still_borrowed)
{
    for (unsigned i = 0; i <= vm.queue_size; i++) {
        guest_send(FROM_GUEST, 60, i);
        fixture_run_until_idle(fixture);
    }
    fixture_assert_down(fixture, "more buffers than its queue holds");
    assert_int_equal(fixture->received.count, vm.queue_size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(settings_withdraw_features, vm_prepared),
        CASE(the_link_takes_the_guests_smaller_mtu, vm_running),
        CASE(a_message_may_come_byte_by_byte_and_be_acknowledged, vm_running),
        CASE(frames_that_a_killed_machine_had_published_are_delivered, vm_running),
        CASE(a_machine_is_paused_while_it_leaves_frames_in_its_buffers_or_stops_its_queue,
             vm_prepared),
        CASE(a_ring_stops_only_once_its_frames_are_back, vm_running),
        CASE(the_memory_table_changes_under_running_queues, vm_running),
        CASE(a_new_backend_goes_on_where_the_used_ring_ends, vm_running),
        CASE(memory_outlives_its_frontend_and_the_next_waits_for_that, vm_running),
        CASE(without_a_guard_memory_must_be_sealed, vm_prepared),
        CASE(memory_that_shrinks_closes_the_link, vm_running),
        CASE(a_frontends_mistake_closes_the_link, vm_running),
        CASE(a_guests_mistake_closes_the_link, vm_running),
        CASE(a_guest_cannot_offer_what_is_still_borrowed, vm_running),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
