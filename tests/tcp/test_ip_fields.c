/* Tests a socket's own hop limit and traffic class (RFC 9293, 3.9.1.9 and 3.9.2). */
#include "api/sockets.h"
#include "support/packet_script.h"

#define EXPEDITED 0xb8
#define ECT 0x02

static void expect_fields(unsigned traffic_class, unsigned hop_limit)
{
    assert_true(frames_waiting() > 0);
    const uint8_t *packet = script.frames[script.frames_seen % SCRIPT_FRAMES].bytes;
    const bool ipv6 = script.setup.ipv6;
    assert_int_equal(load_be(packet, 2) >> (ipv6 ? 4 : 0) & 0xff, traffic_class);
    assert_int_equal(packet[ipv6 ? 7 : 8], hop_limit);
    take_segment();
}

/* The ECN bits that are asked for must not show. */
static void open_marked(bool ipv6)
{
    script_begin((struct script_setup){.ipv6 = ipv6});
    open_socket(SHEAF_TCP);
    stack_set_ip_fields(script.socket, ipv6, EXPEDITED | 1, 255);
    stack_set_ip_fields(script.socket, !ipv6, 4, 4);
}

SCRIPT_TEST(every_segment_of_a_connection_carries_them)
{
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        open_marked(ipv6);
        set_option(SHEAF_ECN, 1);
        start_connect();
        expect_fields(EXPEDITED, 255);
        inject("SE. 0 ack 1");
        expect_fields(EXPEDITED, 255);
        write_bytes(10);
        expect_fields(EXPEDITED | ECT, 255);
        sheaf_close(script.socket);
        expect_fields(EXPEDITED, 255);
        for (int repeat = 0; repeat < 2; repeat++) {
            inject("F. 1 ack 12");
            expect_fields(EXPEDITED, 255);
        }
        script_end();
    }
}

SCRIPT_TEST(a_listener_passes_them_to_its_children_and_cookies)
{
    open_marked(false);
    listen_with(1);
    for (script.peer.port = 1; script.peer.port <= 257; script.peer.port++) {
        inject("S 0");
        expect_fields(EXPEDITED, 255);
    }
    assert_int_equal(counter("tcp_cookies_sent"), 1);
}

int main(void)
{
    return script_run();
}
