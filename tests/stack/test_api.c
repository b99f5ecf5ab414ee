/* Tests the errors of the public calls, socket options, and size-versioned structs. */
#include "support/packet_script.h"

SCRIPT_TEST(stack_options_are_checked)
{
    struct sheaf_stack_options bad[6];
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        bad[i] = script_stack_options();
    bad[0].clock = NULL;
    bad[1].allocate = NULL;
    bad[2].release = NULL;
    bad[3].memory_limit = 1024 * KIB - 1;
    bad[4].size--;
    bad[5].flags = UINT64_C(1) << 63;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_int_equal(sheaf_stack_new(&bad[i], &script.stack), i < 5 ? -EINVAL : -E2BIG);
    assert_int_equal(sheaf_stack_new(NULL, &script.stack), -EINVAL);
}

SCRIPT_TEST(longer_struct_is_read_if_its_rest_is_zero)
{
    struct {
        struct sheaf_stack_options known;
        uint64_t future;
    } options = {script_stack_options(), 1};
    options.known.size = sizeof options;
    assert_int_equal(sheaf_stack_new(&options.known, &script.stack), -E2BIG);
    options.future = 0;
    assert_int_equal(sheaf_stack_new(&options.known, &script.stack), 0);
}

SCRIPT_TEST(longer_struct_is_written_with_its_rest_zeroed)
{
    struct {
        struct sheaf_stats known;
        uint64_t future;
    } stats = {{.size = sizeof stats}, 1};
    establish("");
    write_bytes(10);
    inject("P. 1:6 ack 11");
    read_bytes(5);
    forget_output();
    assert_int_equal(sheaf_stack_stats(script.stack, &stats.known), 0);
    assert_int_equal(stats.known.size, sizeof stats);
    assert_int_equal(stats.future, 0);
    assert_int_equal(stats.known.bytes_sent, 10);
    assert_int_equal(stats.known.bytes_received, 5);
    assert_int_equal(stats.known.frames_received, 2);
    assert_int_equal(stats.known.memory_used, script.heap.bytes);
    assert_int_equal(sheaf_stack_stats(script.stack, &(struct sheaf_stats){.size = 8}), -EINVAL);
    assert_int_equal(sheaf_tcp_info(script.socket, &(struct sheaf_tcp_info){0}), -EINVAL);
}

SCRIPT_TEST(link_options_are_checked)
{
    struct sheaf_link_options bad[7];
    struct sheaf_link *link = NULL;
    script_begin((struct script_setup){0});
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        bad[i] = script_link_options();
    bad[0].transmit = NULL;
    bad[1].mtu = 575;
    bad[2].mtu = 65522;
    bad[3].mac[0] = 1;
    bad[4].flags = SHEAF_LINK_SEGMENTATION;
    bad[5].size = 0;
    bad[6].flags = 8;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_int_equal(sheaf_link_new(script.stack, &bad[i], &link), i < 6 ? -EINVAL : -E2BIG);
}

SCRIPT_TEST(links_stop_at_1024)
{
    struct sheaf_link *link = NULL;
    script_begin((struct script_setup){0});
    const struct sheaf_link_options options = script_link_options();
    for (int i = 1; i < 1024; i++)
        assert_int_equal(sheaf_link_new(script.stack, &options, &link), 0);
    assert_int_not_equal(sheaf_link_index(link), sheaf_link_index(script.link));
    assert_int_equal(sheaf_link_new(script.stack, &options, &link), -ENOSPC);
}

SCRIPT_TEST(link_of_a_driver_refuses_the_calls_for_a_link_of_the_caller)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    assert_int_equal(sheaf_link_input(script.link, NULL, 0), -EINVAL);
    assert_int_equal(sheaf_link_resume(script.link), -EINVAL);
    assert_int_equal(sheaf_link_set_carrier(script.link, false), -EINVAL);
}

SCRIPT_TEST(bind_refuses_a_used_port_and_a_foreign_address)
{
    listen_with(1);
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_bind(script.socket, &script.local), -EADDRINUSE);
    assert_int_equal(sheaf_bind(script.socket, &(struct sheaf_endpoint){.port = 80}), -EADDRINUSE);
    assert_int_equal(sheaf_bind(script.socket, &script.peer), -EADDRNOTAVAIL);
    assert_int_equal(sheaf_bind(script.listener, &script.local), -EINVAL);
    sheaf_close(script.listener);
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    open_socket(SHEAF_UDP);
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
}

