/* A link's queue, back-pressure, state and upcalls. */
#include "link/link_fixture.h"

struct sender {
    struct link_waiter waiter;
    unsigned resumed;
};

struct upper {
    struct pool *pool;
    unsigned received;
    unsigned changes;
    struct link_capture capture;
    size_t copied;
    unsigned frames_captured;
    size_t bytes_captured;
};

static void resume(struct link_waiter *waiter)
{
    assert_false(list_is_linked(&waiter->node));
    CONTAINER_OF(waiter, struct sender, waiter)->resumed++;
}

static void receive(void *context, struct packet *packet)
{
    struct upper *upper = context;
    upper->received++;
    packet_free(upper->pool, packet);
}

static void changed(void *context)
{
    ((struct upper *)context)->changes++;
}

static void copy(struct link_capture *capture, const struct packet *packet)
{
    assert_null(chain_audit(&packet->chain));
    CONTAINER_OF(capture, struct upper, capture)->copied = packet->chain.length;
}

static void record(struct link_capture *capture, bool has_passed)
{
    struct upper *upper = CONTAINER_OF(capture, struct upper, capture);
    upper->frames_captured += has_passed;
    upper->bytes_captured += has_passed ? upper->copied : 0;
}

static void attach(struct fixture *fixture, struct upper *upper)
{
    static const struct link_upcalls upcalls = {.receive = receive, .changed = changed};
    *upper = (struct upper){.pool = fixture->pool, .capture = {copy, record}};
    fixture->link->upcalls = &upcalls;
    fixture->link->upper = upper;
    fixture->link->capture = &upper->capture;
}

static void a_new_link_is_down_with_a_usable_address(void **state)
{
    (void)state;
    const struct link_settings chosen = {.mtu = 9000, .mac = {{2, 0, 0, 0, 0, 7}}};
    struct fixture fixture;
    struct link_device device;
    struct link_queue link;
    fixture_start(&fixture, (struct shape){0}, 0);
    for (int i = 0; i < 16; i++) {
        link_init(&link, &device, fixture.link->device->driver, fixture.pool,
                  &(struct link_settings){0});
        assert_int_equal(link.device->mac.bytes[0] & 3, 2);
        assert_memory_not_equal(&link.device->mac, &fixture.link->device->mac,
                                sizeof link.device->mac);
    }
    assert_false(link_has_room(&link));
    assert_int_equal(link.device->caps.mtu, LINK_MTU_DEFAULT);
    link_init(&link, &device, fixture.link->device->driver, fixture.pool, &chosen);
    assert_memory_equal(&link.device->mac, &chosen.mac, sizeof link.device->mac);
    assert_int_equal(link.device->caps.mtu, 9000);
    fixture_finish(&fixture);
}

static void frames_reach_the_driver_in_one_batch_at_a_flush(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    link_flush(fixture.link);
    fixture_send(&fixture, 0, 10, 0);
    fixture_send(&fixture, 10, 10, 0);
    assert_int_equal(fixture.fake.transmits, 0);
    assert_true(link_is_sending(fixture.link));
    link_flush(fixture.link);
    assert_int_equal(fixture.fake.transmits, 1);
    assert_false(link_is_sending(fixture.link));
    assert_int_equal(fixture_take(&fixture).offset, 0);
    assert_int_equal(fixture_take(&fixture).offset, 10);
    fixture_finish(&fixture);
}

static void frames_past_the_mtu_or_the_total_are_counted(void **state)
{
    (void)state;
    for (int bare_ip = 0; bare_ip < 2; bare_ip++) {
        struct fixture fixture;
        fixture_start(&fixture, (struct shape){.bare_ip = bare_ip}, FAKE_ALL_OFFLOADS);
        fixture_send(&fixture, 0, FIXTURE_MSS, 0);
        fixture_send(&fixture, 0, FIXTURE_MSS + 1, 0);
        fixture_send(&fixture, 0, 5000, FIXTURE_MSS + 1);
        link_flush(fixture.link);
        fixture.link->device->caps.dma.total = 1000;
        fixture_send(&fixture, 0, 1000, 0);
        assert_int_equal(fixture.fake.sent.count, 1);
        assert_int_equal(fixture.counters->dropped[DROP_TOO_BIG], 3);
        fixture_finish(&fixture);
    }
}

