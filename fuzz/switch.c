/*
 * Fuzzes a bridge and a router with frames, offload fields, stalls and clock steps. Each record of
 * the input is a port with options, a segment size, a length and that many bytes.
 */
#include "forward/switch_under_test.h"

#include "wire/ip.h"

#define PORTS 5 /* a router's, one of bare IP, a narrow one, and two of a bridge */
#define RECORD_SIZE 4

enum option {
    PARTIAL = 0x08,
    FIX_HEADER = 0x10,
    STALL = 0x20,
    WAIT = 0x40,
    PAD = 0x80,
};

static void start(size_t memory_limit)
{
    static const char *const addresses[][2] = {{"10.0.0.1", "fd00::1"},
                                               {"10.0.1.1", "fd00:1::1"},
                                               {"10.0.2.1", "fd00:2::1"},
                                               {"10.0.3.1", "fd00:3::1"}};
    dut_start(true, memory_limit);
    for (size_t port = 0; port < PORTS; port++)
        dut_add_port(port == 2 ? 576 : 1500, port % 2 ? FAKE_ALL_OFFLOADS : 0, port == 1);
    dut_give_region(2);
    dut_give_region(3);
    stack_bridge_join(dut.bridge, dut.links[3]);
    stack_bridge_join(dut.bridge, dut.links[4]);
    for (size_t i = 0; i < ARRAY_LENGTH(addresses); i++) {
        dut_add_address(i < 3 ? dut.links[i] : dut.bridge, addresses[i][0], 24);
        dut_add_address(i < 3 ? dut.links[i] : dut.bridge, addresses[i][1], 64);
    }
    dut_add_route("128.0.0.0", 1, "10.0.2.2");
    dut_add_route("2000::", 3, "fd00:3::2");
    dut_receive(2, arp_frame(ALL_MACS, 1, PEER_MAC, "10.0.2.2", NO_MAC, "10.0.2.1"));
    dut_receive(3, arp_frame(ALL_MACS, 1, PEER_MAC, "10.0.3.2", NO_MAC, "10.0.3.1"));
}

/* Gives an IP header the length and the checksum that a fuzzer would seldom find. */
static void fix_header(uint8_t *header, size_t length)
{
    if (length >= IPV6_HEADER_SIZE && ip_version(header) == 6) {
        store16(header + IPV6_LENGTH_OFFSET, (uint16_t)(length - IPV6_HEADER_SIZE));
    } else if (length >= IPV4_HEADER_SIZE) {
        store16(header + IPV4_LENGTH_OFFSET, (uint16_t)length);
        ipv4_set_checksum(header);
    }
}

static void play(const uint8_t record[RECORD_SIZE], const uint8_t *data, size_t length)
{
    const size_t port = record[0] % 8U % PORTS;
    const size_t ip_start = port == 1 ? 0 : ETHERNET_HEADER_SIZE;
    struct bytes frame = {.length = length + (record[0] & PAD ? 12U * record[2] : 0)};
    memcpy(frame.data, data, length);
    if ((record[0] & FIX_HEADER) && frame.length > ip_start)
        fix_header(frame.data + ip_start, frame.length - ip_start);
    const struct packet metadata = {
        .checksum = record[0] & PARTIAL ? CHECKSUM_PARTIAL : CHECKSUM_COMPLETE,
        .segment_size = (uint16_t)(record[1] * 8),
    };
    dut.ports[port].room = record[0] & STALL ? 0 : SIZE_MAX;
    if (frame.length > 0)
        dut_queue(port, frame, metadata, record[2] % 2);
    if (record[0] & WAIT) {
        dut_advance(record[2] * 20 * MILLISECOND);
        dut_discard();
        assert_int_equal(dut.external.released, dut.external.lent);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Compiling the routes is slow. With little memory the router does without. */
    start(size % 32 == 0 ? 0 : MIB);
    dut_discard();
    while (size >= RECORD_SIZE) {
        const size_t length = MIN(data[RECORD_SIZE - 1], size - RECORD_SIZE);
        play(data, data + RECORD_SIZE, length);
        data += RECORD_SIZE + length;
        size -= RECORD_SIZE + length;
    }
    dut_advance(0);
    return dut_finish(NULL);
}
