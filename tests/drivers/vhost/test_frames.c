/* Frames in both directions: their layouts, offloads, order and notifications. */
#include "drivers/vhost/vm.h"
#include "link/burst.h"
#include "wire/byte_order.h"

#define HEADERS 54 /* Ethernet, IPv4 and TCP */

static struct socket_fixture *const fixture = &vm.fixture;
static uint8_t frame[LINK_FRAME_MAX];

static void send_to_guest(size_t length, unsigned number)
{
    link_send(fixture->link, fixture_numbered_frame(fixture, length, number));
    fixture_run_until_idle(fixture);
}

static unsigned expect_in_guest(size_t length, unsigned number)
{
    struct virtio_net_hdr_v1 header;
    assert_int_equal(guest_receive(TO_GUEST, &header, frame), length);
    numbered_assert(frame, length, number);
    return header.num_buffers;
}

static void write_tcp_headers(uint8_t *bytes, size_t length, uint16_t port)
{
    memset(bytes, 0, HEADERS);
    store16(bytes + 12, 0x0800);
    bytes[14] = 0x45;
    store16(bytes + 16, (uint16_t)(length - 14));
    bytes[23] = 6;
    store16(bytes + 34, port);
    bytes[46] = 5 << 4;
}

static struct packet *tcp_frame(size_t length, uint16_t port)
{
    struct packet *packet = fixture_numbered_frame(fixture, length, 0);
    write_tcp_headers(packet->chain.head->data, length, port);
    return packet;
}

TEST(a_frame_is_delivered_in_place)
{
    const uint16_t head = guest_send(FROM_GUEST, 1514, 1);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 0);
    assert_int_equal(fixture->link->rx_budget.borrowed, 1);
    fixture_expect_frame(fixture, 1514, 1);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_take_used(FROM_GUEST).id, head);
    assert_true(guest_was_called(FROM_GUEST));
    assert_int_equal(fixture->link->rx_budget.borrowed, 0);
    assert_int_equal(counters_total_copied(fixture->counters), 0);
}

TEST(chains_go_back_in_the_order_in_which_they_came)
{
    for (unsigned i = 0; i < 3; i++)
        guest_send(FROM_GUEST, 60, i);
    fixture_run_until_idle(fixture);
    struct packet *first = fixture_take_frame(fixture, 60, 0);
    fixture_expect_frame(fixture, 60, 1);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 0);
    assert_int_equal(fixture->link->rx_budget.borrowed, 3);
    packet_free(fixture->pool, first);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 2);
}

TEST(a_frame_may_be_cut_anywhere)
{
    for (size_t cut = 0; cut <= HEADER_SIZE + 20; cut++) {
        const uint64_t address = guest_allocate(HEADER_SIZE + 100);
        memset(guest_bytes(address), 0, HEADER_SIZE);
        numbered_fill(guest_bytes(address) + HEADER_SIZE, 100, (unsigned)cut);
        const uint16_t head = guest_describe(FROM_GUEST, address, cut, VRING_DESC_F_NEXT);
        guest_describe(FROM_GUEST, address + cut, HEADER_SIZE + 100 - cut, 0);
        guest_offer(FROM_GUEST, head);
        fixture_run_until_idle(fixture);
        fixture_expect_frame(fixture, 100, (unsigned)cut);
    }
}

TEST(an_indirect_table_names_a_buffer_across_two_regions)
{
    const uint64_t header = guest_allocate(HEADER_SIZE);
    const uint64_t data = GUEST_BASE + REGION_SIZE - 1000;
    const struct vring_desc table[] = {
        {header, HEADER_SIZE, VRING_DESC_F_NEXT, 2}, {0}, {data, 9000, 0, 0}};
    const uint64_t address = guest_allocate(sizeof table) + 1;
    memcpy(guest_bytes(address), table, sizeof table);
    numbered_fill(guest_bytes(data), 9000, 5);
    guest_offer(FROM_GUEST,
                guest_describe(FROM_GUEST, address, sizeof table, VRING_DESC_F_INDIRECT));
    fixture_run_until_idle(fixture);
    assert_int_equal(fixture->link->rx_budget.borrowed, 1);
    fixture_expect_frame(fixture, 9000, 5);
}

