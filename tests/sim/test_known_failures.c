/* Tests for failures that users of other user-space stacks have reported, in virtual time. */
#include "sim/datagrams.h"
#include "sim/testbed.h"

static const struct node_plan checked = {0};
static const struct node_plan unchecked = {.unchecked = true};

static void shutdown_delivers_every_byte_to_a_slow_reader(void **state)
{
    (void)state;
    for (enum io_mode io_mode = IO_PLAIN; io_mode <= IO_POSTED; io_mode++) {
        const struct port_plan path = testbed_path(MILLISECOND, 0, 0);
        struct testbed testbed;
        testbed_init(&testbed, &checked, &path);
        struct conversation_plan plan = testbed_upload(&testbed, 8 * MIB, io_mode);
        plan.client.options[SHEAF_SEND_BUFFER] = 16 * MIB;
        plan.server.reading = (struct io_plan){
            .modes = IO_PLAIN, .size = 64 * KIB, .pause = ALWAYS, .pause_time = 20 * MILLISECOND};
        const struct conversation *upload = testbed_start(&testbed, &plan);
        testbed_run_for(&testbed, 5 * MILLISECOND);
        assert_true(upload->client.out.ended);
        assert_in_range(upload->server.in.bytes, 1, 64 * KIB);
        assert_in_range(testbed_complete(&testbed, upload), 128 * (20 * MILLISECOND), 4 * SECOND);
        testbed_finish(&testbed);
    }
}

struct window_watch {
    const struct world *world;
    bool closed;
    uint64_t opened_at;
};

static bool lose_first_update(void *context, const struct frame *frame)
{
    struct window_watch *watch = context;
    struct segment segment;
    if (!frame_read_segment(frame, &segment))
        return true;
    watch->closed |= segment.window == 0;
    if (watch->closed && segment.window && !watch->opened_at)
        watch->opened_at = watch->world->now;
    return watch->opened_at != watch->world->now;
}

static void probe_recovers_a_lost_window_update(void **state)
{
    (void)state;
    const struct port_plan path = testbed_path(2 * MILLISECOND, 0, 0);
    struct testbed testbed;
    testbed_init(&testbed, &checked, &path);
    struct window_watch watch = {.world = &testbed.world};
    testbed.port->peer->wire.filter = lose_first_update;
    testbed.port->peer->wire.filter_context = &watch;
    struct conversation_plan plan = testbed_upload(&testbed, MIB, IO_PLAIN);
    plan.server.options[SHEAF_RECEIVE_BUFFER] = 64 * KIB;
    plan.server.reading.delay = SECOND;
    const struct conversation *upload = testbed_start(&testbed, &plan);

    testbed_run_for(&testbed, 900 * MILLISECOND);
    assert_true(watch.closed);
    const uint64_t drains_at = upload->server.in.pause.at;
    const uint64_t probes = node_counter(testbed.client, "tcp_window_probes");
    assert_in_range(testbed_complete(&testbed, upload), SECOND, 3 * SECOND);
    assert_int_equal(watch.opened_at, drains_at);
    assert_true(node_counter(testbed.client, "tcp_window_probes") > probes);
    testbed_finish(&testbed);
}

static void gigabyte_finishes_with_loss_and_no_delay(void **state)
{
    (void)state;
    for (uint64_t congestion = SHEAF_CUBIC; congestion <= SHEAF_BBR; congestion++) {
        struct port_plan path = testbed_path(2 * MICROSECOND, 0, 0);
        path.wire.loss = PERCENT;
        struct testbed testbed;
        testbed_init(&testbed, &unchecked, &path);
        struct conversation_plan plan = testbed_upload(&testbed, 1000000000, IO_POSTED);
        plan.client.options[SHEAF_CONGESTION] = congestion;
        const struct conversation *upload = testbed_start(&testbed, &plan);
        assert_in_range(testbed_complete(&testbed, upload), 1, 120 * SECOND);
        assert_true(upload->client.last_info.retransmits > 6000);
        testbed_finish(&testbed);
    }
}

#define REORDERED_BYTES (32 * MIB)

