/* Tests UDP sockets: sending and receiving datagrams, their limits, and ICMP errors. */
#include "api/socket_options.h"
#include "support/packet_script.h"

#define CHECKSUM_AT 6

static uint8_t room[2000];

static void begin(struct script_setup setup)
{
    script_begin(setup);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

static void arrive_as(size_t length, size_t claimed, size_t sum_at, uint16_t sum)
{
    uint8_t bytes[1500];
    store_be(bytes, 2, script.peer.port);
    store_be(bytes + 2, 2, script.local.port);
    store_be(bytes + 4, 2, claimed);
    store_be(bytes + CHECKSUM_AT, 2, sum);
    memcpy(bytes + 8, script_stream, length);
    queue_packet(SHEAF_UDP, 0, bytes, 8 + length, sum_at);
    pass(0);
}

static void arrive(size_t length)
{
    arrive_as(length, 8 + length, CHECKSUM_AT, 0);
}

/* Returns the datagram's length. */
static ptrdiff_t receive(void)
{
    struct sheaf_datagram datagram = {.data = room, .length = sizeof room};
    const int count = sheaf_recv_datagrams(script.socket, &datagram, 1);
    if (count != 1)
        return count;
    assert_memory_equal(room, script_stream, datagram.length);
    assert_memory_equal(&datagram.peer, &script.peer, sizeof script.peer);
    return (ptrdiff_t)datagram.length;
}

static int send_to(struct sheaf_endpoint peer, size_t length)
{
    return sheaf_send_datagrams(
        script.socket,
        &(struct sheaf_datagram){.data = script_stream, .length = length, .peer = peer}, 1);
}

static void expect_datagram(size_t payload)
{
    size_t length = 0;
    const uint8_t *header = take_packet(SHEAF_UDP, &length);
    assert_int_equal(load_be(header, 2), script.local.port);
    assert_int_equal(load_be(header + 2, 2), script.peer.port);
    assert_int_equal(load_be(header + 4, 2), 8 + payload);
    assert_int_equal(length, 8 + payload);
    assert_memory_equal(header + 8, script_stream, payload);
}

static void expect_port_unreachable(void)
{
    size_t length = 0;
    assert_int_equal(load_be(take_packet(1, &length), 2), 0x0303);
}

SCRIPT_TEST(reserved_room_must_be_zeros)
{
    begin((struct script_setup){0});
    struct sheaf_datagram datagram = {.peer = script.peer, .reserved[1] = 1};
    assert_int_equal(sheaf_send_datagrams(script.socket, &datagram, 1), -E2BIG);
    arrive(0);
    assert_int_equal(sheaf_recv_datagrams(script.socket, &datagram, 1), 1);
    assert_int_equal(datagram.reserved[1], 0);

    const struct sheaf_span span = {script_stream, 100};
    const struct sheaf_frame frame = {.spans = &span, .span_count = 1, .reserved[1] = 1};
    assert_int_equal(sheaf_link_input(script.link, &frame, 1), 1);
    assert_int_equal(counter("drop.bad_offload"), 1);
}

/* Receives a datagram and sends it back as it is. Returns what sending did. */
static int bounce(struct sheaf_socket *socket)
{
    struct sheaf_datagram datagram = {.data = room, .length = sizeof room};
    assert_int_equal(sheaf_recv_datagrams(socket, &datagram, 1), 1);
    assert_memory_equal(&datagram.local, &script.local, sizeof script.local);
    return sheaf_send_datagrams(socket, &datagram, 1);
}

static int send_from(struct sheaf_endpoint local)
{
    const struct sheaf_datagram datagram = {.peer = script.peer, .local = local};
    return sheaf_send_datagrams(script.socket, &datagram, 1);
}

SCRIPT_TEST(answer_leaves_from_the_address_that_was_asked)
{
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(script.socket, &(struct sheaf_endpoint){.port = 80}), 0);
    script.local.address.bytes[15] = 9;
    assert_int_equal(sheaf_link_add_address(script.link, &script.local.address, 24), 0);
    arrive(10);
    assert_int_equal(bounce(script.socket), 1);
    expect_datagram(10);
}

SCRIPT_TEST(only_the_interceptor_sends_as_another)
{
    struct sheaf_socket *interceptor = NULL;
    begin((struct script_setup){0});
    assert_int_equal(sheaf_socket_new(script.stack, SHEAF_UDP, &interceptor), 0);
    assert_int_equal(sheaf_intercept(interceptor, 0), 0);
    struct sheaf_endpoint other = script.local;
    other.port++;
    assert_int_equal(send_from(other), -EADDRNOTAVAIL);
    other = script.local;
    other.address.bytes[15] = 9;
    assert_int_equal(send_from(other), -EADDRNOTAVAIL);
}