static struct packet *send_with_header(struct virtio_net_hdr_v1 header)
{
    const uint16_t head = guest_send(FROM_GUEST, 20000, 0);
    uint8_t *bytes = guest_bytes(vm.queues[FROM_GUEST].ring.desc[head].addr);
    memcpy(bytes, &header, sizeof header);
    write_tcp_headers(bytes + HEADER_SIZE, 20000, 1);
    fixture_run_until_idle(fixture);
    return fixture->received.tail;
}

TEST(the_guests_offloads_are_taken_and_its_word_is_not)
{
    struct virtio_net_hdr_v1 header = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                                       .gso_type = VIRTIO_NET_HDR_GSO_TCPV4,
                                       .gso_size = 1448,
                                       .csum_start = 34,
                                       .csum_offset = 16};
    const struct packet *packet = send_with_header(header);
    assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
    assert_int_equal(packet->segment_size, 1448);
    header.csum_start = 19990;
    send_with_header(header);
    assert_int_equal(fixture->counters->dropped[DROP_BAD_OFFLOAD], 1);
    packet = send_with_header((struct virtio_net_hdr_v1){.flags = VIRTIO_NET_HDR_F_DATA_VALID});
    assert_int_equal(packet->checksum, CHECKSUM_COMPLETE);
    assert_int_equal(fixture->received.count, 2);
}

TEST(frames_of_no_or_too_many_bytes_are_dropped_and_returned)
{
    guest_send(FROM_GUEST, 0, 0);
    guest_send(FROM_GUEST, LINK_FRAME_MAX + 1, 0);
    guest_send(FROM_GUEST, LINK_FRAME_MAX, 1);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 2);
    assert_int_equal(fixture->counters->dropped[DROP_BAD_FRAME], 1);
    assert_int_equal(fixture->counters->dropped[DROP_TOO_BIG], 1);
    fixture_expect_frame(fixture, LINK_FRAME_MAX, 1);
}

TEST(a_large_frame_waits_for_enough_buffers_and_is_copied_once)
{
    send_to_guest(9000, 1);
    for (unsigned i = 0; i < 6; i++) {
        assert_int_equal(guest_count_used(TO_GUEST), 0);
        guest_post(TO_GUEST, 1536);
        assert_true(fixture_is_woken(fixture));
        fixture_run_until_idle(fixture);
    }
    assert_int_equal(expect_in_guest(9000, 1), 6);
    assert_true(guest_was_called(TO_GUEST));
    assert_int_equal(fixture->counters->copied[COPY_RECEIVE_RING], 9000);
}

TEST(a_frame_that_the_whole_ring_cannot_hold_is_dropped)
{
    for (unsigned i = 0; i < vm.queue_size; i++)
        guest_post(TO_GUEST, 128);
    send_to_guest(9000, 1);
    send_to_guest(60, 2);
    assert_int_equal(fixture->counters->dropped[DROP_TOO_BIG], 1);
    expect_in_guest(60, 2);
}

TEST(without_merging_a_frame_needs_one_buffer)
{
    vm.features &= ~FEATURE(VIRTIO_NET_F_MRG_RXBUF);
    vm_start(2);
    guest_post(TO_GUEST, HEADER_SIZE + 1514);
    guest_post(TO_GUEST, HEADER_SIZE + 1514);
    send_to_guest(1515, 1);
    send_to_guest(1514, 2);
    assert_int_equal(fixture->counters->dropped[DROP_TOO_BIG], 1);
    assert_int_equal(expect_in_guest(1514, 2), 1);
}

TEST(a_legacy_guest_has_a_shorter_header_and_needs_no_enabling)
{
    vm.features = 0;
    vm_start(2);
    const uint16_t head = guest_post(TO_GUEST, 2000);
    send_to_guest(60, 1);
    assert_int_equal(guest_take_used(TO_GUEST).len, 70);
    numbered_assert(guest_bytes(vm.queues[TO_GUEST].ring.desc[head].addr) + 10, 60, 1);
    assert_int_equal(fixture->link->device->caps.offloads, 0);
}