static uint64_t time_reordered(uint64_t congestion, uint64_t max_lateness,
                               struct sheaf_tcp_info *info)
{
    const struct port_plan path = testbed_path(66 * MILLISECOND, 100 * MEGABIT, 64 * MIB);
    struct testbed testbed;
    testbed_init(&testbed, &unchecked, &path);
    testbed.port->wire.plan.reordering = max_lateness ? PERCENT : 0;
    testbed.port->wire.plan.max_lateness = max_lateness;
    struct conversation_plan plan = testbed_upload(&testbed, REORDERED_BYTES, IO_PLAIN);
    plan.client.options[SHEAF_CONGESTION] = congestion;
    const struct conversation *upload = testbed_start(&testbed, &plan);
    const uint64_t time = testbed_complete(&testbed, upload);
    *info = upload->client.last_info;
    testbed_finish(&testbed);
    return time;
}

static void slight_reordering_costs_little(void **state)
{
    (void)state;
    for (uint64_t congestion = SHEAF_CUBIC; congestion <= SHEAF_BBR; congestion++) {
        struct sheaf_tcp_info info;
        const uint64_t in_order = time_reordered(congestion, 0, &info);
        assert_int_equal(info.retransmits, 0);
        assert_in_range(time_reordered(congestion, 3 * MILLISECOND, &info), 1,
                        in_order + in_order / 5);
        /* One in ten of the segments that came late. */
        assert_in_range(info.retransmits, 0, REORDERED_BYTES / 1448 / 1000);
        assert_int_equal(info.timeouts, 0);

        /* This is past what RACK tolerates at first, so it must undo a cut and learn. */
        assert_in_range(time_reordered(congestion, 30 * MILLISECOND, &info), 1,
                        in_order + in_order / 5);
        assert_in_range(info.retransmits, 1, REORDERED_BYTES / 1448 / 1000);
        assert_true(info.undos > 0);
    }
}

static void window_under_one_segment_waits_for_no_timer(void **state)
{
    (void)state;
    for (enum io_mode io_mode = IO_PLAIN; io_mode <= IO_POSTED; io_mode++) {
        const uint64_t round_trip = 100 * MICROSECOND;
        struct port_plan path = testbed_path(round_trip, 0, 0);
        path.mtu = 65520;
        struct testbed testbed;
        testbed_init(&testbed, &checked, &path);
        struct conversation_plan plan = testbed_upload(&testbed, 2 * MIB, io_mode);
        plan.server.options[SHEAF_RECEIVE_BUFFER] = 16 * KIB;
        const struct conversation *upload = testbed_start(&testbed, &plan);
        /* At least half a window in each round trip. */
        assert_in_range(testbed_complete(&testbed, upload), 1,
                        (2 * MIB / (8 * KIB) + 4) * round_trip);
        assert_int_equal(upload->client.last_info.timeouts, 0);
        assert_int_equal(node_counter(testbed.client, "tcp_window_probes"), 0);
        testbed_finish(&testbed);
    }
}

static uint64_t time_at_mtu(uint32_t mtu, uint64_t congestion)
{
    struct port_plan path = testbed_path(200 * MICROSECOND, 10 * GIGABIT, 16 * MIB);
    path.mtu = mtu;
    struct testbed testbed;
    testbed_init(&testbed, &unchecked, &path);
    struct conversation_plan plan = testbed_upload(&testbed, 32 * MIB, IO_PLAIN);
    plan.client.options[SHEAF_CONGESTION] = congestion;
    const uint64_t time = testbed_complete(&testbed, testbed_start(&testbed, &plan));
    testbed_finish(&testbed);
    return time;
}

static void larger_mtu_is_never_much_slower(void **state)
{
    (void)state;
    static const uint32_t mtus[] = {20000, 48000, 65520};
    for (uint64_t congestion = SHEAF_CUBIC; congestion <= SHEAF_BBR; congestion++) {
        const uint64_t usual = time_at_mtu(1500, congestion);
        for (size_t i = 0; i < ARRAY_LENGTH(mtus); i++)
            assert_in_range(time_at_mtu(mtus[i], congestion), 1, usual + usual / 10);
    }
}

