/* Tests closing a connection, orphans, and TIME-WAIT. */
#include "support/packet_script.h"

static void shut_down(void)
{
    assert_int_equal(sheaf_shutdown(script.socket), 0);
}

static void reach_time_wait(const char *timestamps)
{
    establish(timestamps);
    shut_down();
    expect("F. 1 ack 1");
    inject("F. 1 ack 2 %s", timestamps);
    expect(". 2 ack 2");
    assert_state("TIME-WAIT");
    assert_int_equal(take_events(), SHEAF_READABLE | SHEAF_FINISHED);
    sheaf_close(script.socket);
    open_socket(SHEAF_TCP);
}

SCRIPT_TEST(established_shutdown_passes_through_both_fin_waits)
{
    establish("");
    shut_down();
    expect("F. 1 ack 1");
    assert_state("FIN-WAIT-1");
    inject(". 1 ack 2");
    assert_state("FIN-WAIT-2");
    pass(3600 * SECOND);
    inject("P. 1:11 ack 2");
    expect(". 2 ack 11");
    inject("F. 11 ack 2");
    expect(". 2 ack 12");
    assert_state("TIME-WAIT");
    read_bytes(10);
    assert_int_equal(try_read(), 0);
}

SCRIPT_TEST(established_fin_passes_through_close_wait_and_last_ack)
{
    establish("");
    inject("F. 1 ack 1");
    expect(". 1 ack 2");
    assert_state("CLOSE-WAIT");
    assert_int_equal(take_events(), SHEAF_READABLE);
    write_bytes(10);
    expect("P. 1:11 ack 2");
    shut_down();
    expect("F. 11 ack 2");
    inject(". 2 ack 11");
    assert_state("LAST-ACK");
    inject(". 2 ack 12");
    assert_state("CLOSED");
    assert_int_equal(take_events(), SHEAF_FINISHED);
    inject(". 2 ack 12");
    expect("R 12");
}

SCRIPT_TEST(fin_wait_1_fin_closes_simultaneously)
{
    establish("");
    shut_down();
    expect("F. 1 ack 1");
    inject("F. 1 ack 1");
    expect(". 2 ack 2");
    assert_state("CLOSING");
    expect_after(RTO, "F. 1 ack 2");
    inject(". 2 ack 2");
    assert_state("TIME-WAIT");
}

SCRIPT_TEST(established_fin_out_of_order_waits_for_the_hole)
{
    establish("");
    inject("F. 11:21 ack 1");
    expect(". 1 ack 1");
    assert_state("ESTABLISHED");
    inject(". 1:11 ack 1");
    expect(". 1 ack 22");
    assert_state("CLOSE-WAIT");
    read_bytes(20);
}

SCRIPT_TEST(close_wait_repeats_its_ack_and_takes_nothing_after_the_fin)
{
    establish("");
    inject("F. 1 ack 1");
    expect(". 1 ack 2");
    inject("F. 1 ack 1");
    expect(". 1 ack 2");
    inject("P. 2:12 ack 1");
    expect(". 1 ack 2");
    assert_int_equal(try_read(), 0);
}

SCRIPT_TEST(fin_waits_behind_data_that_the_window_holds_back)
{
    establish("win 0");
    write_bytes(10);
    shut_down();
    inject("F. 1 ack 1");
    expect(". 1 ack 2");
    assert_state("LAST-ACK");
    inject(". 2 ack 1 win 100");
    expect("FP. 1:11 ack 2");
    inject(". 2 ack 12");
    assert_state("CLOSED");
}

SCRIPT_TEST(reset_ends_every_synchronized_state)
{
    static const struct {
        const char *state;
        const char *segment;
        bool shut;
        int next;
    } cases[] = {
        {"ESTABLISHED", ". 1 ack 1", false, 1}, {"CLOSE-WAIT", "F. 1 ack 1", false, 2},
        {"FIN-WAIT-1", ". 1 ack 1", true, 1},   {"FIN-WAIT-2", ". 1 ack 2", true, 1},
        {"CLOSING", "F. 1 ack 1", true, 2},     {"LAST-ACK", "F. 1 ack 1", false, 2},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        script_begin((struct script_setup){0});
        establish("");
        if (cases[i].shut)
            shut_down();
        inject("%s", cases[i].segment);
        if (strcmp(cases[i].state, "LAST-ACK") == 0)
            shut_down();
        assert_state(cases[i].state);
        forget_output();
        inject("R %d", cases[i].next);
        expect_silence();
        assert_state("CLOSED");
        assert_int_equal(sheaf_send(script.socket, "x", 1), -ECONNRESET);
        script_end();
    }
}

