/* Run slots: who agrees to them, and a scripted frontend that sends good ones and bad. */
#include "drivers/netif/scripted_peer.h"
#include "link/burst.h"

#define REGION_SIZE (SCRIPT_DATA_PAGES * NETIF_PAGE)

static void request_run(struct script *script, uint32_t page, unsigned offset, unsigned size,
                        unsigned flags)
{
    script_request(script, page - SCRIPT_DATA_GRANT, offset, size, flags);
}

static void both_ends_must_allow_them(void **state)
{
    (void)state;
    for (unsigned refusals = 0; refusals < 4; refusals++) {
        struct fixture fixture;
        ring_fixture_init(&fixture);
        fixture.front.ring.page_slots = refusals & 1;
        fixture.back.ring.page_slots = refusals & 2;
        ring_fixture_connect(&fixture);
        assert_int_equal(fixture.front.link->device->caps.dma.boundary, refusals ? NETIF_PAGE : 0);
        assert_int_equal(fixture.back.link->device->caps.dma.boundary, refusals ? NETIF_PAGE : 0);
        ring_fixture_finish(&fixture);
    }
}

static void a_run_may_cross_pages_up_to_the_end_of_the_region(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_RUNS_FRONTEND);
    const RING_IDX start = script.tx_front.req_prod_pvt;
    request_run(&script, SCRIPT_DATA_PAGES - 3, 100, 3 * NETIF_PAGE - 100, 0);
    request_run(&script, 0, 10, 60000, NETTXF_more_data);
    request_run(&script, 1, 10 + 5000 - NETIF_PAGE, 55000, 0);
    script_push(&script);

    const struct packet_queue *received = &script.end->received;
    assert_int_equal(received->count, 2);
    assert_int_equal(received->bytes, 3 * NETIF_PAGE - 100 + 60000);
    frame_assert_pattern(received->head, 0, REGION_SIZE - 3 * NETIF_PAGE + 100);
    frame_assert_pattern(received->tail, 0, 10);
    ring_fixture_discard(&script.fixture, script.end);
    ring_fixture_run_until_idle(&script.fixture);
    assert_int_equal(*(RING_IDX *)(script.pages.base + SCRIPT_RESPONSES_APART), start + 3);
    script_finish(&script);
}

static void a_run_outside_the_region_is_refused(void **state)
{
    (void)state;
    static const struct {
        uint32_t page;
        unsigned offset, size;
    } runs[] = {{SCRIPT_DATA_PAGES - 1, 1, NETIF_PAGE},
                {SCRIPT_DATA_PAGES, 0, 100},
                {SCRIPT_DATA_PAGES - 15, UINT16_MAX, 100},
                {1U << 20, 0, 100},
                {UINT32_MAX, UINT16_MAX, 100}};
    struct script script;
    script_start(&script, PLAY_RUNS_FRONTEND);
    for (size_t i = 0; i < ARRAY_LENGTH(runs); i++) {
        request_run(&script, runs[i].page, runs[i].offset, runs[i].size, 0);
        request_run(&script, 0, 0, 100 + runs[i].size, NETTXF_more_data);
        request_run(&script, runs[i].page, runs[i].offset, runs[i].size, 0);
    }
    request_run(&script, 0, 0, NETIF_FRAME_MIN - 1, 0);
    script_push(&script);
    assert_true(script.end->link->device->up);
    assert_int_equal(script.end->received.count, 0);
    assert_int_equal(script.fixture.counters->dropped[DROP_BAD_SLOT], 2 * ARRAY_LENGTH(runs) + 1);
    script_finish(&script);
}

static size_t offered_in_bursts;

static size_t take_one(void *upper, const struct dma_segment *frames, size_t count)
{
    (void)upper;
    assert_memory_equal(frames[0].data, pattern_at(10), frames[0].length);
    offered_in_bursts += count;
    return 1;
}

static void a_burst_ends_before_a_slot_that_is_not_plain(void **state)
{
    (void)state;
    for (unsigned is_bad = 0; is_bad < 2; is_bad++) {
        struct script script;
        script_start(&script, PLAY_RUNS_FRONTEND);
        const RING_IDX start = script.tx_front.req_prod_pvt;
        script.end->link->receive_burst = take_one;
        offered_in_bursts = 0;
        request_run(&script, 0, 10, 64, 0);
        request_run(&script, 0, 20, 64, 0);
        request_run(&script, is_bad * SCRIPT_DATA_PAGES, 0, 64, is_bad ? 0 : NETTXF_data_validated);
        script_push(&script);
        assert_int_equal(offered_in_bursts, 2);
        assert_int_equal(script.end->received.count, 2 - is_bad);
        frame_assert_pattern(script.end->received.head, 0, 20);
        assert_int_equal(*(RING_IDX *)(script.pages.base + SCRIPT_RESPONSES_APART),
                         start + 1 + is_bad);
        ring_fixture_discard(&script.fixture, script.end);
        script_finish(&script);
    }
}

static void a_frame_of_a_burst_takes_one_slot_in_the_region(void **state)
{
    (void)state;
    struct fixture fixture;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    struct link_queue *link = fixture.front.link;
    const struct grant_space *space = end_device(&fixture.front)->connection.space;
    assert_int_equal(link_reserve_burst(link, &(struct dma_segment){.length = 257}, 1), 0);
    for (unsigned lap = 0; lap < 2; lap++) {
        size_t count = 0;
        for (struct dma_segment room = {.length = 256}; link_reserve_burst(link, &room, 1);
             count++) {
            assert_true((uintptr_t)room.data - space->region_start < space->region_size);
            memcpy(room.data, pattern_at(count + lap), room.length);
        }
        assert_int_equal(count, RING_SLOTS);
        link_flush(link);
        ring_fixture_run_until_idle(&fixture);
        assert_int_equal(fixture.back.received.count, RING_SLOTS);
        size_t number = lap;
        for (const struct packet *packet = fixture.back.received.head; packet;
             packet = packet->next)
            frame_assert_pattern(packet, 0, number++);
        ring_fixture_discard(&fixture, &fixture.back);
        ring_fixture_run_until_idle(&fixture);
    }
    assert_int_equal(link_reserve_burst(link, &(struct dma_segment){.length = 64}, 1), 1);
    ring_fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_must_allow_them),
        cmocka_unit_test(a_run_may_cross_pages_up_to_the_end_of_the_region),
        cmocka_unit_test(a_run_outside_the_region_is_refused),
        cmocka_unit_test(a_burst_ends_before_a_slot_that_is_not_plain),
        cmocka_unit_test(a_frame_of_a_burst_takes_one_slot_in_the_region),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
