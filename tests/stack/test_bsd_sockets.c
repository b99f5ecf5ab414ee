/* Tests the calls of api/sockets.h, which an emulation of BSD sockets needs. */
#include "api/sockets.h"
#include "support/packet_script.h"

#define UDP_CHECKSUM_AT 6

static struct sheaf_socket *open_shared(enum sheaf_protocol protocol, struct sheaf_endpoint local)
{
    open_socket(protocol);
    stack_set_reuse_address(script.socket, true);
    assert_int_equal(sheaf_bind(script.socket, &local), 0);
    return script.socket;
}

static void arrive(uint16_t from_port, uint8_t ecn)
{
    uint8_t bytes[108] = {0};
    store_be(bytes, 2, from_port);
    store_be(bytes + 2, 2, script.local.port);
    store_be(bytes + 4, 2, sizeof bytes);
    memcpy(bytes + 8, script_stream, 100);
    queue_packet(SHEAF_UDP, ecn, bytes, sizeof bytes, UDP_CHECKSUM_AT);
    pass(0);
}

static struct sheaf_socket *open_in_group(enum sheaf_protocol protocol, uint16_t port)
{
    open_socket(protocol);
    stack_set_reuse_port(script.socket, true);
    assert_int_equal(sheaf_bind(script.socket, &(struct sheaf_endpoint){.port = port}), 0);
    return script.socket;
}

SCRIPT_TEST(listeners_with_reuse_port_share_the_connections)
{
    script_begin((struct script_setup){0});
    struct sheaf_socket *group[4];
    for (size_t i = 0; i < ARRAY_LENGTH(group); i++) {
        group[i] = open_in_group(SHEAF_TCP, script.local.port);
        if (i)
            assert_int_equal(sheaf_listen(group[i], 100), 0);
    }
    open_socket(SHEAF_TCP);
    stack_set_reuse_address(script.socket, true);
    assert_int_equal(sheaf_bind(script.socket, &script.local), -EADDRINUSE);
    for (script.peer.port = 1; script.peer.port <= 90; script.peer.port++) {
        inject("S 0");
        expect("S. 0 ack 1");
        inject(". 1 ack 1");
    }
    size_t total = 0;
    for (size_t i = 1; i < ARRAY_LENGTH(group); i++) {
        assert_in_range(stack_status(group[i]).readable, 5, 70);
        total += stack_status(group[i]).readable;
        sheaf_close(group[i]);
    }
    assert_int_equal(total, 90);
    forget_output();
}

/* Returns which of the sockets gets a datagram from this port. */
static size_t receiver_of(struct sheaf_socket *const *group, uint16_t from_port)
{
    size_t i = 0;
    arrive(from_port, 0);
    while (i < 2 && !stack_status(group[i]).readable)
        i++;
    assert_true(stack_status(group[i]).readable);
    stack_consume_datagram(group[i]);
    return i;
}

SCRIPT_TEST(a_sender_stays_with_its_datagram_socket_when_another_leaves_the_port)
{
    script_begin((struct script_setup){0});
    struct sheaf_socket *group[3];
    size_t chosen[90];
    size_t counts[3] = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(group); i++)
        group[i] = open_in_group(SHEAF_UDP, script.local.port);
    for (size_t i = 0; i < ARRAY_LENGTH(chosen); i++)
        counts[chosen[i] = receiver_of(group, (uint16_t)(i + 1))]++;
    assert_true(counts[0] >= 5 && counts[1] >= 5 && counts[2] >= 5);
    sheaf_close(group[2]);
    for (size_t i = 0; i < ARRAY_LENGTH(chosen); i++) {
        const size_t now = receiver_of(group, (uint16_t)(i + 1));
        assert_true(now == chosen[i] || chosen[i] == 2);
    }
}