TEST(a_large_frame_reaches_the_guest_whole)
{
    struct virtio_net_hdr_v1 header;
    struct packet *packet = tcp_frame(30000, 1);
    packet->checksum = CHECKSUM_PARTIAL;
    packet->segment_size = 1448;
    guest_post(TO_GUEST, 65536);
    link_send(fixture->link, packet);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_receive(TO_GUEST, &header, frame), 30000);
    assert_int_equal(header.flags, VIRTIO_NET_HDR_F_NEEDS_CSUM);
    assert_int_equal(header.gso_type, VIRTIO_NET_HDR_GSO_TCPV4);
    assert_int_equal(header.gso_size, 1448);
    assert_int_equal(header.csum_start, 34);
    assert_int_equal(header.csum_offset, 16);
}

static void check_kicks(void)
{
    const uint64_t address = guest_allocate(100);
    fixture_run_until_idle(fixture);
    assert_true(guest_offer(FROM_GUEST, guest_describe(FROM_GUEST, address, 100, 0)));
    assert_true(fixture_is_woken(fixture));
    assert_int_equal(link_poll(fixture->link, 64), 1);
    assert_false(guest_offer(FROM_GUEST, guest_describe(FROM_GUEST, address, 100, 0)));
    assert_false(link_prepare_sleep(fixture->link));
}

TEST(flags_suppress_kicks_and_calls)
{
    check_kicks();
    vm.queues[TO_GUEST].ring.avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    guest_post(TO_GUEST, 2000);
    send_to_guest(60, 1);
    expect_in_guest(60, 1);
    assert_false(guest_was_called(TO_GUEST));
}

TEST(event_indices_suppress_kicks_and_calls)
{
    vm.features |= FEATURE(VIRTIO_RING_F_EVENT_IDX);
    vm_start(2);
    check_kicks();
    vring_used_event(&vm.queues[TO_GUEST].ring) = 2;
    for (unsigned i = 0; i < 5; i++) {
        guest_post(TO_GUEST, 2000);
        send_to_guest(60, i);
        assert_int_equal(guest_was_called(TO_GUEST), i == 2);
    }
}

TEST(indices_wrap)
{
    vm.features |= FEATURE(VIRTIO_RING_F_EVENT_IDX);
    for (unsigned i = 0; i < 2; i++) {
        struct guest_queue *queue = &vm.queues[i];
        vm_addresses(i);
        queue->ring.avail->idx = queue->ring.used->idx = queue->used_seen = 65500;
    }
    vm_start(2);
    for (unsigned i = 0; i < 200; i++) {
        guest_post(TO_GUEST, 1000);
        guest_post(TO_GUEST, 1000);
        guest_send(FROM_GUEST, 1500, i);
        assert_true(fixture_is_woken(fixture));
        fixture_run_until_idle(fixture);
        link_send(fixture->link, packet_queue_pop(&fixture->received));
        fixture_run_until_idle(fixture);
        expect_in_guest(1500, i);
        guest_take_used(FROM_GUEST);
    }
}

TEST(flows_spread_over_queues_and_each_keeps_to_one)
{
    vm_start(4);
    size_t counts[2] = {0};
    for (uint16_t port = 1; port <= 20; port++) {
        for (unsigned i = 0; i < 2; i++) {
            guest_post(0, 100);
            guest_post(2, 100);
            link_send(fixture->link, tcp_frame(60, port));
        }
        fixture_run_until_idle(fixture);
        counts[0] = guest_count_used(0);
        counts[1] = guest_count_used(2);
        assert_int_equal(counts[0] % 2, 0);
    }
    assert_int_equal(counts[0] + counts[1], 40);
    assert_in_range(counts[0], 10, 30);
}

TEST(a_busy_queue_starves_no_other)
{
    vm_start(4);
    for (unsigned i = 0; i < 20; i++) {
        guest_send(1, 60, 1);
        guest_send(3, 61, 3);
    }
    link_poll(fixture->link, 4);
    link_poll(fixture->link, 4);
    assert_int_equal(fixture->received.bytes, 4 * (60 + 61));
    assert_true(fixture->link->has_more);
}

