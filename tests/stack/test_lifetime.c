/* Tests freeing links and stacks under live connections, re-entrant handlers, and no memory. */
#include "support/packet_script.h"

static uint8_t buffer[100];
static unsigned calls;

static void add_link(void)
{
    const struct sheaf_link_options options = script_link_options();
    assert_int_equal(sheaf_link_new(script.stack, &options, &script.link), 0);
    assert_int_equal(sheaf_link_add_address(script.link, &script.local.address, 24), 0);
}

SCRIPT_TEST(connection_outlives_its_link_and_goes_on_over_a_new_one)
{
    establish("");
    inject("P. 1:11 ack 1");
    post_write(10);
    forget_output();
    inject("P. 11:21 ack 1");
    expect_silence(); /* so an ACK is due */
    sheaf_link_close(script.link);
    write_bytes(10);
    pass(5 * SECOND);
    add_link();
    pass(5 * SECOND);
    expect(". 1:11 ack 21");
    forget_output();
    inject(". 21 ack 11");
    expect("P. 11:21 ack 21");
    assert_int_equal(script.completions[0].result, 10);
}

SCRIPT_TEST(connection_without_a_link_times_out_as_unreachable)
{
    establish("");
    sheaf_link_close(script.link);
    post_write(10);
    pass(900 * SECOND);
    assert_int_equal(script.completed, 1);
    assert_int_equal(script.completions[0].result, -EADDRNOTAVAIL);
}

static void note_link(struct sheaf_link *link, const char *reason, void *context)
{
    (void)context;
    assert_int_equal(reason == NULL, calls++ % 2);
    assert_ptr_equal(link, script.link);
}

SCRIPT_TEST(link_handler_hears_of_a_link_that_is_briefly_down)
{
    establish("");
    calls = 0;
    sheaf_link_watch(script.link, note_link, NULL);
    assert_int_equal(sheaf_link_set_carrier(script.link, false), 0);
    assert_false(sheaf_link_is_up(script.link));
    write_bytes(10);
    assert_int_equal(sheaf_link_set_carrier(script.link, true), 0);
    assert_int_equal(calls, 0);
    pass(0);
    assert_int_equal(calls, 2);
    expect("P. 1:11 ack 1");
}

SCRIPT_TEST(paused_link_is_offered_the_frame_again)
{
    establish("");
    script.transmit_result = -EAGAIN;
    write_bytes(10);
    script.transmit_result = 0;
    pass(RTT);
    expect_silence();
    assert_true(sheaf_stack_lingering(script.stack));
    assert_int_equal(sheaf_link_resume(script.link), 0);
    expect("P. 1:11 ack 1");
    assert_false(sheaf_stack_lingering(script.stack));
}

static int discard_frame(void *context, const struct sheaf_frame *frame)
{
    (void)context;
    (void)frame;
    return 0;
}

SCRIPT_TEST(datagram_that_waits_for_a_neighbour_lingers)
{
    const struct sheaf_link_options ethernet = {.size = sizeof ethernet, .transmit = discard_frame};
    struct sheaf_datagram datagram = {.data = (char[]){"last"}, .length = 4, .peer.port = 9};
    struct sheaf_link *link = NULL;
    open_socket(SHEAF_UDP);
    datagram.peer.address = (struct sheaf_address){{[10] = 0xff, 0xff, 203, 0, 113, 1}};
    assert_int_equal(sheaf_link_new(script.stack, &ethernet, &link), 0);
    assert_int_equal(sheaf_link_add_address(link, &datagram.peer.address, 24), 0);
    datagram.peer.address.bytes[15]++;
    assert_int_equal(sheaf_send_datagrams(script.socket, &datagram, 1), 1);
    pass(RTT);
    assert_true(sheaf_stack_lingering(script.stack));
    pass(10 * SECOND);
    assert_false(sheaf_stack_lingering(script.stack));
}

SCRIPT_TEST(link_of_the_caller_gets_large_frames_if_it_asks)
{
    script_begin(
        (struct script_setup){.link_flags = SHEAF_LINK_CHECKSUM | SHEAF_LINK_SEGMENTATION});
    start_connect();
    write_bytes(9000);
    expect("S 0");
    inject("S. 0 ack 1 mss 1000");
    expect("P. 1:9001 ack 1");
    assert_int_equal(counter("software_checksums"), 0);
}

static void close_in_handler(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)context;
    calls++;
    assert_int_equal(events, SHEAF_READABLE | SHEAF_WRITABLE);
    assert_int_equal(sheaf_stack_poll(script.stack), -EBUSY);
    assert_int_equal(sheaf_link_input(script.link, NULL, 0), -EBUSY);
    read_bytes(10);
    write_bytes(5);
    sheaf_close(socket);
}

SCRIPT_TEST(new_handler_gets_what_holds_and_may_close_its_socket)
{
    establish("");
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    calls = 0;
    sheaf_socket_watch(script.socket, close_in_handler, NULL);
    assert_int_equal(calls, 0);
    pass(0);
    expect("FP. 1:6 ack 11");
    inject("F. 11 ack 7");
    expect(". 7 ack 12");
    assert_int_equal(calls, 1);
}

static void call_back_in(const struct sheaf_completion *completion, void *context)
{
    struct sheaf_socket *socket = NULL;
    record_completion(completion, context);
    assert_int_equal(completion->result, -ECANCELED);
    assert_int_equal(sheaf_post_read(script.socket, buffer, 1, call_back_in, NULL), -ECANCELED);
    assert_int_equal(sheaf_post_write(script.socket, buffer, 1, call_back_in, NULL), -ECANCELED);
    assert_int_equal(sheaf_socket_new(script.stack, SHEAF_TCP, &socket), -ECANCELED);
    assert_int_equal(sheaf_socket_new(script.stack, SHEAF_UDP, &socket), 0);
    if (script.completed == 2)
        sheaf_close(script.socket);
}

