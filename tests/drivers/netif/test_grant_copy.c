/* A backend as it runs on Xen: batches of grant copies, and several queues. */
#include "base/prng.h"
#include "drivers/netif/xen_guest.h"
#include "link/flow_dissector.h"

#define MORE NETTXF_more_data
#define DATA GUEST_DATA_GRANT
#define PORT_AT 34 /* the TCP source port in a frame */

static uint8_t bytes[LINK_FRAME_MAX];

static void assert_received(struct guest *guest, size_t offset, size_t length)
{
    struct packet *packet = packet_queue_pop(&guest->received);
    frame_assert_pattern(packet, 0, offset);
    assert_int_equal(packet->chain.length, length);
    packet_free(&guest->pool_fixture.pool, packet);
}

/* Queues a frame of the flow with this port, and returns the queue that it must take. */
static size_t send_flow(struct guest *guest, struct app_memory *app_memory, uint8_t port,
                        size_t length)
{
    struct packet *packet = frame_of(&guest->pool_fixture.pool, app_memory, port, length);
    packet->chain.head->data[PORT_AT] = port;
    const size_t queue = frame_select_queue(&packet->chain, guest->netif.queue_count);
    link_send(&guest->netif.link, packet);
    return queue;
}

static void assert_flow(struct guest *guest, size_t queue, uint8_t port, size_t length)
{
    assert_int_equal(guest_receive(guest, queue, bytes), FRAME_HEADERS + length);
    assert_int_equal(bytes[PORT_AT], port);
    assert_memory_equal(bytes + FRAME_HEADERS, pattern_at(port), length);
}

static void a_failed_copy_costs_only_its_own_frame(void **state)
{
    (void)state;
    struct guest guest;
    guest_start(&guest, NULL);
    guest_request(&guest, 0, DATA, 4000, 96 + 4096 + 10, MORE);
    guest_request(&guest, 0, DATA + 1, 0, 4096, MORE);
    guest_request(&guest, 0, GUEST_BAD_GRANT, 0, 0, MORE);
    guest_request(&guest, 0, DATA + 2, 0, 10, 0);
    guest_request(&guest, 0, DATA, 0, 300, MORE);
    guest_request(&guest, 0, GUEST_BAD_GRANT, 0, 100, 0);
    guest_request(&guest, 0, DATA, 0, 13, 0);
    guest_request(&guest, 0, DATA, 5, 60, 0);
    assert_int_equal(guest_push(&guest, 64), 4);

    static const int answers[] = {0, 0, 0, 0, -1, -1, -1, 0};
    for (size_t i = 0; i < ARRAY_LENGTH(answers); i++)
        assert_int_equal(guest_answer(&guest, 0), answers[i]);
    assert_int_equal(guest.received.count, 2);
    assert_received(&guest, 4000, 4202);
    assert_received(&guest, 5, 60);
    assert_int_equal(guest.counters->events[EVENT_GRANT_COPY_BATCHES], 1);
    assert_int_equal(guest.counters->events[EVENT_MULTI_SLOT_RECEIVED], 1);
    assert_int_equal(guest.counters->copied[COPY_GRANT], 4262);
    assert_int_equal(guest.counters->dropped[DROP_BAD_SLOT], 2);
    guest_finish(&guest);
}

static void without_memory_every_slot_is_answered(void **state)
{
    (void)state;
    struct guest guest;
    for (uint64_t spared = 0; spared < 3; spared++) {
        guest_start(&guest, "1");
        guest.pool_fixture.heap.fail_from = guest.pool_fixture.heap.allocations + 1 + spared;
        guest_request(&guest, 0, DATA, 0, 60, 0);
        guest_push(&guest, 64);
        assert_int_equal(guest_answer(&guest, 0), NETIF_RSP_DROPPED);
        assert_int_equal(guest.counters->dropped[DROP_NO_MEMORY], 1);
        guest_finish(&guest);
    }
}

static void a_busy_queue_does_not_starve_another(void **state)
{
    (void)state;
    struct guest guest;
    guest_start(&guest, "2");
    for (unsigned i = 0; i < RING_SLOTS; i++)
        guest_request(&guest, 0, DATA, 0, 60, 0);
    guest_request(&guest, 1, DATA, 0, 61, 0);
    assert_int_equal(guest_push(&guest, 8) + guest_push(&guest, 8), 16);
    assert_int_equal(guest_answer(&guest, 1), NETIF_RSP_OKAY);
    while (guest.netif.link.has_more)
        guest_push(&guest, 200);
    assert_int_equal(guest.received.count, RING_SLOTS + 1);
    assert_memory_equal(guest.events, ((unsigned[]){1, 0, 1, 0}), sizeof guest.events);

    /* Any queue ends a sleep. */
    assert_true(link_prepare_sleep(&guest.netif.link));
    guest_request(&guest, 1, DATA, 0, 61, 0);
    int wakes;
    RING_PUSH_REQUESTS_AND_CHECK_NOTIFY(&guest.tx[1], wakes);
    assert_true(wakes);
    assert_false(link_prepare_sleep(&guest.netif.link));
    guest_finish(&guest);
}

static void flows_spread_over_the_queues_in_one_batch(void **state)
{
    (void)state;
    struct guest guest;
    struct app_memory app_memory;
    size_t queues[20];
    guest_start(&guest, "2");
    app_memory_init(&app_memory, NULL, 64 * KIB);
    guest_post(&guest, 0, RING_SLOTS, 0);
    guest_post(&guest, 1, RING_SLOTS, 0);
    for (size_t port = 0; port < ARRAY_LENGTH(queues); port++)
        queues[port] = send_flow(&guest, &app_memory, (uint8_t)port, 1 + 600 * port);
    guest_push(&guest, 64);
    for (size_t port = 0; port < ARRAY_LENGTH(queues); port++)
        assert_flow(&guest, queues[port], (uint8_t)port, 1 + 600 * port);
    assert_int_equal(guest.counters->events[EVENT_GRANT_COPY_BATCHES], 1);
    assert_memory_equal(guest.events, ((unsigned[]){0, 1, 0, 1}), sizeof guest.events);
    app_memory_finish(&app_memory);
    guest_finish(&guest);
}