SCRIPT_TEST(interceptor_takes_what_no_socket_does_and_answers_in_its_name)
{
    for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
        begin((struct script_setup){.ipv6 = ipv6});
        struct sheaf_socket *bound = script.socket;
        open_socket(SHEAF_UDP);
        assert_int_equal(sheaf_intercept(script.socket, 0), 0);
        arrive(1);
        assert_int_equal(receive(), -EAGAIN);
        assert_int_equal(bounce(bound), 1);
        expect_datagram(1);

        script.local.address.bytes[ipv6 ? 4 : 12] ^= 0x08;
        take_events();
        arrive(2);
        assert_int_equal(take_events(), SHEAF_READABLE);
        assert_int_equal(bounce(script.socket), 1);
        expect_datagram(2);
        script_end();
    }
}

SCRIPT_TEST(interceptor_is_single_and_has_no_port)
{
    struct sheaf_socket *second = NULL;
    begin((struct script_setup){0});
    assert_int_equal(sheaf_intercept(script.socket, 0), -EINVAL);
    sheaf_close(script.socket);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_intercept(script.socket, 1), -EINVAL);
    assert_int_equal(sheaf_intercept(script.socket, 0), 0);
    assert_int_equal(sheaf_socket_new(script.stack, SHEAF_UDP, &second), 0);
    assert_int_equal(sheaf_intercept(second, 0), -EADDRINUSE);
    assert_int_equal(sheaf_bind(script.socket, &script.local), -EINVAL);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EINVAL);
    assert_int_equal(send_to(script.peer, 1), -EINVAL);
    sheaf_close(script.socket);
    arrive(1);
    expect_port_unreachable();
    assert_int_equal(sheaf_intercept(second, 0), 0);
}

SCRIPT_TEST(datagrams_keep_their_bounds_in_both_families)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        begin((struct script_setup){.ipv6 = ipv6});
        arrive(0);
        arrive(1001);
        assert_int_equal(take_events(), SHEAF_READABLE);
        assert_int_equal(receive(), 0);
        assert_int_equal(receive(), 1001);
        assert_int_equal(receive(), -EAGAIN);
        assert_int_equal(send_to(script.peer, 0), 1);
        expect_datagram(0);
        assert_int_equal(send_to(script.peer, 1001), 1);
        expect_datagram(1001);
        script_end();
    }
}

SCRIPT_TEST(short_room_truncates_and_reports_the_full_length)
{
    struct sheaf_datagram datagrams[] = {{.data = room, .length = 10}, {0}, {0}};
    begin((struct script_setup){0});
    arrive(100);
    arrive(200);
    memset(room, 0, sizeof room);
    assert_int_equal(sheaf_recv_datagrams(script.socket, datagrams, 3), 2);
    assert_int_equal(datagrams[0].length, 100);
    assert_int_equal(datagrams[1].length, 200);
    assert_memory_equal(room, script_stream, 10);
    assert_int_equal(room[10], 0);
}

SCRIPT_TEST(bad_lengths_and_checksums_are_dropped)
{
    begin((struct script_setup){0});
    arrive_as(10, 7, 0, 0);
    arrive_as(10, 19, 0, 0);
    assert_int_equal(counter("drop.bad_udp"), 2);
    arrive_as(10, 18, 0, 1);
    assert_int_equal(counter("drop.bad_checksum"), 1);
    arrive_as(10, 12, 0, 0);
    assert_int_equal(receive(), 4);
}

SCRIPT_TEST(ipv6_needs_a_checksum)
{
    begin((struct script_setup){.ipv6 = true});
    arrive_as(10, 18, 0, 0);
    assert_int_equal(counter("drop.bad_checksum"), 1);
}

SCRIPT_TEST(checksum_of_zero_is_sent_as_all_ones)
{
    uint8_t payload[2] = {0};
    size_t length = 0;
    begin((struct script_setup){0});
    const struct sheaf_datagram datagram = {
        .data = payload, .length = sizeof payload, .peer = script.peer};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(sheaf_send_datagrams(script.socket, &datagram, 1), 1);
        memcpy(payload, take_packet(SHEAF_UDP, &length) + CHECKSUM_AT, 2);
    }
    assert_int_equal(load_be(payload, 2), 0xffff);
}

