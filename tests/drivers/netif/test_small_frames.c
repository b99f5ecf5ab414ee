/* Frames that are written straight into the ring, and the responses that their sender waits for. */
#include "drivers/netif/ring_fixture.h"
#include "link/burst.h"

#define SMALL 100

static void send_in_place(struct end *end, size_t offset)
{
    uint8_t *frame = link_reserve_frame(end->link, SMALL, false);
    assert_non_null(frame);
    memcpy(frame, pattern_at(offset), SMALL);
    link_flush(end->link);
}

/* A new ring asks for a wake-up at its first response, so one frame goes ahead. */
static void connect_ends(struct fixture *fixture)
{
    ring_fixture_init(fixture);
    ring_fixture_connect(fixture);
    send_in_place(&fixture->front, 0);
    ring_fixture_run_until_idle(fixture);
    ring_fixture_discard(fixture, &fixture->back);
    ring_fixture_wait(fixture, SECOND);
}

/* The frontend sleeps while the backend takes its frames and answers them. */
static bool is_woken_by_responses(struct fixture *fixture)
{
    assert_true(poller_wait(fixture->front.poller, 0) >= 0);
    assert_true(link_prepare_sleep(fixture->front.link));
    end_poll(&fixture->back);
    ring_fixture_discard(fixture, &fixture->back);
    end_poll(&fixture->back);
    return poller_wait(fixture->front.poller, 0) > 0;
}

static void a_full_ring_refuses_a_frame_and_loses_none(void **state)
{
    struct fixture fixture;
    (void)state;
    connect_ends(&fixture);
    assert_null(link_reserve_frame(fixture.front.link, 257, false));
    for (size_t i = 0; i < RING_SLOTS; i++)
        send_in_place(&fixture.front, i);
    assert_null(link_reserve_frame(fixture.front.link, SMALL, false));
    ring_fixture_run_until_idle(&fixture);
    size_t count = 0;
    for (const struct packet *packet = fixture.back.received.head; packet; packet = packet->next) {
        assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
        frame_assert_pattern(packet, 0, count++);
    }
    assert_int_equal(count, RING_SLOTS);
    ring_fixture_discard(&fixture, &fixture.back);
    ring_fixture_run_until_idle(&fixture);
    send_in_place(&fixture.front, 0);
    ring_fixture_finish(&fixture);
}

static void the_response_to_a_message_wakes_nobody(void **state)
{
    struct fixture fixture;
    (void)state;
    connect_ends(&fixture);
    send_in_place(&fixture.front, 0);
    assert_false(is_woken_by_responses(&fixture));
    ring_fixture_wait(&fixture, SECOND);
    assert_false(fixture.front.link->peer_paused);
    assert_int_equal(ring_unanswered(&end_device(&fixture.front)->producer.ring), 0);
    ring_fixture_finish(&fixture);
}

static void the_responses_to_many_do(void **state)
{
    struct fixture fixture;
    (void)state;
    connect_ends(&fixture);
    for (size_t i = 0; i < UNREAD_RESPONSES_MAX; i++)
        send_in_place(&fixture.front, i);
    assert_true(is_woken_by_responses(&fixture));
    ring_fixture_finish(&fixture);
}

static void so_does_one_that_completes_a_posted_write(void **state)
{
    struct fixture fixture;
    struct app_memory memory;
    (void)state;
    connect_ends(&fixture);
    app_memory_init(&memory, fixture.front.link->region, NETIF_PAGE);
    end_send(&fixture.front, frame_of(fixture.pool, &memory, 0, 1));
    /* So far another reference stands for TCP's, which lasts until the ACK. */
    assert_false(is_woken_by_responses(&fixture));
    end_poll(&fixture.front);
    end_send(&fixture.front, frame_of(fixture.pool, &memory, 0, 1));
    memory.store.references--;
    const bool is_woken = is_woken_by_responses(&fixture);
    memory.store.references++;
    assert_true(is_woken);
    end_poll(&fixture.front);
    app_memory_finish(&memory);
    ring_fixture_finish(&fixture);
}

static void send_from_heap(struct fixture *fixture, bool has_memory)
{
    struct packet *packet = packet_new(fixture->pool);
    struct test_heap *heap = &fixture->pool_fixture.heap;
    assert_int_equal(
        chain_write(fixture->pool, &packet->chain, NULL, COPY_SEND, pattern_at(0), 1000), 1000);
    heap->fail_from = has_memory ? 0 : 1;
    end_send(&fixture->front, packet);
    heap->fail_from = 0;
}

static void so_does_one_that_frees_memory_for_a_waiting_frame(void **state)
{
    struct fixture fixture;
    (void)state;
    connect_ends(&fixture);
    send_from_heap(&fixture, true);
    send_from_heap(&fixture, false);
    assert_int_equal(fixture.front.link->backlog.count, 1);
    assert_true(is_woken_by_responses(&fixture));
    ring_fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_ring_refuses_a_frame_and_loses_none),
        cmocka_unit_test(the_response_to_a_message_wakes_nobody),
        cmocka_unit_test(the_responses_to_many_do),
        cmocka_unit_test(so_does_one_that_completes_a_posted_write),
        cmocka_unit_test(so_does_one_that_frees_memory_for_a_waiting_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
