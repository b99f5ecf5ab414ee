/* Floods a stack that has the lowest memory limit. Its allocator checks that the limit holds. */
#include <errno.h>

#include "sim/testbed.h"

#define FLOOD_TIME SECOND
#define FRAMES_EACH_MILLISECOND 20
#define FLOODED_PORT 7
#define HOARDERS 100

struct flood {
    struct testbed testbed;
    struct alarm alarm;
    void (*send)(struct flood *flood);
    bool ipv6;
    uint32_t sent;
    uint32_t acknowledge[HOARDERS];
    unsigned stalled_clients;
    struct frame *syn;
};

/* From an address on the server's network that no node has. */
static struct forgery from_nobody(const struct flood *flood, uint8_t protocol, uint32_t host)
{
    const struct port *port = flood->testbed.port->peer;
    struct forgery forgery = {.destination = flood->ipv6 ? port->ipv6 : port->ipv4,
                              .protocol = protocol};
    forgery.source = forgery.destination;
    forgery.source.bytes[15] = (uint8_t)(3 + host % 250);
    return forgery;
}

static void inject(struct flood *flood, const struct forgery *forgery, const void *data,
                   size_t length)
{
    struct port *port = flood->testbed.port->peer;
    port_receive(port, frame_forge(port, forgery, data, length));
}

static void inject_segment(struct flood *flood, uint32_t caller, struct segment segment)
{
    uint8_t bytes[1400] = {0};
    const struct forgery forgery = from_nobody(flood, SHEAF_TCP, caller);
    segment.source_port = (uint16_t)(1 + caller);
    segment.destination_port = FLOODED_PORT;
    segment.window = 65535;
    segment_write(&segment, bytes);
    inject(flood, &forgery, bytes, 20 + segment.length);
}

static void send_flood(struct alarm *alarm)
{
    struct flood *flood = CONTAINER_OF(alarm, struct flood, alarm);
    for (unsigned i = 0; i < FRAMES_EACH_MILLISECOND; i++, flood->sent++)
        flood->send(flood);
    if (flood->testbed.world.now < WORLD_START + FLOOD_TIME)
        alarm_set(&flood->testbed.world, alarm, MILLISECOND, send_flood);
}

/* Starts an upload that needs 0.35 s on its own, and the flood once that is established. */
static const struct conversation *begin(struct flood *flood, bool bare_ip)
{
    struct port_plan path = testbed_path(2 * MILLISECOND, 100 * MEGABIT, 64 * KIB);
    path.bare_ip = bare_ip;
    testbed_init(&flood->testbed, &(struct node_plan){.memory_limit = MIB}, &path);
    struct conversation_plan plan = testbed_upload(&flood->testbed, 4 * MIB, IO_PLAIN);
    plan.ipv6 = flood->ipv6;
    alarm_set(&flood->testbed.world, &flood->alarm, 20 * MILLISECOND, send_flood);
    return testbed_start(&flood->testbed, &plan);
}

static void outlast(struct flood *flood, const struct conversation *upload)
{
    assert_in_range(testbed_complete(&flood->testbed, upload), 1, 500 * MILLISECOND);
    testbed_run_for(&flood->testbed, FLOOD_TIME);
    assert_in_range(flood->testbed.server->peak_bytes, 1, MIB);
}

static void send_syn(struct flood *flood)
{
    inject_segment(flood, flood->sent,
                   (struct segment){.flags = FLAG_SYN, .sequence = flood->sent});
}

static void syn_flood_stops_neither_transfer_nor_client(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        struct flood flood = {.send = send_syn, .ipv6 = variant & 1};
        const struct conversation *upload = begin(&flood, variant & 2);
        struct conversation_plan plan = testbed_upload(&flood.testbed, 10 * KIB, IO_PLAIN);
        plan.service = service_new(flood.testbed.server, FLOODED_PORT, 65535, plan.server.options);
        plan.ipv6 = flood.ipv6;
        plan.delay = 900 * MILLISECOND;
        const struct conversation *late_client = testbed_start(&flood.testbed, &plan);
        outlast(&flood, upload);
        assert_in_range(testbed_complete(&flood.testbed, late_client), 1, 20 * MILLISECOND);
        assert_true(node_counter(flood.testbed.server, "tcp_cookies_sent") > 0);
        testbed_finish(&flood.testbed);
    }
}

static bool keep_syn(void *context, const struct frame *frame)
{
    struct flood *flood = context;
    struct segment segment;
    if (!flood->syn && frame_read_segment(frame, &segment))
        flood->syn = frame_copy(frame);
    return true;
}

/* The first SYN finds no memory and gets a cookie; its duplicate gets a connection. */
static void cookie_prevails_over_a_half_open_twin(void **state)
{
    (void)state;
    struct port_plan path = testbed_path(10 * MILLISECOND, 0, 0);
    path.bare_ip = true;
    struct flood flood = {0};
    struct testbed *testbed = &flood.testbed;
    testbed_init(testbed, &(struct node_plan){0}, &path);
    testbed->port->wire.filter = keep_syn;
    testbed->port->wire.filter_context = &flood;
    const struct conversation_plan plan = testbed_upload(testbed, 100 * KIB, IO_PLAIN);
    const struct conversation *upload = testbed_start(testbed, &plan);
    testbed->server->largest_allowed = 512;
    testbed_run_for(testbed, 6 * MILLISECOND);
    assert_int_equal(node_counter(testbed->server, "tcp_cookies_sent"), 1);
    testbed->server->largest_allowed = 0;
    port_receive(testbed->port->peer, flood.syn);
    assert_in_range(testbed_complete(testbed, upload), 1, 100 * MILLISECOND);
    assert_int_equal(node_counter(testbed->server, "tcp_cookies_sent"), 1);
    assert_int_equal(node_counter(testbed->server, "tcp_cookies_accepted"), 1);
    testbed_finish(testbed);
}