static void a_frame_may_span_batches_and_fail_in_either(void **state)
{
    (void)state;
    struct guest guest;
    struct app_memory app_memory;
    app_memory_init(&app_memory, NULL, 64 * KIB);
    for (unsigned bad = 0; bad <= 12; bad += 12) {
        guest_start(&guest, NULL);
        struct pool *pool = &guest.pool_fixture.pool;
        guest_post(&guest, 0, bad, 0);
        guest_post(&guest, 0, 1, GUEST_BAD_GRANT);
        guest_post(&guest, 0, 100, 0);
        for (unsigned frame = 0; frame < 2; frame++) {
            struct packet *packet = frame_new(pool, false, 50000, FRAME_MSS);
            for (size_t offset = 0; offset < 50000; offset += 100)
                frame_attach(pool, packet, &app_memory, offset, 100);
            link_send(&guest.netif.link, packet);
        }
        guest_push(&guest, 64);
        assert_int_equal(guest_receive(&guest, 0, bytes), -1);
        assert_int_equal(guest_receive(&guest, 0, bytes), FRAME_HEADERS + 50000);
        assert_memory_equal(bytes + FRAME_HEADERS, pattern_at(0), 50000);
        assert_int_equal(guest.counters->dropped[DROP_BAD_SLOT], 1);
        assert_true(guest.counters->events[EVENT_GRANT_COPY_BATCHES] > 2);
        guest_finish(&guest);
    }
    app_memory_finish(&app_memory);
}

static void a_paused_guest_keeps_its_frames_and_its_link(void **state)
{
    (void)state;
    struct guest guest;
    struct app_memory app_memory;
    guest_start(&guest, "2");
    app_memory_init(&app_memory, NULL, 64 * KIB);
    const size_t queue = send_flow(&guest, &app_memory, 1, 100);
    for (unsigned second = 0; second < 60; second++) {
        guest_push(&guest, 64);
        assert_int_equal(guest.netif.link.backlog.count, 1);
        assert_true(link_prepare_sleep(&guest.netif.link));
        pool_fixture_advance(&guest.pool_fixture, SECOND + 10 * MILLISECOND);
    }
    guest_push(&guest, 64);
    assert_int_equal(guest.counters->dropped[DROP_LINK_FULL], 0);
    assert_true(guest.netif.link.peer_paused);

    guest_post(&guest, queue, 1, 0);
    guest_push(&guest, 64);
    assert_false(guest.netif.link.peer_paused);
    assert_flow(&guest, queue, 1, 100);
    guest_post(&guest, queue, 1, 0);
    send_flow(&guest, &app_memory, 1, 200);
    send_flow(&guest, &app_memory, 1, 300);
    guest_push(&guest, 64);
    guest_post(&guest, queue, 1, 0);
    guest_push(&guest, 64);
    assert_flow(&guest, queue, 1, 200);
    assert_flow(&guest, queue, 1, 300);
    app_memory_finish(&app_memory);
    guest_finish(&guest);
}

static void queues_that_are_not_there_are_refused(void **state)
{
    (void)state;
    static const char *const asked[] = {"0", "9", "-1", "", "two", "3"};
    struct guest guest;
    for (size_t i = 0; i < ARRAY_LENGTH(asked); i++) {
        guest_start(&guest, asked[i]);
        assert_false(guest.netif.link.device->up);
        assert_non_null(strstr(guest.netif.link.device->down_reason, i < 5 ? "queues" : "ring"));
        guest_finish(&guest);
    }
}

/* The guest's copy call checks each copy, and the sanitizers each byte. */
static void any_requests_are_all_answered_or_close_the_link(void **state)
{
    (void)state;
    struct prng prng = {7};
    unsigned closed = 0;
    for (unsigned round = 0; round < 400; round++) {
        struct guest guest;
        guest_start(&guest, "2");
        const size_t queue = round % 2;
        for (unsigned slot = 0; slot < RING_SLOTS; slot++) {
            const uint64_t bits = prng_next(&prng);
            const unsigned more = slot + 1 < RING_SLOTS && bits % 8 < round % 7 ? MORE : 0;
            const unsigned odd = (bits >> 8) % 128 ? 0 : NETTXF_extra_info;
            guest_request(&guest, queue, (bits >> 20) % 16 ? DATA : GUEST_BAD_GRANT,
                          (bits >> 24) % 2100, (bits >> 40) % 2048 >> (bits >> 60) % 8, more | odd);
        }
        while (guest_push(&guest, 64) > 0)
            continue;
        closed += !guest.netif.link.device->up;
        for (unsigned slot = 0; slot < RING_SLOTS && guest.netif.link.device->up; slot++)
            guest_answer(&guest, queue);
        guest_finish(&guest);
    }
    assert_in_range(closed, 20, 380);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_copy_costs_only_its_own_frame),
        cmocka_unit_test(without_memory_every_slot_is_answered),
        cmocka_unit_test(a_busy_queue_does_not_starve_another),
        cmocka_unit_test(flows_spread_over_the_queues_in_one_batch),
        cmocka_unit_test(a_frame_may_span_batches_and_fail_in_either),
        cmocka_unit_test(a_paused_guest_keeps_its_frames_and_its_link),
        cmocka_unit_test(queues_that_are_not_there_are_refused),
        cmocka_unit_test(any_requests_are_all_answered_or_close_the_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
