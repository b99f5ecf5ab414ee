/* BIG TCP on the ring: who agrees to it, frames between honest ends, and a script's bad ones. */
#include "drivers/netif/scripted_peer.h"

#define PAYLOAD_MAX (LINK_BIG_FRAME_MAX - FRAME_HEADERS_IPV6)
#define REGION_SIZE (SCRIPT_DATA_PAGES * NETIF_PAGE)

static void either_end_can_decline_it(void **state)
{
    (void)state;
    enum {
        NOTHING,
        STANDARD,
        NO_TSO,
        NO_GATHER,
        SWITCH,
        PROXY,
        CAPTURE,
        REASONS
    };
    for (unsigned i = 0; i < 2 * REASONS; i++) {
        struct fixture fixture;
        struct link_capture capture = {0};
        ring_fixture_init(&fixture);
        struct end *end = i % 2 ? &fixture.front : &fixture.back;
        end->ring.page_slots = i / 2 == STANDARD;
        end->settings.segmentation = i / 2 != NO_TSO;
        end->settings.scatter_gather = i / 2 != NO_GATHER;
        ring_fixture_open(&fixture, &fixture.back);
        ring_fixture_open(&fixture, &fixture.front);
        end->link->device->is_switch_port = i / 2 == SWITCH;
        end->link->device->is_proxy = i / 2 == PROXY;
        end->link->capture = i / 2 == CAPTURE ? &capture : NULL;
        ring_fixture_run_until_idle(&fixture);
        const size_t total = i / 2 == NOTHING     ? LINK_BIG_FRAME_MAX
                             : i / 2 == NO_GATHER ? NETIF_PAGE
                                                  : LINK_FRAME_MAX;
        assert_true(fixture.front.link->device->up);
        assert_int_equal(fixture.front.link->device->caps.dma.total, total);
        assert_int_equal(fixture.back.link->device->caps.dma.total, total);
        ring_fixture_finish(&fixture);
    }
}

/* The payload has `pieces`, by turns inside the region and outside. Returns the bytes copied. */
static uint64_t cross(bool is_ipv6, bool is_whole, size_t length, size_t pieces,
                      bool starts_outside)
{
    struct fixture fixture;
    struct app_memory memories[2];
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    struct end *from = is_ipv6 ? &fixture.back : &fixture.front;
    struct end *to = is_ipv6 ? &fixture.front : &fixture.back;
    to->link->find_flow = is_whole ? end_find_no_flow : NULL;
    app_memory_init(&memories[starts_outside], from->link->region, PATTERN_SIZE);
    app_memory_init(&memories[!starts_outside], NULL, PATTERN_SIZE);
    struct packet *packet = frame_new(fixture.pool, is_ipv6, length, FRAME_MSS);
    for (size_t i = 0; i < pieces; i++)
        frame_attach(fixture.pool, packet, &memories[i % 2], 7 + length * i / pieces,
                     length * (i + 1) / pieces - length * i / pieces);
    end_send(from, packet);
    ring_fixture_run_until_idle(&fixture);
    assert_false(rx_budget_must_copy_out(&to->link->rx_budget));

    const size_t headers = is_ipv6 ? FRAME_HEADERS_IPV6 : FRAME_HEADERS;
    size_t offset = 0;
    assert_int_equal(to->received.count == 1, is_whole);
    for (packet = to->received.head; packet; packet = packet->next) {
        assert_true(is_whole || packet->chain.length <= LINK_FRAME_MAX);
        frame_assert_pattern(packet, headers, 7 + offset);
        offset += packet->chain.length - headers;
    }
    assert_int_equal(offset, length);
    ring_fixture_discard(&fixture, to);
    ring_fixture_run_until_idle(&fixture);
    assert_int_equal(counters_total_dropped(fixture.counters), 0);
    const uint64_t copied = counters_total_copied(fixture.counters);
    app_memory_finish(&memories[0]);
    app_memory_finish(&memories[1]);
    ring_fixture_finish(&fixture);
    return copied;
}

static void a_frame_crosses_whole_and_only_foreign_payload_is_copied(void **state)
{
    (void)state;
    static const size_t lengths[] = {FRAME_PAYLOAD_MAX + 1, 64 * KIB, 128 * KIB, PAYLOAD_MAX};
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(lengths); i++) {
        const size_t length = lengths[i / 2];
        assert_int_equal(cross(i % 2, true, length, 1, false), 0);
        assert_int_equal(cross(i % 2, true, length, 1, true), length);
        assert_int_equal(cross(i % 2, true, length, 2, true), length / 2);
        assert_int_equal(cross(i % 2, true, length, 40, false), length);
    }
}

static void what_is_not_a_stack_gets_pieces_without_a_copy(void **state)
{
    (void)state;
    assert_int_equal(cross(false, false, PAYLOAD_MAX, 1, false), 0);
    assert_int_equal(cross(true, false, PAYLOAD_MAX, 1, false), 0);
}