static void cookies_do_not_silence_resets(void **state)
{
    (void)state;
    const struct port_plan path = testbed_path(2 * MILLISECOND, 100 * MEGABIT, 64 * KIB);
    struct flood flood = {.send = send_syn};
    struct testbed *testbed = &flood.testbed;
    testbed_init(testbed, &(struct node_plan){.memory_limit = MIB}, &path);
    struct conversation_plan plan = testbed_upload(testbed, 4 * MIB, IO_PLAIN);
    plan.service = service_new(testbed->server, FLOODED_PORT, 1, plan.server.options);
    struct conversation *upload = testbed_start(testbed, &plan);
    alarm_set(&testbed->world, &flood.alarm, 20 * MILLISECOND, send_flood);
    testbed_run_for(testbed, 100 * MILLISECOND);
    assert_true(node_counter(testbed->server, "tcp_cookies_sent") > 0);

    testbed->port->peer->wire.plan.loss = ALWAYS;
    conversation_break(upload);
    app_leave(&upload->server, true);
    testbed->port->peer->wire.plan.loss = 0;
    testbed_run_for(testbed, 500 * MILLISECOND);
    assert_int_equal(upload->client.error, -ECONNRESET);
    testbed_finish(testbed);
}

/* Each datagram gets eight fragments, and never its first. */
static void send_fragment(struct flood *flood)
{
    static const uint8_t bytes[1400];
    struct forgery forgery = from_nobody(flood, SHEAF_UDP, flood->sent / 8);
    forgery.fragment_id = 1 + flood->sent / 8;
    forgery.fragment_offset = (uint16_t)((1 + flood->sent % 8) * 2 * sizeof bytes);
    forgery.more_fragments = true;
    inject(flood, &forgery, bytes, flood->sent % 3 ? sizeof bytes : 8);
}

static void fragment_flood_does_not_stop_a_transfer(void **state)
{
    (void)state;
    for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
        struct flood flood = {.send = send_fragment, .ipv6 = ipv6};
        outlast(&flood, begin(&flood, false));
        assert_true(node_counter(flood.testbed.server, "drop.reassembly_full") > 1000);
        testbed_finish(&flood.testbed);
    }
}

/* Each reply waits for a neighbour that never answers. */
static void send_echo_request(struct flood *flood)
{
    const uint8_t bytes[64] = {flood->ipv6 ? 128 : 8};
    const struct forgery forgery =
        from_nobody(flood, flood->ipv6 ? FRAME_ICMPV6 : FRAME_ICMP, flood->sent);
    inject(flood, &forgery, bytes, sizeof bytes);
}

static void echo_flood_does_not_stop_a_transfer(void **state)
{
    (void)state;
    for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
        struct flood flood = {.send = send_echo_request, .ipv6 = ipv6};
        outlast(&flood, begin(&flood, false));
        assert_true(node_counter(flood.testbed.server, "drop.neighbour_full") > 1000);
        testbed_finish(&flood.testbed);
    }
}

static bool note_handshakes(void *context, const struct frame *frame)
{
    struct flood *flood = context;
    struct segment segment;
    if (!frame_read_segment(frame, &segment) || segment.source_port != FLOODED_PORT)
        return true;
    if (segment.flags == (FLAG_SYN | FLAG_ACK)) {
        flood->acknowledge[segment.destination_port - 1] = segment.sequence + 1;
        flood->stalled_clients++;
    }
    return false;
}

/* Each hoarder connects, and then fills its window but for the first byte and other holes. */
static void send_out_of_order(struct flood *flood)
{
    const uint32_t caller = flood->sent % HOARDERS;
    const uint32_t round = flood->sent / HOARDERS;
    struct segment segment = {
        .flags = FLAG_ACK, .sequence = 1, .acknowledged = flood->acknowledge[caller]};
    if (round == 0) {
        segment = (struct segment){.flags = FLAG_SYN};
    } else if (round > 1) {
        segment.sequence = 2 + round * 1301 % 60000;
        segment.length = round % 2 ? 1 : 1300;
    }
    inject_segment(flood, caller, segment);
}

static void out_of_order_flood_does_not_stop_a_transfer(void **state)
{
    (void)state;
    struct flood flood = {.send = send_out_of_order};
    const struct conversation *upload = begin(&flood, true);
    flood.testbed.port->peer->wire.filter = note_handshakes;
    flood.testbed.port->peer->wire.filter_context = &flood;
    struct sheaf_socket *listener = NULL;
    assert_int_equal(sheaf_socket_new(flood.testbed.server->stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &(struct sheaf_endpoint){.port = FLOODED_PORT}), 0);
    assert_int_equal(sheaf_listen(listener, HOARDERS), 0);
    outlast(&flood, upload);
    assert_int_equal(flood.stalled_clients, HOARDERS);
    assert_true(node_counter(flood.testbed.server, "drop.tcp_reassembly_full") > 1000);
    testbed_finish(&flood.testbed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(syn_flood_stops_neither_transfer_nor_client),
        cmocka_unit_test(cookie_prevails_over_a_half_open_twin),
        cmocka_unit_test(cookies_do_not_silence_resets),
        cmocka_unit_test(fragment_flood_does_not_stop_a_transfer),
        cmocka_unit_test(echo_flood_does_not_stop_a_transfer),
        cmocka_unit_test(out_of_order_flood_does_not_stop_a_transfer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