SCRIPT_TEST(every_socket_on_a_port_gets_a_broadcast)
{
    script_begin((struct script_setup){0});
    const struct sheaf_socket *first = open_in_group(SHEAF_UDP, script.local.port);
    const struct sheaf_socket *second = open_in_group(SHEAF_UDP, script.local.port);
    script.local.address.bytes[15] = 255;
    arrive(script.peer.port, 0);
    assert_true(stack_status(first).readable && stack_status(second).readable);
}

SCRIPT_TEST(route_type_tells_local_unicast_and_unrouted_addresses_apart)
{
    script_begin((struct script_setup){0});
    const struct sheaf_endpoint localhost = {{{[10] = 0xff, 0xff, 127, 0, 0, 1}}, 80, 0};
    struct sheaf_endpoint everybody = script.peer;
    everybody.address.bytes[15] = 255;
    assert_int_equal(stack_route_type(script.stack, &script.local), ROUTE_TYPE_LOCAL);
    assert_int_equal(stack_route_type(script.stack, &script.peer), ROUTE_TYPE_UNICAST);
    assert_int_equal(stack_route_type(script.stack, &everybody), ROUTE_TYPE_NON_UNICAST);
    assert_int_equal(stack_route_type(script.stack, &localhost), ROUTE_TYPE_UNREACHABLE);
}

SCRIPT_TEST(ipv6_wildcard_can_leave_ipv4_to_another_socket)
{
    script_begin((struct script_setup){0});
    open_socket(SHEAF_UDP);
    struct sheaf_socket *ipv6 = script.socket;
    stack_set_ipv6_only(ipv6);
    assert_int_equal(sheaf_bind(ipv6, &(struct sheaf_endpoint){.port = script.local.port}), 0);
    assert_int_equal(sheaf_connect(ipv6, &script.peer), -EAFNOSUPPORT);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    arrive(script.peer.port, 0);
    assert_int_equal(stack_status(script.socket).readable, 1);
    assert_int_equal(stack_status(ipv6).readable, 0);
}

SCRIPT_TEST(shared_port_gives_a_datagram_to_the_closest_fit)
{
    script_begin((struct script_setup){0});
    struct sheaf_socket *connected = open_shared(SHEAF_UDP, script.local);
    assert_int_equal(sheaf_connect(connected, &script.peer), 0);
    struct sheaf_socket *bound = open_shared(SHEAF_UDP, script.local);
    struct sheaf_socket *wildcard =
        open_shared(SHEAF_UDP, (struct sheaf_endpoint){.port = script.local.port});
    arrive(script.peer.port, 0);
    assert_int_equal(stack_status(connected).readable, 1);
    assert_int_equal(stack_status(bound).readable, 0);
    arrive(script.peer.port + 1, 0);
    assert_int_equal(stack_status(bound).readable, 1);
    assert_int_equal(stack_status(wildcard).readable, 0);
    stack_unbind_datagrams(bound);
    arrive(script.peer.port + 1, 0);
    assert_int_equal(stack_status(wildcard).readable, 1);
    assert_int_equal(stack_status(bound).readable, 1);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(script.socket, &script.local), -EADDRINUSE);
}

SCRIPT_TEST(one_of_those_who_share_a_port_may_listen)
{
    script_begin((struct script_setup){0});
    struct sheaf_socket *first = open_shared(SHEAF_TCP, script.local);
    struct sheaf_socket *second = open_shared(SHEAF_TCP, script.local);
    assert_int_equal(sheaf_listen(first, 1), 0);
    assert_int_equal(sheaf_listen(second, 1), -EADDRINUSE);
    inject("S 0:0");
    expect("S. 0:0 ack 1");
    sheaf_close(first);
    forget_output();
    assert_int_equal(sheaf_listen(second, 1), 0);
}