static void free_stack(void)
{
    sheaf_stack_free(script.stack);
    script.stack = NULL;
}

SCRIPT_TEST(free_resets_connections_and_completes_requests_that_call_back_in)
{
    establish("");
    open_socket(SHEAF_TCP);
    listen_with(1);
    script.peer.port++;
    inject("S 0");
    expect("S. 0 ack 1");
    inject(". 1 ack 1 win 0");
    accept_socket();
    assert_int_equal(sheaf_post_read(script.socket, buffer, 1, call_back_in, NULL), 0);
    assert_int_equal(sheaf_post_write(script.socket, buffer, 1, call_back_in, NULL), 0);
    script.events = 0;
    free_stack();
    assert_int_equal(script.completed, 2);
    assert_int_equal(script.events, 0);
    assert_int_equal(frames_waiting(), 2);
}

static void add_link_on_completion(const struct sheaf_completion *completion, void *context)
{
    record_completion(completion, context);
    add_link();
}

SCRIPT_TEST(free_completes_a_write_that_a_link_held_and_frees_what_its_handler_makes)
{
    establish("");
    script.transmit_result = -EAGAIN;
    assert_int_equal(
        sheaf_post_write(script.socket, buffer, sizeof buffer, add_link_on_completion, NULL), 0);
    free_stack();
    assert_int_equal(script.completions[0].result, -ECANCELED);
}

static int set_up_everything(void)
{
    const struct sheaf_stack_options options = script_stack_options();
    const struct sheaf_link_options link_options = script_link_options();
    struct sheaf_socket *sockets[3];
    int error = sheaf_stack_new(&options, &script.stack);
    if (!error)
        error = sheaf_link_new(script.stack, &link_options, &script.link);
    if (!error)
        error = sheaf_link_add_address(script.link, &script.local.address, 24);
    if (!error)
        error = sheaf_link_set_gateway(script.link, &script.peer.address);
    for (size_t i = 0; !error && i < 3; i++)
        error = sheaf_socket_new(script.stack, i ? SHEAF_TCP : SHEAF_UDP, &sockets[i]);
    if (!error)
        error = sheaf_listen(sockets[1], 1);
    if (!error)
        error = sheaf_set_option(sockets[2], SHEAF_CONGESTION, SHEAF_BBR);
    if (!error)
        error = sheaf_connect(sockets[2], &script.peer);
    if (!error)
        error = sheaf_post_read(sockets[2], buffer, 1, record_completion, NULL);
    if (!error)
        error = sheaf_post_write(sockets[2], buffer, 1, record_completion, NULL);
    if (!error && !sheaf_buffer_new(script.link, 1))
        error = -ENOMEM;
    return error;
}

SCRIPT_TEST(setting_up_fails_cleanly_at_each_allocation)
{
    script_begin((struct script_setup){0});
    script_end();
    int error = -ENOMEM;
    for (uint64_t failing = 1; error; failing++) {
        assert_int_equal(error, -ENOMEM);
        script.heap = (struct test_heap){.fail_from = failing};
        error = set_up_everything();
        script_end();
    }
    assert_true(script.heap.fail_from > 20);
}

/* Memory fails from one allocation on, and comes back. The peer then repeats itself. */
static bool exchange_despite_failure(uint64_t failing)
{
    script_begin((struct script_setup){0});
    establish("mss 1000 sackok");
    write_bytes(3000);
    script.heap.fail_from = script.heap.allocations + failing;
    inject(". 1001:2001 ack 1 sack 1001:2001");
    inject(". 1:1001 ack 1");
    pass(SECOND);
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    const bool failed = script.heap.allocations >= script.heap.fail_from;
    script.heap.fail_from = 0;
    inject(". 1:1001 ack 3001");
    inject(". 1001:2001 ack 3001");
    pass(5 * SECOND);
    inject("F. 2001 ack 3002");
    assert_state("TIME-WAIT");
    read_bytes(2000);
    script_end();
    return failed;
}

SCRIPT_TEST(connection_survives_a_failure_at_each_allocation)
{
    uint64_t failing = 1;
    while (exchange_despite_failure(failing))
        failing++;
    assert_true(failing > 20);
}

SCRIPT_TEST(send_without_memory_is_told_when_to_try_again)
{
    establish("");
    script.heap.fail_from = 1;
    assert_int_equal(sheaf_send(script.socket, script_stream, 10), -EAGAIN);
    script.heap.fail_from = 0;
    pass(10 * MILLISECOND);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

SCRIPT_TEST(readers_that_never_read_stay_within_the_memory_limit)
{
    script_begin((struct script_setup){.memory_limit = 1024 * KIB});
    for (int i = 0; i < 24; i++) {
        script.peer.port++;
        script.events = 0;
        open_socket(SHEAF_TCP);
        establish("");
        for (int at = 1; at < 60001; at += 1000)
            inject(". %d:%d ack 1", at, at + 1000);
        forget_output();
    }
    assert_true(counter("drop.no_memory") + counter("drop.tcp_out_of_window") > 0);
    assert_true(script.heap.peak_bytes <= MIB);
    read_bytes(1000);
    forget_output();
}

int main(void)
{
    return script_run();
}