SCRIPT_TEST(abort_resets_and_drops_what_is_queued)
{
    establish("");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    sheaf_abort(script.socket);
    expect("R. 11 ack 1");
    pass(10 * SECOND);
}

SCRIPT_TEST(close_with_unread_data_resets)
{
    establish("");
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    sheaf_close(script.socket);
    expect("R. 1 ack 11");
}

SCRIPT_TEST(orphan_resets_when_data_arrives)
{
    establish("");
    sheaf_close(script.socket);
    expect("F. 1 ack 1");
    inject("P. 1:11 ack 1");
    expect("R. 2 ack 1");
}

SCRIPT_TEST(orphan_lingers_until_its_fin_is_acknowledged_then_waits_a_minute)
{
    establish("");
    sheaf_close(script.socket);
    expect("F. 1 ack 1");
    assert_true(sheaf_stack_lingering(script.stack));
    inject(". 1 ack 2");
    assert_false(sheaf_stack_lingering(script.stack));
    pass(60 * SECOND - 1);
    inject(". 1 ack 2");
    expect_silence();
    pass(1);
    inject(". 1 ack 2");
    expect("R 2");
}

SCRIPT_TEST(time_wait_lasts_a_minute_from_the_latest_fin)
{
    reach_time_wait("");
    pass(59 * SECOND);
    inject("F. 1 ack 2");
    expect(". 2 ack 2");
    pass(60 * SECOND - 1);
    inject(". 2 ack 2");
    expect_silence();
    pass(1);
    inject(". 2 ack 2");
    expect("R 2");
}

SCRIPT_TEST(time_wait_ignores_a_reset_and_limits_its_answers)
{
    reach_time_wait("");
    inject("R 2");
    inject(". 1 ack 2");
    expect(". 2 ack 2");
    inject(". 1 ack 2");
    expect_silence();
    inject(". 2:12 ack 2");
    expect(". 2 ack 2");
    pass(100 * MILLISECOND);
    inject(". 1 ack 2");
    expect(". 2 ack 2");
}

SCRIPT_TEST(time_wait_syn_reopens_with_a_higher_sequence_number)
{
    reach_time_wait("");
    listen_with(1);
    const uint32_t old = script.initial;
    inject("S -5");
    expect(". 2 ack 2");
    inject("S 100");
    expect("S. 0 ack 101");
    assert_in_range(script.initial - old, 65536, INT32_MAX);
}

SCRIPT_TEST(time_wait_syn_reopens_with_a_newer_timestamp)
{
    reach_time_wait("ts 50/0");
    listen_with(1);
    inject("S 100 ts 49/0");
    expect(". 2 ack 2 ts 100/50");
    inject("S -5 ts 51/0");
    expect("S. 0 ack -4");
}

SCRIPT_TEST(time_wait_yields_to_a_connect_after_a_second_with_timestamps)
{
    reach_time_wait("ts 50/0");
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EADDRINUSE);
    pass(SECOND);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    expect("S 0");
}

SCRIPT_TEST(time_wait_never_yields_to_a_connect_without_timestamps)
{
    reach_time_wait("");
    pass(59 * SECOND);
    assert_int_equal(sheaf_bind(script.socket, &script.local), 0);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EADDRINUSE);
}

SCRIPT_TEST(passive_closer_without_timestamps_reconnects_past_its_old_numbers)
{
    start_connect();
    expect("S 0");
    const uint32_t old_initial = script.initial;
    inject("S. 0 ack 1");
    write_bytes(500);
    inject("F. 1 ack 501");
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    inject(". 2 ack 502");
    assert_state("CLOSED");
    sheaf_close(script.socket);
    forget_output();
    inject(". 2 ack 502");
    expect("R 502");

    open_socket(SHEAF_TCP);
    start_connect();
    expect("S 0");
    assert_in_range(script.initial - old_initial, 502, INT32_MAX);
}

SCRIPT_TEST(time_wait_forgets_the_oldest_past_a_sixteenth_of_memory)
{
    script_begin((struct script_setup){.memory_limit = 1024 * KIB});
    script.peer.port = 1;
    reach_time_wait("");
    const size_t memory = script.heap.bytes;
    while (script.peer.port < 1000) {
        script.peer.port++;
        start_connect();
        expect("S 0");
        inject("S. 0 ack 1");
        sheaf_close(script.socket);
        inject("F. 1 ack 2");
        forget_output();
        open_socket(SHEAF_TCP);
    }
    assert_in_range(script.heap.bytes - memory, 32 * KIB, 80 * KIB);
    inject("F. 1 ack 2");
    expect(". 2 ack 2");
    script.peer.port = 1;
    inject("F. 1 ack 2");
    expect("R 2");
}

int main(void)
{
    return script_run();
}