TEST(polls_that_stop_for_a_reader_still_serve_every_queue)
{
    vm_start(4);
    fixture->link->rx_budget.limit = 0;
    for (unsigned i = 0; i < 3; i++) {
        guest_send(1, 60, 1);
        guest_send(3, 61, 3);
    }
    for (size_t round = 1; round <= 3; round++) {
        link_poll(fixture->link, 64);
        assert_true(fixture->link->has_more);
        assert_false(link_prepare_sleep(fixture->link));
        link_poll(fixture->link, 64);
        assert_int_equal(fixture->received.bytes, round * (60 + 61));
    }
    assert_false(fixture->link->has_more);
}

static size_t take_short_frames(void *upper, const struct dma_segment *frames, size_t count)
{
    (void)upper;
    size_t taken = 0;
    for (; taken < count && frames[taken].length == 60; taken++)
        numbered_assert(frames[taken].data, 60, 1);
    return taken;
}

TEST(a_burst_is_returned_at_once_but_overtakes_no_borrowed_frame)
{
    fixture->link->receive_burst = take_short_frames;
    const uint16_t head = guest_send(FROM_GUEST, 60, 1);
    guest_send(FROM_GUEST, 100, 2);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_take_used(FROM_GUEST).id, head);
    guest_send(FROM_GUEST, 60, 3);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 0);
    fixture_expect_frame(fixture, 100, 2);
    fixture_expect_frame(fixture, 60, 3);
    fixture_run_until_idle(fixture);
    assert_int_equal(guest_count_used(FROM_GUEST), 2);
}

TEST(a_burst_gets_the_guests_own_buffers_while_they_are_long_enough)
{
    struct dma_segment rooms[] = {{.length = 100}, {.length = 100}};
    guest_post(TO_GUEST, HEADER_SIZE + 100);
    guest_post(TO_GUEST, HEADER_SIZE + 99);
    assert_int_equal(link_reserve_burst(fixture->link, rooms, 2), 1);
    numbered_fill(rooms[0].data, 100, 7);
    assert_int_equal(guest_count_used(TO_GUEST), 0);
    link_flush(fixture->link);
    assert_int_equal(expect_in_guest(100, 7), 1);
}

TEST(a_burst_reaches_the_guest_before_its_queue_stops)
{
    struct dma_segment room = {.length = 100};
    guest_post(TO_GUEST, HEADER_SIZE + 100);
    assert_int_equal(link_reserve_burst(fixture->link, &room, 1), 1);
    numbered_fill(room.data, 100, 7);
    vm_send_state(VHOST_GET_VRING_BASE, TO_GUEST, 0);
    assert_int_equal(guest_count_used(TO_GUEST), 1);
    assert_int_equal(expect_in_guest(100, 7), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_burst_is_returned_at_once_but_overtakes_no_borrowed_frame, vm_running),
        CASE(a_burst_gets_the_guests_own_buffers_while_they_are_long_enough, vm_running),
        CASE(a_burst_reaches_the_guest_before_its_queue_stops, vm_running),
        CASE(a_frame_is_delivered_in_place, vm_running),
        CASE(chains_go_back_in_the_order_in_which_they_came, vm_running),
        CASE(a_frame_may_be_cut_anywhere, vm_running),
        CASE(an_indirect_table_names_a_buffer_across_two_regions, vm_running),
        CASE(the_guests_offloads_are_taken_and_its_word_is_not, vm_running),
        CASE(frames_of_no_or_too_many_bytes_are_dropped_and_returned, vm_running),
        CASE(a_large_frame_waits_for_enough_buffers_and_is_copied_once, vm_running),
        CASE(a_frame_that_the_whole_ring_cannot_hold_is_dropped, vm_running),
        CASE(without_merging_a_frame_needs_one_buffer, vm_prepared),
        CASE(a_legacy_guest_has_a_shorter_header_and_needs_no_enabling, vm_prepared),
        CASE(a_large_frame_reaches_the_guest_whole, vm_running),
        CASE(flags_suppress_kicks_and_calls, vm_running),
        CASE(event_indices_suppress_kicks_and_calls, vm_prepared),
        CASE(indices_wrap, vm_prepared),
        CASE(flows_spread_over_queues_and_each_keeps_to_one, vm_prepared),
        CASE(a_busy_queue_starves_no_other, vm_prepared),
        CASE(polls_that_stop_for_a_reader_still_serve_every_queue, vm_prepared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
