/* What the stack offers to a layer of BSD sockets. */
#include "api/sockets.h"
#include "support/drill.h"

#define UDP_CHECKSUM_AT 6

static struct sheaf_socket *open_shared(enum sheaf_protocol protocol, struct sheaf_endpoint local)
{
    open_socket(protocol);
    stack_set_reuse_address(drill.socket);
    assert_int_equal(sheaf_bind(drill.socket, &local), 0);
    return drill.socket;
}

static void arrive(uint16_t from_port, uint8_t ecn)
{
    uint8_t bytes[108] = {0};
    notation_put(bytes, 2, from_port);
    notation_put(bytes + 2, 2, drill.local.port);
    notation_put(bytes + 4, 2, sizeof bytes);
    memcpy(bytes + 8, drill_stream, 100);
    queue_packet(SHEAF_UDP, ecn, bytes, sizeof bytes, UDP_CHECKSUM_AT);
    pass(0);
}

DRILL(reach_tells_own_near_and_unrouted_addresses_apart)
{
    drill_begin((struct drill_setup){0});
    const struct sheaf_endpoint localhost = {{{[10] = 0xff, 0xff, 127, 0, 0, 1}}, 80, 0};
    struct sheaf_endpoint everybody = drill.peer;
    everybody.address.bytes[15] = 255;
    assert_int_equal(stack_route_type(drill.stack, &drill.local), ROUTE_TYPE_LOCAL);
    assert_int_equal(stack_route_type(drill.stack, &drill.peer), ROUTE_TYPE_UNICAST);
    assert_int_equal(stack_route_type(drill.stack, &everybody), ROUTE_TYPE_NON_UNICAST);
    assert_int_equal(stack_route_type(drill.stack, &localhost), ROUTE_TYPE_UNREACHABLE);
}

DRILL(ipv6_wildcard_can_leave_ipv4_to_another_socket)
{
    drill_begin((struct drill_setup){0});
    open_socket(SHEAF_UDP);
    struct sheaf_socket *ipv6 = drill.socket;
    stack_set_ipv6_only(ipv6);
    assert_int_equal(sheaf_bind(ipv6, &(struct sheaf_endpoint){.port = drill.local.port}), 0);
    assert_int_equal(sheaf_connect(ipv6, &drill.peer), -EAFNOSUPPORT);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(drill.socket, &drill.local), 0);
    arrive(drill.peer.port, 0);
    assert_int_equal(stack_status(drill.socket).readable, 1);
    assert_int_equal(stack_status(ipv6).readable, 0);
}

DRILL(shared_port_gives_a_datagram_to_the_closest_fit)
{
    drill_begin((struct drill_setup){0});
    struct sheaf_socket *connected = open_shared(SHEAF_UDP, drill.local);
    assert_int_equal(sheaf_connect(connected, &drill.peer), 0);
    struct sheaf_socket *bound = open_shared(SHEAF_UDP, drill.local);
    struct sheaf_socket *wild =
        open_shared(SHEAF_UDP, (struct sheaf_endpoint){.port = drill.local.port});
    arrive(drill.peer.port, 0);
    assert_int_equal(stack_status(connected).readable, 1);
    assert_int_equal(stack_status(bound).readable, 0);
    arrive(drill.peer.port + 1, 0);
    assert_int_equal(stack_status(bound).readable, 1);
    assert_int_equal(stack_status(wild).readable, 0);
    stack_unbind_datagrams(bound);
    arrive(drill.peer.port + 1, 0);
    assert_int_equal(stack_status(wild).readable, 1);
    assert_int_equal(stack_status(bound).readable, 1);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(drill.socket, &drill.local), -EADDRINUSE);
}

DRILL(one_of_those_who_share_a_port_may_listen)
{
    drill_begin((struct drill_setup){0});
    struct sheaf_socket *first = open_shared(SHEAF_TCP, drill.local);
    struct sheaf_socket *second = open_shared(SHEAF_TCP, drill.local);
    assert_int_equal(sheaf_listen(first, 1), 0);
    assert_int_equal(sheaf_listen(second, 1), -EADDRINUSE);
    inject("S 0:0");
    expect("S. 0:0 ack 1");
    sheaf_close(first);
    forget_output();
    assert_int_equal(sheaf_listen(second, 1), 0);
}