SCRIPT_TEST(closed_port_and_another_sender_to_a_connected_socket_are_refused)
{
    begin((struct script_setup){0});
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    assert_int_equal(send_to((struct sheaf_endpoint){0}, 5), 1);
    expect_datagram(5);
    arrive(5);
    assert_int_equal(receive(), 5);
    script.peer.port++;
    arrive(5);
    expect_port_unreachable();
    script.peer.port--;
    sheaf_close(script.socket);
    arrive(5);
    expect_port_unreachable();
}

SCRIPT_TEST(first_send_binds_an_ephemeral_port)
{
    open_socket(SHEAF_UDP);
    assert_int_equal(send_to(script.peer, 5), 1);
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(script.socket, &local, NULL);
    assert_true(local.port >= 32768);
    script.local.port = local.port;
    expect_datagram(5);
    assert_int_equal(sheaf_bind(script.socket, &script.local), -EINVAL);
}

SCRIPT_TEST(icmp_error_reaches_a_connected_socket_once)
{
    begin((struct script_setup){0});
    inject_icmp(3, 3, 0, SHEAF_UDP, 0);
    assert_int_equal(take_events(), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    inject_icmp(3, 3, 0, SHEAF_UDP, 0);
    assert_int_equal(take_events(), SHEAF_FAILED);
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNREFUSED);
    assert_int_equal(sheaf_socket_error(script.socket), 0);
}

static void set(enum stack_option option, uint64_t value)
{
    assert_int_equal(stack_set_option(script.socket, option, value), 0);
}

SCRIPT_TEST(only_hard_errors_are_reported_if_asked_for)
{
    begin((struct script_setup){0});
    set(STACK_ICMP_ERRORS_IPV4, ICMP_ERRORS_HARD);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    inject_icmp(3, 1, 0, SHEAF_UDP, 0);
    inject_icmp(11, 0, 0, SHEAF_UDP, 0);
    assert_int_equal(sheaf_socket_error(script.socket), 0);
    inject_icmp(3, 13, 0, SHEAF_UDP, 0);
    assert_int_equal(sheaf_socket_error(script.socket), -EHOSTUNREACH);
}

SCRIPT_TEST(error_queue_has_a_limit)
{
    begin((struct script_setup){0});
    set(STACK_ICMP_ERRORS_IPV4, ICMP_ERRORS_ALL);
    for (int i = 0; i < ERROR_QUEUE_MAX + 2; i++)
        inject_icmp(11, 0, 0, SHEAF_UDP, 0);
    assert_int_equal(take_events(), SHEAF_FAILED | SOCKET_SOFT_ERROR);
    for (int i = 0; i < ERROR_QUEUE_MAX; i++) {
        const struct datagram_error *entry = stack_peek_error(script.socket);
        assert_int_equal(entry->icmp_type, 11);
        assert_memory_equal(&entry->envelope.source, &script.peer, sizeof script.peer);
        stack_consume_error(script.socket);
    }
    assert_null(stack_peek_error(script.socket));
    inject_icmp(11, 0, 0, SHEAF_UDP, 0); /* closing frees this one */
}

SCRIPT_TEST(datagrams_are_paced)
{
    begin((struct script_setup){0});
    set(STACK_MAX_PACING_RATE, 100000);
    assert_int_equal(send_to(script.peer, 972), 1);
    expect_datagram(972);
    assert_int_equal(send_to(script.peer, 972), -EAGAIN);
    pass(8 * MILLISECOND);
    assert_false(stack_is_writable(script.socket));
    pass(2 * MILLISECOND);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    assert_int_equal(send_to(script.peer, 972), 1);
    expect_datagram(972);
}

SCRIPT_TEST(checksum_may_be_left_out_in_ipv6_by_agreement)
{
    begin((struct script_setup){.ipv6 = true});
    set(STACK_ACCEPT_NO_CHECKSUM_IPV6, 1);
    arrive_as(10, 18, 0, 0);
    assert_int_equal(receive(), 10);
}

SCRIPT_TEST(socket_with_priority_does_not_wait_at_a_full_link)
{
    begin((struct script_setup){0});
    script.transmit_result = -EAGAIN;
    size_t sent = 0;
    while (send_to(script.peer, 1400) == 1)
        sent++;
    set(STACK_PRIORITY, 1);
    size_t more = 0;
    while (send_to(script.peer, 1400) == 1)
        more++;
    assert_in_range(more, sent / 2, sent + 1);
    sheaf_close(script.socket);
    script.transmit_result = 0;
    pass(SECOND);
    forget_output();
}