/* The ports check every frame against the MTU, and the exchange every byte. */
static void datagrams_round_the_mtu_arrive_whole(void **state)
{
    (void)state;
    for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
        const struct port_plan path = testbed_path(MILLISECOND, 0, 0);
        struct testbed testbed;
        testbed_init(&testbed, &checked, &path);
        const struct exchange *exchange = exchange_new(&(struct exchange_plan){
            .port = testbed.port,
            .number = 7,
            .ipv6 = ipv6,
            .gap = 10 * MILLISECOND,
            .count = 7,
            .lengths = {DATAGRAM_MAX, 0, 1452, 1453, 1472, 1473, 3000},
        });
        testbed_run_for(&testbed, SECOND);
        assert_int_equal(exchange->echo.received, 7);
        assert_int_equal(exchange->sender.received, 7);
        testbed_finish(&testbed);
    }
}

static void link_that_stops_reading_pushes_back(void **state)
{
    (void)state;
    const struct port_plan paths[] = {testbed_path(MILLISECOND, 0, 0), testbed_ring(MILLISECOND)};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        struct testbed testbed;
        testbed_init(&testbed, &(struct node_plan){.paged = true}, &paths[i]);
        struct conversation_plan plan = testbed_upload(&testbed, 8 * MIB, IO_PLAIN);
        plan.server.options[SHEAF_RECEIVE_BUFFER] = 512 * KIB;
        const struct conversation *upload = testbed_start(&testbed, &plan);
        testbed_run_for(&testbed, 10 * MILLISECOND);
        port_stall(testbed.port, 2 * SECOND);
        testbed_run_for(&testbed, SECOND);
        assert_in_range(upload->server.in.bytes, 1, 4 * MIB);
        assert_in_range(testbed_complete(&testbed, upload), 2 * SECOND, 2200 * MILLISECOND);
        assert_int_equal(node_counter(testbed.client, "drop.link_full"), 0);
        testbed_finish(&testbed);
    }
}

static bool note_syn(void *context, const struct frame *frame)
{
    struct segment segment;
    if (frame_read_segment(frame, &segment) && segment.flags & FLAG_SYN)
        *(uint32_t *)context = segment.sequence;
    return true;
}

/* Returns the client's first sequence number. */
static uint32_t upload_amid_faults(uint64_t delay)
{
    struct port_plan path = testbed_path(MILLISECOND, 0, 0);
    path.bare_ip = true;
    struct testbed testbed;
    testbed_init(&testbed, &checked, &path);
    uint32_t sequence = 0;
    struct wire *wire = &testbed.port->wire;
    wire->filter = note_syn;
    wire->filter_context = &sequence;
    wire->plan.loss = wire->plan.reordering = wire->plan.duplication = 10 * PERCENT;
    wire->plan.max_lateness = MILLISECOND;
    struct conversation_plan plan = testbed_upload(&testbed, 200000, IO_POSTED);
    plan.client_port = 2000;
    testbed_run_for(&testbed, delay);
    testbed_complete(&testbed, testbed_start(&testbed, &plan));
    testbed_finish(&testbed);
    return sequence;
}

/* A connection's first number grows with the clock, so a wait can put it just before the wrap. */
static void sequence_numbers_wrap_amid_faults(void **state)
{
    (void)state;
    const uint64_t tick = 64;
    const uint32_t first = upload_amid_faults(0);
    for (uint32_t lead = 0; lead < 200000; lead += 1 + lead / 4) {
        const uint32_t wanted = 0U - lead;
        assert_int_equal(upload_amid_faults((wanted - first) * tick), wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shutdown_delivers_every_byte_to_a_slow_reader),
        cmocka_unit_test(probe_recovers_a_lost_window_update),
        cmocka_unit_test(gigabyte_finishes_with_loss_and_no_delay),
        cmocka_unit_test(slight_reordering_costs_little),
        cmocka_unit_test(window_under_one_segment_waits_for_no_timer),
        cmocka_unit_test(larger_mtu_is_never_much_slower),
        cmocka_unit_test(datagrams_round_the_mtu_arrive_whole),
        cmocka_unit_test(link_that_stops_reading_pushes_back),
        cmocka_unit_test(sequence_numbers_wrap_amid_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
