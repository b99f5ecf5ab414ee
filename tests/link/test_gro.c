/* Which received segments are joined, and what the layer above then gets. */
#include "support/check.h"
#include "support/fake_link.h"
#include "support/pool_fixture.h"
#include "support/segment_text.h"

#define ETHERNET 14

static struct fixture {
    struct pool_fixture pool_fixture;
    struct fake_link fake;
    struct packet_queue received;
    uint32_t expected; /* the stream's next sequence number */
    bool is_ours;
    bool ipv6;
} fixture;

static void on_receive(void *upper, struct packet *packet)
{
    (void)upper;
    packet_queue_push(&fixture.received, packet);
}

static bool find_flow(void *upper, const struct tcp_flow_key *key,
                      struct tcp_flow_state *expectation)
{
    (void)upper;
    *expectation = (struct tcp_flow_state){.sequence = fixture.expected};
    return fixture.is_ours && key->source_port == 5000 && key->destination_port == 80;
}

static void begin(bool ipv6, unsigned offloads)
{
    static const struct link_upcalls upcalls = {.receive = on_receive};
    fixture = (struct fixture){.is_ours = true, .ipv6 = ipv6};
    pool_fixture_init(&fixture.pool_fixture);
    fake_link_init(&fixture.fake, &fixture.pool_fixture.pool, LINK_MTU_DEFAULT, offloads);
    fixture.fake.link.upcalls = &upcalls;
    fixture.fake.link.find_flow = find_flow;
}

static void finish(void)
{
    assert_null(fixture.received.head);
    link_destroy(&fixture.fake.link);
    pool_fixture_finish(&fixture.pool_fixture);
}

static size_t tcp_start(void)
{
    return ETHERNET + (fixture.ipv6 ? 40 : 20);
}

/* A frame whose payload is the low byte of each sequence number. Returns its length. */
static size_t build(const char *text, uint8_t *frame)
{
    const struct segment_text segment = segment_text_parse(text);
    uint8_t *ip = frame + ETHERNET;
    uint8_t *tcp = frame + tcp_start();
    const size_t addresses = fixture.ipv6 ? 32 : 8;
    memset(frame, 0, tcp_start() + 20);
    memcpy(frame, fixture.fake.link.device->mac.bytes, MAC_SIZE);
    memset(tcp - addresses, 0x21, addresses);
    store_be(tcp, 4, 5000U << 16 | 80);
    const size_t size = segment_text_encode(&segment, tcp);
    const size_t length = size + segment.length;
    for (uint32_t i = 0; i < segment.length; i++)
        tcp[size + i] = (uint8_t)(segment.start + i);
    store_be(frame + 12, 2, fixture.ipv6 ? 0x86dd : 0x0800);
    if (fixture.ipv6) {
        store_be(ip, 2, 0x6000U | (unsigned)segment.ecn << 4);
        store_be(ip + 4, 4, length << 16 | 0x0640);
    } else {
        store_be(ip, 4, 0x45000000U | (size_t)segment.ecn << 16 | (20 + length));
        store_be(ip + 4, 2, segment.start & 0xffff);
        store_be(ip + 6, 4, 0x40004006);
        store_be(ip + 10, 2, 0xffffU ^ internet_sum(ip, 20, 0));
    }
    store_be(tcp + 16, 2, 0xffffU ^ internet_sum(tcp - addresses, addresses + length, 6 + length));
    return tcp_start() + length;
}

/* Returns the frame's bytes, which the test may damage. */
static uint8_t *queue(const char *text)
{
    static uint8_t frame[LINK_FRAME_MAX];
    struct packet *packet = packet_new(&fixture.pool_fixture.pool);
    const size_t length = build(text, frame);
    chain_write(&fixture.pool_fixture.pool, &packet->chain, NULL, COPY_SEND, frame, length);
    packet_queue_push(&fixture.fake.arriving, packet);
    return packet->chain.head->data;
}

static struct packet *next_packet(void)
{
    link_poll(&fixture.fake.link, 64);
    assert_non_null(fixture.received.head);
    return packet_queue_pop(&fixture.received);
}

/* It must equal the segment as if sent whole, but for a TCP checksum that is known to be right. */
static void expect_joined(const char *text, size_t segment_size)
{
    static uint8_t wanted[LINK_FRAME_MAX];
    static uint8_t got[LINK_FRAME_MAX];
    struct packet *packet = next_packet();
    const size_t length = build(text, wanted);
    assert_int_equal(packet->chain.length, length);
    assert_int_equal(packet->segment_size, segment_size);
    assert_int_equal(packet->checksum, segment_size ? CHECKSUM_VERIFIED : CHECKSUM_COMPLETE);
    chain_peek(&packet->chain, 0, got, length);
    if (segment_size)
        memcpy(got + tcp_start() + 16, wanted + tcp_start() + 16, 2);
    assert_memory_equal(got, wanted, length);
    packet_free(&fixture.pool_fixture.pool, packet);
}

static void expect_apart(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct packet *packet = next_packet();
        assert_int_equal(packet->segment_size, 0);
        assert_int_equal(packet->checksum, CHECKSUM_COMPLETE);
        packet_free(&fixture.pool_fixture.pool, packet);
    }
    assert_int_equal(fixture.pool_fixture.runtime.counters.events[EVENT_SEGMENTS_COALESCED], 0);
    finish();
}