SCRIPT_TEST(wildcard_listener_learns_both_endpoints)
{
    struct sheaf_endpoint ends[2];
    script_begin((struct script_setup){.ipv6 = true});
    open_socket(SHEAF_TCP);
    script.listener = script.socket;
    assert_int_equal(sheaf_listen(script.listener, 1), 0);
    sheaf_socket_endpoints(script.listener, &ends[0], &ends[1]);
    assert_int_equal(ends[1].port, 0);
    script.local.port = ends[0].port;
    inject("S 0");
    expect("S. 0 ack 1");
    inject(". 1 ack 1");
    accept_socket();
    sheaf_socket_endpoints(script.socket, &ends[0], &ends[1]);
    assert_memory_equal(&ends[0], &script.local, sizeof ends[0]);
    assert_memory_equal(&ends[1], &script.peer, sizeof ends[1]);
}

SCRIPT_TEST(connect_needs_a_peer_and_a_route)
{
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_connect(script.socket, &(struct sheaf_endpoint){.port = 1}), -EINVAL);
    struct sheaf_endpoint peer = script.peer;
    peer.address.bytes[15] = 255;
    assert_int_equal(sheaf_connect(script.socket, &peer), -ENETUNREACH);
    peer.address.bytes[12] = 198;
    assert_int_equal(sheaf_connect(script.socket, &peer), -ENETUNREACH);
    assert_int_equal(sheaf_link_set_gateway(script.link, &peer.address), -ENETUNREACH);
    assert_int_equal(sheaf_link_set_gateway(script.link, &script.peer.address), 0);
    script.peer = peer;
    start_connect();
    expect("S 0");
}

SCRIPT_TEST(calls_in_the_wrong_state_are_refused)
{
    struct sheaf_socket *other = NULL;
    uint8_t byte = 0;
    open_socket(SHEAF_TCP);
    assert_int_equal(try_read(), -ENOTCONN);
    assert_int_equal(sheaf_send(script.socket, &byte, 1), -ENOTCONN);
    assert_int_equal(sheaf_shutdown(script.socket), -ENOTCONN);
    assert_int_equal(sheaf_post_read(script.socket, &byte, 1, record_completion, NULL), -ENOTCONN);
    assert_int_equal(sheaf_accept(script.socket, &other), -EINVAL);
    assert_int_equal(sheaf_listen(script.socket, 0), -EINVAL);
    assert_int_equal(sheaf_listen(script.socket, 65536), -EINVAL);
    start_connect();
    expect("S 0");
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EALREADY);
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EISCONN);
    assert_int_equal(sheaf_listen(script.socket, 1), -EINVAL);
    assert_int_equal(sheaf_set_option(script.socket, SHEAF_MAX_SEGMENT, 500), -EISCONN);
    assert_int_equal(sheaf_recv(script.socket, &byte, 0), -EINVAL);
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    expect("F. 1 ack 1");
    assert_int_equal(sheaf_send(script.socket, &byte, 1), -EPIPE);
    assert_int_equal(sheaf_post_write(script.socket, &byte, 1, record_completion, NULL), -EPIPE);
}

SCRIPT_TEST(calls_of_the_other_protocol_are_refused)
{
    struct sheaf_socket *other = NULL;
    uint64_t value = 0;
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_socket_new(script.stack, (enum sheaf_protocol)1, &other),
                     -EPROTONOSUPPORT);
    assert_int_equal(sheaf_send_datagrams(script.socket, NULL, 0), -EOPNOTSUPP);
    assert_int_equal(sheaf_recv_datagrams(script.socket, NULL, 0), -EOPNOTSUPP);
    open_socket(SHEAF_UDP);
    const ptrdiff_t results[] = {
        sheaf_listen(script.socket, 1),
        sheaf_accept(script.socket, &other),
        sheaf_shutdown(script.socket),
        sheaf_send(script.socket, &value, 1),
        try_read(),
        sheaf_peek(script.socket, NULL, 0),
        sheaf_consume(script.socket, 0),
        sheaf_post_read(script.socket, &value, 1, record_completion, NULL),
        sheaf_post_write(script.socket, &value, 1, record_completion, NULL),
        sheaf_cancel(script.socket, &value),
        sheaf_tcp_info(script.socket, NULL),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(results); i++)
        assert_int_equal(results[i], -EOPNOTSUPP);
    assert_int_equal(sheaf_set_option(script.socket, SHEAF_NO_DELAY, 1), -ENOPROTOOPT);
    assert_int_equal(sheaf_get_option(script.socket, SHEAF_NO_DELAY, &value), -ENOPROTOOPT);
    assert_int_equal(sheaf_set_option(script.socket, SHEAF_RECEIVE_BUFFER, 1), -EINVAL);
}