SCRIPT_TEST(too_big_makes_later_datagrams_fragment)
{
    begin((struct script_setup){0});
    assert_int_equal(send_to(script.peer, 1400), 1);
    expect_datagram(1400);
    inject_icmp(3, 4, 1000, SHEAF_UDP, 0);
    assert_int_equal(send_to(script.peer, 1400), 1);
    assert_int_equal(counter("fragments_sent"), 2);
}

SCRIPT_TEST(interceptor_learns_the_path_mtu_and_ignores_other_errors)
{
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_intercept(script.socket, 0), 0);
    script.local.address.bytes[12] ^= 0x08;
    const struct sheaf_datagram datagram = {
        .data = script_stream, .length = 1400, .peer = script.peer, .local = script.local};
    inject_icmp(3, 3, 0, SHEAF_UDP, 0);
    inject_icmp(3, 4, 1000, SHEAF_UDP, 0);
    assert_int_equal(sheaf_socket_error(script.socket), 0);
    assert_int_equal(sheaf_send_datagrams(script.socket, &datagram, 1), 1);
    assert_int_equal(counter("fragments_sent"), 2);
}

SCRIPT_TEST(send_errors_name_their_cause)
{
    begin((struct script_setup){0});
    struct sheaf_endpoint far = script.peer;
    far.address.bytes[12] = 198;
    assert_int_equal(send_to((struct sheaf_endpoint){0}, 1), -EDESTADDRREQ);
    assert_int_equal(send_to((struct sheaf_endpoint){.port = 1}, 1), -EINVAL);
    assert_int_equal(send_to((struct sheaf_endpoint){{{0x20, 1, 0x0d, 0xb8}}, 1, 0}, 1),
                     -EAFNOSUPPORT);
    assert_int_equal(send_to(far, 1), -ENETUNREACH);
    assert_int_equal(send_to(script.peer, 65508), -EMSGSIZE);
    assert_int_equal(send_to(script.peer, 65507), 1);
    const struct sheaf_datagram batch[] = {
        {.data = script_stream, .length = 1, .peer = script.peer},
        {.data = script_stream, .length = 2, .peer = far},
        {.data = script_stream, .length = 3, .peer = script.peer}};
    assert_int_equal(sheaf_send_datagrams(script.socket, batch, 3), 1);
    expect_datagram(1);
}

SCRIPT_TEST(full_receive_buffer_drops_the_newest)
{
    begin((struct script_setup){0});
    set_option(SHEAF_RECEIVE_BUFFER, 4096);
    arrive(1);
    arrive(2);
    arrive(3);
    assert_int_equal(counter("drop.udp_full"), 1);
    assert_int_equal(receive(), 1);
    arrive(4);
    assert_int_equal(receive(), 2);
    assert_int_equal(receive(), 4);
}

SCRIPT_TEST(full_link_pushes_back_and_loses_nothing)
{
    size_t sent = 0;
    begin((struct script_setup){0});
    script.transmit_result = -EAGAIN;
    while (send_to(script.peer, 100) == 1)
        assert_true(++sent <= 256);
    assert_int_equal(send_to(script.peer, 100), -EAGAIN);
    assert_int_equal(take_events(), 0);
    script.transmit_result = 0;
    assert_int_equal(sheaf_link_resume(script.link), 0);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    while (sent--)
        expect_datagram(100);
}

SCRIPT_TEST(send_without_memory_is_told_when_to_try_again)
{
    begin((struct script_setup){0});
    script.heap.fail_from = 1;
    assert_int_equal(send_to(script.peer, 100), -EAGAIN);
    script.heap.fail_from = 0;
    pass(10 * MILLISECOND);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

SCRIPT_TEST(borrowed_datagrams_are_copied_out_after_a_millisecond_in_order)
{
    begin((struct script_setup){.borrowed_frames = true});
    arrive(100);
    arrive(200);
    assert_int_equal(receive(), 100);
    assert_int_equal(script.external.released, 1);
    pass(MILLISECOND);
    assert_int_equal(script.external.released, 2);
    assert_int_equal(counter("copy.keep"), 200);
    arrive(300);
    assert_int_equal(receive(), 200);
    assert_int_equal(receive(), 300);
}

int main(void)
{
    return script_run();
}
