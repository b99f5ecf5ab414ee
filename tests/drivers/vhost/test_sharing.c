/* One device with two links, which the test runs in turn as two threads might. */
#include <poll.h>
#include <unistd.h>

#include "drivers/vhost/vm.h"

#define SECOND_TO_GUEST (TO_GUEST + 2)
#define SECOND_FROM_GUEST (FROM_GUEST + 2)

static struct socket_fixture *const fixture = &vm.fixture;

static struct {
    struct link_queue *link;
    struct poller *poller;
    struct packet_queue received;
} second;

static bool is_control_requested;

static void receive(void *upper, struct packet *packet)
{
    packet_queue_push(upper, packet);
}

static void ignore_change(void *upper)
{
    (void)upper;
}

static void request_control(struct vhost_sharing *sharing)
{
    (void)sharing;
    is_control_requested = true;
}

static void resize(struct vhost_sharing *sharing, unsigned pairs)
{
    static const struct link_upcalls upcalls = {.receive = receive, .changed = ignore_change};
    (void)sharing;
    assert_int_equal(pairs, second.link ? 1 : 2);
    if (second.link) {
        link_destroy(second.link);
        poller_free(second.poller);
        second.link = NULL;
        return;
    }
    assert_int_equal(poller_new(&second.poller), 0);
    second.link = vhost_link_add(fixture->link, fixture->pool, second.poller);
    second.link->upcalls = &upcalls;
    second.link->upper = &second.received;
}

static bool pass_all(struct link_steering *steering, struct packet *packet)
{
    (void)steering;
    vhost_link_pass(fixture->link, second.link);
    packet_free(fixture->pool, packet);
    return true;
}

static void run_second(void)
{
    (void)poller_wait(second.poller, 0);
    do {
        link_poll(second.link, 64);
        link_flush(second.link);
    } while (!link_prepare_sleep(second.link));
}

static void run_all(void)
{
    do {
        if (is_control_requested)
            vhost_link_control(fixture->link);
        is_control_requested = false;
        fixture_run_until_idle(fixture);
        if (second.link)
            run_second();
    } while (is_control_requested);
}

static int two_links(void **state)
{
    static struct vhost_sharing sharing = {request_control, resize};
    static struct link_steering steering = {pass_all};
    vm_prepared(state);
    vm_open_link(&vm.guard);
    vhost_link_share(fixture->link, &sharing);
    fixture->link->steering = &steering;
    vm_negotiate();
    vm_send_state(VHOST_SET_VRING_NUM, SECOND_FROM_GUEST, vm.queue_size);
    for (unsigned i = 0; i <= SECOND_FROM_GUEST; i++) {
        vm_start_queue(i);
        run_all();
    }
    assert_true(fixture->link->device->up && second.link->device->up);
    return 0;
}

static void hang_up(void)
{
    if (vm.socket >= 0)
        close(vm.socket);
    vm.socket = -1;
    run_all();
}

static int finished(void **state)
{
    hang_up();
    assert_null(second.link);
    return vm_finished(state);
}

static struct packet *take_from_second(unsigned number)
{
    struct packet *packet = packet_queue_pop(&second.received);
    assert_non_null(packet);
    assert_true(chain_has_kind(&packet->chain, STORE_PEER));
    numbered_assert(packet->chain.head->data, packet->chain.length, number);
    return packet;
}

TEST(passed_frames_arrive_in_place_and_go_back_in_order)
{
    guest_send(FROM_GUEST, 100, 1);
    guest_send(FROM_GUEST, 100, 2);
    run_all();
    struct packet *older = take_from_second(1);
    packet_free(fixture->pool, take_from_second(2));
    run_second();
    assert_int_equal(guest_count_used(FROM_GUEST), 0);
    packet_free(fixture->pool, older);
    run_second();
    assert_int_equal(guest_count_used(FROM_GUEST), 2);
    assert_int_equal(fixture->link->rx_budget.borrowed + second.link->rx_budget.borrowed, 0);
}

TEST(a_request_waits_for_a_frame_on_its_way_to_another_link)
{
    union vhost_payload reply;
    guest_send(FROM_GUEST, 100, 1);
    fixture_run_until_idle(fixture);
    vm_send_state(VHOST_GET_VRING_BASE, FROM_GUEST, 0);
    run_all();
    assert_false(vm_read_reply(VHOST_GET_VRING_BASE, &reply));
    packet_free(fixture->pool, take_from_second(1));
    run_all();
    assert_true(vm_read_reply(VHOST_GET_VRING_BASE, &reply));
    assert_int_equal(reply.state.num, 1);
    assert_int_equal(guest_count_used(FROM_GUEST), 1);
}

TEST(a_descriptor_that_changes_on_the_way_is_checked_again)
{
    const uint16_t head = guest_send(FROM_GUEST, 100, 1);
    fixture_run_until_idle(fixture);
    vm.queues[FROM_GUEST].ring.desc[head].addr = UINT64_MAX;
    link_poll(second.link, 64);
    link_poll(second.link, 64);
    run_all();
    fixture_assert_down(fixture, "outside its memory");
    assert_int_equal(second.received.count, 0);
}

TEST(the_last_frames_of_all_queues_are_delivered_and_keep_the_links)
{
    guest_send(FROM_GUEST, 100, 1);
    guest_send(SECOND_FROM_GUEST, 100, 1);
    hang_up();
    fixture_assert_down(fixture, "closed the socket");
    assert_int_equal(second.link->lost_peer, LINK_PEER_HOST);
    packet_free(fixture->pool, take_from_second(1));
    packet_free(fixture->pool, take_from_second(1));
}

TEST(both_links_are_woken_for_the_buffers_of_a_queue_that_they_share)
{
    vm_send_state(VHOST_SET_VRING_ENABLE, SECOND_TO_GUEST, 0);
    run_all();
    link_send(second.link, fixture_numbered_frame(fixture, 100, 2));
    link_send(fixture->link, fixture_numbered_frame(fixture, 100, 1));
    run_all();
    for (unsigned number = 1; number <= 2; number++) {
        struct pollfd woken = {.fd = poller_fd(second.poller), .events = POLLIN};
        struct virtio_net_hdr_v1 header;
        uint8_t frame[200];
        assert_int_equal(poll(&woken, 1, 0), 0);
        guest_post(TO_GUEST, sizeof frame);
        assert_int_equal(poll(&woken, 1, 0), 1);
        run_all();
        numbered_assert(frame, guest_receive(TO_GUEST, &header, frame), number);
    }
}

#define SHARING_CASE(test) cmocka_unit_test_setup_teardown(test, two_links, finished)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SHARING_CASE(passed_frames_arrive_in_place_and_go_back_in_order),
        SHARING_CASE(a_request_waits_for_a_frame_on_its_way_to_another_link),
        SHARING_CASE(a_descriptor_that_changes_on_the_way_is_checked_again),
        SHARING_CASE(the_last_frames_of_all_queues_are_delivered_and_keep_the_links),
        SHARING_CASE(both_links_are_woken_for_the_buffers_of_a_queue_that_they_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