SCRIPT_TEST(options_have_defaults_and_ranges)
{
    static const struct {
        uint64_t initial;
        uint64_t good;
        uint64_t bad;
    } cases[] = {
        [SHEAF_NO_DELAY] = {0, 1, 2},
        [SHEAF_SEND_BUFFER] = {0, 2048, 2047},
        [SHEAF_RECEIVE_BUFFER] = {0, 1023 * MIB, 1024 * MIB},
        [SHEAF_CONGESTION] = {SHEAF_CUBIC, SHEAF_BBR, 2},
        [SHEAF_ECN] = {0, 1, 2},
        [SHEAF_MAX_SEGMENT] = {0, 88, 87},
        [SHEAF_KEEPALIVE] = {0, MILLISECOND, 7200},
        [SHEAF_KEEPALIVE_INTERVAL] = {75 * SECOND, SECOND, 0},
        [SHEAF_KEEPALIVE_PROBES] = {9, 255, 256},
        [SHEAF_USER_TIMEOUT] = {0, SECOND, SHEAF_NEVER},
    };
    uint64_t value = 0;
    open_socket(SHEAF_TCP);
    for (enum sheaf_option option = 0; option < ARRAY_LENGTH(cases); option++) {
        assert_int_equal(sheaf_set_option(script.socket, option, cases[option].bad), -EINVAL);
        assert_int_equal(sheaf_get_option(script.socket, option, &value), 0);
        assert_int_equal(value, cases[option].initial);
        set_option(option, cases[option].good);
        assert_int_equal(sheaf_get_option(script.socket, option, &value), 0);
        assert_int_equal(value, cases[option].good);
    }
    assert_int_equal(sheaf_set_option(script.socket, (enum sheaf_option)99, 0), -ENOPROTOOPT);
}

SCRIPT_TEST(buffers_are_page_aligned_and_outlive_their_link)
{
    script_begin((struct script_setup){0});
    assert_null(sheaf_buffer_new(script.link, 0));
    assert_null(sheaf_buffer_new(script.link, SIZE_MAX));
    const size_t memory = script.heap.bytes;
    sheaf_buffer_free(script.stack, sheaf_buffer_new(script.link, 1));
    assert_int_equal(script.heap.bytes, memory);
    void *buffer = sheaf_buffer_new(script.link, 5000);
    assert_non_null(buffer);
    assert_int_equal((uintptr_t)buffer % 4096, 0);
    sheaf_link_close(script.link);
    memset(buffer, 1, 5000);
}

SCRIPT_TEST(library_tells_its_version)
{
    assert_string_equal(sheaf_version(), SHEAF_VERSION);
}

SCRIPT_TEST(link_describes_itself)
{
    struct sheaf_link_info info = {.size = sizeof info};
    struct sheaf_link_options options = script_link_options();
    struct sheaf_link *link = NULL;
    script_begin((struct script_setup){0});
    assert_int_equal(sheaf_link_info(script.link, &info), 0);
    assert_int_equal(info.flags, SHEAF_LINK_BARE_IP);
    assert_int_equal(info.mtu, 1500);
    assert_memory_equal(info.mac, (uint8_t[8]){0}, sizeof info.mac);
    assert_null(info.down_reason);

    options.flags = SHEAF_LINK_CHECKSUM | SHEAF_LINK_SEGMENTATION;
    options.mtu = 9000;
    memcpy(options.mac, (uint8_t[]){2, 0, 0, 0, 0, 7}, 6);
    assert_int_equal(sheaf_link_new(script.stack, &options, &link), 0);
    assert_int_equal(sheaf_link_set_carrier(link, false), 0);
    assert_int_equal(sheaf_link_info(link, &info), 0);
    assert_int_equal(info.flags, options.flags);
    assert_int_equal(info.mtu, 9000);
    assert_memory_equal(info.mac, options.mac, sizeof info.mac);
    assert_string_equal(info.down_reason, "the caller took it down");
    assert_int_equal(sheaf_link_info(link, &(struct sheaf_link_info){.size = 8}), -EINVAL);
}

SCRIPT_TEST(routes_lead_onto_the_link_or_through_a_gateway)
{
    open_socket(SHEAF_TCP);
    const struct sheaf_address near = script.peer.address;
    const struct sheaf_address *far = &script.peer.address;
    script.peer.address.bytes[12] = 10;
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -ENETUNREACH);
    assert_int_equal(sheaf_link_add_route(script.link, far, 8, far), -ENETUNREACH);
    assert_int_equal(sheaf_link_add_route(script.link, far, 33, NULL), -EINVAL);
    assert_int_equal(sheaf_link_add_route(script.link, &(struct sheaf_address){0}, 0, &near),
                     -EINVAL);
    assert_int_equal(sheaf_link_add_route(script.link, far, 8, &near), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    expect("S 0");
    assert_int_equal(sheaf_link_add_route(script.link, far, 0, NULL), 0);
    assert_int_equal(sheaf_link_add_route(script.link, &near, 0, NULL), -EEXIST);
}

int main(void)
{
    return script_run();
}