SCRIPT_TEST(datagram_can_be_looked_at_and_sent_in_pieces)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        struct datagram_info datagram_info;
        uint8_t room[100];
        script_begin((struct script_setup){.ipv6 = ipv6});
        open_shared(SHEAF_UDP, (struct sheaf_endpoint){.port = script.local.port});
        arrive(script.peer.port, 2);
        assert_int_equal(stack_peek_datagram(script.socket, &datagram_info), 100);
        assert_memory_equal(&datagram_info.source, &script.peer, sizeof script.peer);
        assert_memory_equal(&datagram_info.destination, &script.local.address, 16);
        assert_int_equal(datagram_info.link, sheaf_link_index(script.link));
        assert_int_equal(datagram_info.hop_limit, 64);
        assert_int_equal(datagram_info.traffic_class, 2);
        assert_int_equal(stack_copy_queued(script.socket, 30, room, sizeof room), 70);
        assert_memory_equal(room, script_stream + 30, 70);
        stack_consume_datagram(script.socket);
        assert_int_equal(stack_peek_datagram(script.socket, &datagram_info), -EAGAIN);

        const struct sheaf_span spans[] = {{script_stream, 3}, {NULL, 0}, {script_stream + 3, 7}};
        struct outgoing_datagram order = {spans, 3, script.peer, .source = &script.local.address};
        size_t length = 0;
        assert_int_equal(stack_send_datagram(script.socket, &order), 0);
        assert_memory_equal(take_packet(SHEAF_UDP, &length) + 8, script_stream, 10);
        assert_int_equal(length, 18);
        order.source = &script.peer.address;
        assert_int_equal(stack_send_datagram(script.socket, &order), -EADDRNOTAVAIL);
        script_end();
    }
}

SCRIPT_TEST(status_follows_a_connection)
{
    uint8_t room[10];
    establish("");
    write_bytes(10);
    write_bytes(4);
    inject("FP. 1:6 ack 1");
    forget_output();
    struct socket_status status = stack_status(script.socket);
    assert_int_equal(status.stage, STAGE_CONNECTED);
    assert_int_equal(status.readable, 5);
    assert_int_equal(status.queued, 14);
    assert_int_equal(status.unsent, 4);
    assert_true(status.peer_ended && !status.writing_shut);
    assert_int_equal(stack_copy_queued(script.socket, 2, room, sizeof room), 3);
    assert_memory_equal(room, script_stream + 2, 3);
    assert_int_equal(stack_path_mtu(script.socket), info().path_mtu);
    inject("R 7:7");
    status = stack_status(script.socket);
    assert_int_equal(status.stage, STAGE_CLOSED);
    assert_int_equal(status.error, -ECONNRESET);
    assert_true(status.was_connected);
    read_bytes(5);
}

SCRIPT_TEST(socket_that_is_found_full_reports_room_later)
{
    establish("");
    set_option(SHEAF_SEND_BUFFER, 2048);
    assert_true(stack_is_writable(script.socket));
    write_bytes(2000);
    take_events();
    assert_false(stack_is_writable(script.socket));
    write_bytes(1);
    inject(". 1:1 ack 2001");
    forget_output();
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    assert_true(stack_is_writable(script.socket));
}

SCRIPT_TEST(cork_holds_a_short_segment_until_it_is_pulled_or_time_passes)
{
    establish("");
    stack_cork(script.socket, true);
    write_bytes(10);
    write_bytes(10);
    expect_silence();
    stack_cork(script.socket, false);
    expect("P. 1:21 ack 1");
    inject(". 1:1 ack 21");
    stack_cork(script.socket, true);
    write_bytes(10);
    expect_after(200 * MILLISECOND, "P. 21:31 ack 1");
}

SCRIPT_TEST(shut_reading_ends_reads_and_with_writing_refuses_data)
{
    uint8_t room[10];
    establish("");
    assert_int_equal(sheaf_post_read(script.socket, room, sizeof room, record_completion, NULL), 0);
    stack_shut_reading(script.socket);
    pass(0);
    assert_int_equal(script.completed, 1);
    assert_int_equal(script.completions[0].result, 0);
    inject("P. 1:6 ack 1");
    read_bytes(5);
    assert_int_equal(try_read(), 0);
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    inject("P. 6:9 ack 1");
    forget_output();
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNRESET);
}

int main(void)
{
    return script_run();
}