static void a_run_becomes_one_frame_without_a_copy(void **state)
{
    (void)state;
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        begin(ipv6, 0);
        queue(".E 0:1001 ack 7 win 99 ts 5/6 ce");
        queue(".E 1001:2002 ack 7 win 99 ts 5/6 ce");
        queue("P.E 2002:3003 ack 7 win 99 ts 5/6 ce");
        queue(".E 3003:4004 ack 7 win 99 ts 5/6 ce");
        const uint64_t copied = counters_total_copied(&fixture.pool_fixture.runtime.counters);
        expect_joined("P.E 0:3003 ack 7 win 99 ts 5/6 ce", 1001);
        expect_joined(".E 3003:4004 ack 7 win 99 ts 5/6 ce", 0);
        assert_int_equal(counters_total_copied(&fixture.pool_fixture.runtime.counters), copied);
        assert_int_equal(fixture.pool_fixture.runtime.counters.events[EVENT_FRAMES_RECEIVED], 4);
        finish();
    }
}

static void a_short_segment_or_the_largest_frame_ends_a_run(void **state)
{
    (void)state;
    begin(false, 0);
    queue(". 0:1000 ack 1 win 9");
    queue(". 1000:1500 ack 1 win 9");
    queue(". 1500:2500 ack 1 win 9");
    expect_joined(". 0:1500 ack 1 win 9", 1000);
    expect_joined(". 1500:2500 ack 1 win 9", 0);
    queue(". 0:30000 ack 1 win 9");
    queue(". 30000:60000 ack 1 win 9");
    queue(". 60000:65500 ack 1 win 9");
    expect_joined(". 0:60000 ack 1 win 9", 30000);
    expect_joined(". 60000:65500 ack 1 win 9", 0);
    finish();
}

static void segments_that_differ_stay_apart_and_in_order(void **state)
{
    static const char *const first = ". 0:1000 ack 1 win 9 ts 5/6 ect";
    static const char *const seconds[] = {
        ". 1000:2000 ack 1 win 9 ts 5/6 ce",   ". 1000:2000 ack 1 win 9 ts 5/6",
        ". 1000:2000 ack 1 win 9 ts 6/6 ect",  ". 1000:2000 ack 1 win 9 ts 5/7 ect",
        ". 1000:2000 ack 2 win 9 ts 5/6 ect",  ". 1000:2000 ack 1 win 8 ts 5/6 ect",
        ".W 1000:2000 ack 1 win 9 ts 5/6 ect", ".E 1000:2000 ack 1 win 9 ts 5/6 ect",
        "F. 1000:2000 ack 1 win 9 ts 5/6 ect", "R. 1000:2000 ack 1 win 9 ts 5/6 ect",
        ".U 1000:2000 ack 1 win 9 ts 5/6 ect", ". 1001:2001 ack 1 win 9 ts 5/6 ect",
        ". 1000:2001 ack 1 win 9 ts 5/6 ect",  ". 1000 ack 1 win 9 ts 5/6 ect",
        ". 1000:2000 ack 1 win 9 ect",
    };
    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(seconds); i++) {
        begin(i % 2, 0);
        queue(first);
        queue(seconds[i / 2]);
        expect_joined(first, 0);
        expect_joined(seconds[i / 2], 0);
        finish();
    }
}

static void no_damaged_byte_is_passed_off_as_verified(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        for (size_t at = 0; at < (variant & 1 ? 74U : 54U) + 10; at++) {
            begin(variant & 1, 0);
            uint8_t *frames[] = {queue(". 0:10 ack 1 win 9"), NULL};
            frames[1] = queue(". 10:20 ack 1 win 9");
            frames[variant / 2][at] ^= 8;
            link_poll(&fixture.fake.link, 64);
            assert_int_equal(fixture.received.count, 2);
            packet_queue_drop(&fixture.pool_fixture.pool, &fixture.received, DROP_BAD_CHECKSUM);
            finish();
        }
    }
}

static void what_may_be_forwarded_or_lies_behind_a_gap_is_left_alone(void **state)
{
    (void)state;
    for (int reason = 0; reason < 4; reason++) {
        begin(false, reason == 0 ? FAKE_ALL_OFFLOADS : 0);
        queue(". 0:1000 ack 1 win 9");
        queue(". 1000:2000 ack 1 win 9");
        fixture.is_ours = reason != 1;
        fixture.fake.link.device->mac.bytes[5] ^= reason == 2;
        fixture.expected -= reason == 3;
        expect_apart(2);
    }
}

static void a_segment_does_not_wait_for_the_next_batch(void **state)
{
    (void)state;
    begin(false, 0);
    queue(". 0:1000 ack 1 win 9");
    queue(". 1000:2000 ack 1 win 9");
    link_poll(&fixture.fake.link, 1);
    assert_int_equal(fixture.received.count, 1);
    expect_apart(2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_becomes_one_frame_without_a_copy),
        cmocka_unit_test(a_short_segment_or_the_largest_frame_ends_a_run),
        cmocka_unit_test(segments_that_differ_stay_apart_and_in_order),
        cmocka_unit_test(no_damaged_byte_is_passed_off_as_verified),
        cmocka_unit_test(what_may_be_forwarded_or_lies_behind_a_gap_is_left_alone),
        cmocka_unit_test(a_segment_does_not_wait_for_the_next_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