static void a_stalled_link_pushes_back_and_then_refuses(void **state)
{
    (void)state;
    static const struct {
        size_t length, with_room, queued;
    } cases[] = {
        {1, LINK_BACKLOG_FRAMES, LINK_QUEUE_FRAMES},
        {32 * KIB - FIXTURE_HEADERS, LINK_BACKLOG_BYTES / (32 * KIB),
         LINK_QUEUE_BYTES / (32 * KIB)},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct fixture fixture;
        fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
        for (size_t sent = 0; sent <= cases[i].queued; sent++) {
            assert_int_equal(link_has_room(fixture.link), sent < cases[i].with_room);
            fixture_send(&fixture, 0, cases[i].length, FIXTURE_MSS);
        }
        assert_int_equal(fixture.counters->dropped[DROP_LINK_FULL], 1);
        link_flush(fixture.link);
        assert_int_equal(fixture.fake.sent.count, cases[i].queued);
        fixture_finish(&fixture);
    }
}

static void each_flush_with_room_resumes_the_next_in_line(void **state)
{
    (void)state;
    struct sender senders[3] = {0};
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    fixture.fake.room = 0;
    while (link_has_room(fixture.link))
        fixture_send(&fixture, 0, 1, 0);
    for (size_t i = 0; i < 4; i++) {
        senders[i % 3].waiter.resume = resume;
        link_wait(fixture.link, &senders[i % 3].waiter);
    }
    link_flush(fixture.link);
    assert_int_equal(senders[0].resumed, 0);
    fixture.fake.room = 1;
    link_flush(fixture.link);
    assert_int_equal(senders[0].resumed, 1);
    assert_int_equal(senders[1].resumed, 0);
    link_wait(fixture.link, &senders[0].waiter);
    link_flush(fixture.link);
    assert_int_equal(senders[1].resumed, 1);
    assert_int_equal(senders[2].resumed, 0);
    fixture_finish(&fixture);
    assert_int_equal(senders[0].resumed, 2);
    assert_int_equal(senders[2].resumed, 1);
}

static void going_down_drops_the_queue_and_keeps_the_reason(void **state)
{
    (void)state;
    char long_reason[2 * LINK_REASON_SIZE] = {0};
    struct upper upper;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, 0);
    attach(&fixture, &upper);
    fixture_send(&fixture, 0, 1, 0);
    link_set_down(fixture.link->device, "the peer left");
    fixture_send(&fixture, 0, 1, 0);
    assert_int_equal(fixture.counters->dropped[DROP_LINK_DOWN], 2);
    assert_string_equal(fixture.link->device->down_reason, "the peer left");
    link_set_down(fixture.link->device, memset(long_reason, 'x', sizeof long_reason - 1));
    assert_int_equal(strlen(fixture.link->device->down_reason), LINK_REASON_SIZE - 1);
    link_set_up(fixture.link->device, &fixture.link->device->caps);
    assert_true(link_has_room(fixture.link));
    assert_int_equal(upper.changes, 3);
    fixture_finish(&fixture);
}

static void the_state_of_a_device_reaches_each_of_its_queues(void **state)
{
    (void)state;
    struct upper uppers[2];
    struct fixture fixture;
    struct fake_link second = {.room = SIZE_MAX};
    fixture_start(&fixture, (struct shape){0}, 0);
    struct link_device *device = fixture.link->device;
    attach(&fixture, &uppers[0]);
    link_add_queue(&second.link, device, fixture.pool);
    fixture.link = &second.link;
    attach(&fixture, &uppers[1]);
    fixture_send(&fixture, 0, 1, 0);
    fixture.link = &fixture.fake.link;
    assert_false(link_is_sending(fixture.link));

    device->caps.peer = LINK_PEER_HOST;
    link_lose_peer(device, "the peer left");
    assert_false(link_is_sending(&second.link));
    assert_int_equal(fixture.link->lost_peer, LINK_PEER_HOST);
    assert_int_equal(second.link.lost_peer, LINK_PEER_HOST);

    link_set_up(device, &device->caps);
    link_destroy(&second.link);
    assert_true(link_has_room(fixture.link));
    link_set_down(device, "unplugged");
    assert_int_equal(uppers[0].changes, 3);
    assert_int_equal(uppers[1].changes, 2);
    fixture_finish(&fixture);
}

static void a_poll_stops_before_unread_payload_must_be_copied_out(void **state)
{
    (void)state;
    struct upper upper;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, 0);
    attach(&fixture, &upper);
    rx_budget_set_ring_size(&fixture.link->rx_budget, 16);
    rx_budget_charge(&fixture.link->rx_budget, 6);
    link_deliver(fixture.link, fixture_frame(&fixture, 0, 1, 0));
    assert_false(fixture.link->stop_polling);
    rx_budget_charge(&fixture.link->rx_budget, 1);
    link_deliver(fixture.link, fixture_frame(&fixture, 1, 1, 0));
    assert_true(fixture.link->stop_polling);
    assert_false(rx_budget_must_copy_out(&fixture.link->rx_budget));
    fixture_finish(&fixture);
}