static void request_run(struct script *script, size_t offset, size_t size, unsigned flags)
{
    script_request(script, 0 - SCRIPT_DATA_GRANT, (unsigned)offset, size & UINT16_MAX,
                   flags | (unsigned)(size >> 16) << 8);
}

/* A frame that claims `total` bytes: a first slot, and then `runs` slots of `run` bytes each. */
static void request_frame(struct script *script, size_t total, uint16_t segment_size, size_t runs,
                          size_t run)
{
    frame_write_headers(script->data.base, false, LINK_FRAME_MAX);
    request_run(script, 0, total,
                NETTXF_csum_blank | (runs ? NETTXF_more_data : 0) |
                    (segment_size ? NETTXF_extra_info : 0));
    if (segment_size)
        script_extra(script,
                     (struct netif_extra_info){
                         .type = XEN_NETIF_EXTRA_TYPE_GSO,
                         .u.gso = {.size = segment_size, .type = XEN_NETIF_GSO_TYPE_TCPV4}});
    while (runs-- > 0)
        request_run(script, 0, run, runs ? NETTXF_more_data : 0);
    script_push(script);
}

static void a_frame_past_any_limit_is_refused(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_BIG_TCP_FRONTEND);
    script.end->link->find_flow = end_find_no_flow;
    request_frame(&script, LINK_BIG_FRAME_MAX + 1, FRAME_MSS, 8, REGION_SIZE);
    request_frame(&script, 0xffffff, FRAME_MSS, 0, 0);
    request_frame(&script, LINK_FRAME_MAX + 1, 0, 0, 0);
    request_frame(&script, REGION_SIZE + 1, FRAME_MSS, 0, 0);
    request_frame(&script, REGION_SIZE + 101, FRAME_MSS, 1, REGION_SIZE + 1);
    request_frame(&script, 100, FRAME_MSS, 1, 64 * KIB + 10);
    assert_int_equal(script.fixture.counters->dropped[DROP_BAD_SLOT], 6);
    assert_int_equal(script.end->received.count, 0);

    request_frame(&script, LINK_BIG_FRAME_MAX, FRAME_MSS, 8, REGION_SIZE);
    assert_int_equal(script.end->received.bytes, LINK_BIG_FRAME_MAX);
    ring_fixture_discard(&script.fixture, script.end);
    script_finish(&script);
}

static void a_frame_that_cannot_be_cut_is_dropped(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_BIG_TCP_FRONTEND);
    request_frame(&script, REGION_SIZE, 1, 0, 0);
    request_frame(&script, REGION_SIZE, UINT16_MAX, 0, 0);
    assert_int_equal(script.fixture.counters->dropped[DROP_BAD_OFFLOAD], 2);
    assert_int_equal(script.end->received.count, 0);
    assert_int_equal(script.end->link->rx_budget.borrowed, 0);
    script_finish(&script);
}

static void without_agreement_a_size_has_16_bits(void **state)
{
    (void)state;
    struct script script;
    script_start(&script, PLAY_RUNS_FRONTEND);
    assert_int_equal(script.end->link->device->caps.dma.total, LINK_FRAME_MAX);
    request_frame(&script, 64 * KIB + 3000, FRAME_MSS, 0, 0);
    assert_int_equal(script.end->received.bytes, 3000);
    ring_fixture_discard(&script.fixture, script.end);
    script_finish(&script);
}

static void a_wake_up_that_is_held_comes_once_at_its_release(void **state)
{
    (void)state;
    struct fixture fixture;
    struct app_memory memory;
    ring_fixture_init(&fixture);
    ring_fixture_connect(&fixture);
    app_memory_init(&memory, NULL, KIB);
    assert_true(link_prepare_sleep(fixture.back.link));
    for (int round = 0; round < 2; round++) {
        fixture.front.link->holds_wake_up = true;
        end_send(&fixture.front, frame_of(fixture.pool, &memory, 0, KIB));
        assert_int_equal(poller_wait(fixture.back.poller, 0), 0);
        link_release_wake_up(fixture.front.link);
        assert_int_equal(poller_wait(fixture.back.poller, 0), round == 0);
    }
    ring_fixture_run_until_idle(&fixture);
    assert_int_equal(fixture.back.received.count, 2);
    ring_fixture_discard(&fixture, &fixture.back);
    app_memory_finish(&memory);
    ring_fixture_finish(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_end_can_decline_it),
        cmocka_unit_test(a_frame_crosses_whole_and_only_foreign_payload_is_copied),
        cmocka_unit_test(what_is_not_a_stack_gets_pieces_without_a_copy),
        cmocka_unit_test(a_frame_past_any_limit_is_refused),
        cmocka_unit_test(a_frame_that_cannot_be_cut_is_dropped),
        cmocka_unit_test(without_agreement_a_size_has_16_bits),
        cmocka_unit_test(a_wake_up_that_is_held_comes_once_at_its_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