DRILL(datagram_can_be_looked_at_and_sent_in_pieces)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        struct datagram_info envelope;
        uint8_t room[100];
        drill_begin((struct drill_setup){.ipv6 = ipv6});
        open_shared(SHEAF_UDP, (struct sheaf_endpoint){.port = drill.local.port});
        arrive(drill.peer.port, 2);
        assert_int_equal(stack_peek_datagram(drill.socket, &envelope), 100);
        assert_memory_equal(&envelope.source, &drill.peer, sizeof drill.peer);
        assert_memory_equal(&envelope.destination, &drill.local.address, 16);
        assert_int_equal(envelope.link, sheaf_link_index(drill.link));
        assert_int_equal(envelope.hop_limit, 64);
        assert_int_equal(envelope.traffic_class, 2);
        assert_int_equal(stack_copy_queued(drill.socket, 30, room, sizeof room), 70);
        assert_memory_equal(room, drill_stream + 30, 70);
        stack_consume_datagram(drill.socket);
        assert_int_equal(stack_peek_datagram(drill.socket, &envelope), -EAGAIN);

        const struct sheaf_span spans[] = {{drill_stream, 3}, {NULL, 0}, {drill_stream + 3, 7}};
        struct outgoing_datagram order = {spans, 3, drill.peer, &drill.local.address, 0};
        size_t length = 0;
        assert_int_equal(stack_send_datagram(drill.socket, &order), 0);
        assert_memory_equal(take_packet(SHEAF_UDP, &length) + 8, drill_stream, 10);
        assert_int_equal(length, 18);
        order.source = &drill.peer.address;
        assert_int_equal(stack_send_datagram(drill.socket, &order), -EADDRNOTAVAIL);
        drill_end();
    }
}

DRILL(status_follows_a_connection)
{
    uint8_t room[10];
    establish("");
    write_bytes(10);
    write_bytes(4);
    inject("FP. 1:6 ack 1");
    forget_output();
    struct socket_status status = stack_status(drill.socket);
    assert_int_equal(status.stage, STAGE_CONNECTED);
    assert_int_equal(status.readable, 5);
    assert_int_equal(status.queued, 14);
    assert_int_equal(status.unsent, 4);
    assert_true(status.peer_ended && !status.writing_shut);
    assert_int_equal(stack_copy_queued(drill.socket, 2, room, sizeof room), 3);
    assert_memory_equal(room, drill_stream + 2, 3);
    assert_int_equal(stack_path_mtu(drill.socket), info().path_mtu);
    inject("R 7:7");
    status = stack_status(drill.socket);
    assert_int_equal(status.stage, STAGE_CLOSED);
    assert_int_equal(status.error, -ECONNRESET);
    assert_true(status.was_connected);
    read_bytes(5);
}

DRILL(socket_that_is_found_full_reports_room_later)
{
    establish("");
    set_option(SHEAF_SEND_BUFFER, 2048);
    assert_true(stack_is_writable(drill.socket));
    write_bytes(2000);
    take_events();
    assert_false(stack_is_writable(drill.socket));
    write_bytes(1);
    inject(". 1:1 ack 2001");
    forget_output();
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    assert_true(stack_is_writable(drill.socket));
}

DRILL(cork_holds_a_short_segment_until_it_is_pulled_or_time_passes)
{
    establish("");
    stack_cork(drill.socket, true);
    write_bytes(10);
    write_bytes(10);
    expect_silence();
    stack_cork(drill.socket, false);
    expect("P. 1:21 ack 1");
    inject(". 1:1 ack 21");
    stack_cork(drill.socket, true);
    write_bytes(10);
    expect_after(200 * MILLISECOND, "P. 21:31 ack 1");
}

DRILL(shut_reading_ends_reads_and_with_writing_refuses_data)
{
    uint8_t room[10];
    establish("");
    assert_int_equal(sheaf_post_read(drill.socket, room, sizeof room, note_completion, NULL), 0);
    stack_shut_reading(drill.socket);
    pass(0);
    assert_int_equal(drill.completed, 1);
    assert_int_equal(drill.completions[0].result, 0);
    inject("P. 1:6 ack 1");
    read_bytes(5);
    assert_int_equal(try_read(), 0);
    assert_int_equal(sheaf_shutdown(drill.socket), 0);
    inject("P. 6:9 ack 1");
    forget_output();
    assert_int_equal(sheaf_socket_error(drill.socket), -ECONNRESET);
}

int main(void)
{
    return drill_run();
}