static void queued_frames_are_segmented_when_offloads_are_lost(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    fixture_send(&fixture, 0, 2 * FIXTURE_MSS, FIXTURE_MSS);
    struct link_capabilities plain = fixture.link->device->caps;
    plain.offloads = 0;
    link_set_up(fixture.link->device, &plain);
    link_flush(fixture.link);
    assert_int_equal(fixture_take(&fixture).offset, 0);
    assert_int_equal(fixture_take(&fixture).offset, FIXTURE_MSS);
    fixture_finish(&fixture);
}

static void both_directions_are_captured_and_counted(void **state)
{
    (void)state;
    struct upper upper;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, 0);
    link_deliver(fixture.link, fixture_frame(&fixture, 0, 1, 0));
    assert_int_equal(fixture.counters->dropped[DROP_LINK_DOWN], 1);
    attach(&fixture, &upper);
    packet_queue_push(&fixture.fake.arriving, fixture_frame(&fixture, 0, 3000, 1000));
    assert_false(link_prepare_sleep(fixture.link));
    assert_int_equal(link_poll(fixture.link, 8), 1);
    assert_true(link_prepare_sleep(fixture.link));
    fixture_send(&fixture, 0, 3000, 1000);
    assert_int_equal(upper.frames_captured, 1);
    const size_t arrived = upper.bytes_captured;
    fixture.fake.room = 2;
    link_flush(fixture.link);
    link_flush(fixture.link);
    assert_int_equal(upper.frames_captured, 3);
    fixture.fake.room = 2;
    link_flush(fixture.link);
    assert_int_equal(upper.received, 1);
    assert_int_equal(upper.frames_captured, 4);
    assert_int_equal(fixture.link->sent.frames, 3);
    assert_int_equal(fixture.link->sent.bytes, upper.bytes_captured - arrived);
    assert_int_equal(fixture.counters->events[EVENT_FRAME_BYTES_SENT], fixture.link->sent.bytes);
    assert_int_equal(fixture.counters->events[EVENT_FRAMES_SENT], 3);
    assert_int_equal(fixture.counters->events[EVENT_FRAMES_RECEIVED], 2);
    assert_int_equal(fixture.counters->events[EVENT_LARGE_FRAMES_RECEIVED], 1);
    fixture_finish(&fixture);
}

static void transient_memory_is_released_at_once(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    fixture.kind = STORE_TRANSIENT;
    fixture_send(&fixture, 0, 100, 0);
    assert_int_equal(fixture.external.released, 1);
    link_flush(fixture.link);
    assert_int_equal(fixture_take(&fixture).length, 100);
    fixture_finish(&fixture);
}

static void borrowed_memory_is_copied_only_if_it_must_wait(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    fixture.kind = STORE_PEER;
    fixture.fake.room = 1;
    fixture_send(&fixture, 0, 100, 0);
    fixture_send(&fixture, 100, 200, 0);
    link_flush(fixture.link);
    assert_int_equal(fixture.counters->copied[COPY_KEEP], FIXTURE_HEADERS + 200);
    assert_int_equal(fixture.external.released, 1);
    fixture.fake.room = 1;
    link_flush(fixture.link);
    assert_int_equal(fixture_take(&fixture).length, 100);
    assert_int_equal(fixture_take(&fixture).length, 200);
    fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_link_is_down_with_a_usable_address),
        cmocka_unit_test(frames_reach_the_driver_in_one_batch_at_a_flush),
        cmocka_unit_test(frames_past_the_mtu_or_the_total_are_counted),
        cmocka_unit_test(a_stalled_link_pushes_back_and_then_refuses),
        cmocka_unit_test(each_flush_with_room_resumes_the_next_in_line),
        cmocka_unit_test(going_down_drops_the_queue_and_keeps_the_reason),
        cmocka_unit_test(the_state_of_a_device_reaches_each_of_its_queues),
        cmocka_unit_test(a_poll_stops_before_unread_payload_must_be_copied_out),
        cmocka_unit_test(queued_frames_are_segmented_when_offloads_are_lost),
        cmocka_unit_test(both_directions_are_captured_and_counted),
        cmocka_unit_test(transient_memory_is_released_at_once),
        cmocka_unit_test(borrowed_memory_is_copied_only_if_it_must_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
