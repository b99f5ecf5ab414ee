/* Tests options, timestamps, and segments that must be rejected (RFC 7323 and RFC 5961). */
#include "support/packet_script.h"

SCRIPT_TEST(only_options_that_the_peer_offered_are_answered)
{
    listen_with(4);
    inject("S 0");
    expect("S. 0 ack 1 mss 1460");
    script.peer.port++;
    inject("S 0 sackok");
    expect("S. 0 ack 1 mss 1460 sackok");
    script.peer.port++;
    inject("S 0 ws 0");
    expect("S. 0 ack 1 mss 1460 ws 10");
    script.peer.port++;
    inject("S 0 ts 5/0");
    expect("S. 0 ack 1 mss 1460 ts 0/5");
}

SCRIPT_TEST(segment_size_follows_the_peer_the_link_and_the_options)
{
    static const struct {
        const char *fields;
        bool ipv6;
        unsigned size;
    } cases[] = {
        {"", false, 536},
        {"", true, 1220},
        {"mss 0", false, 536},
        {"mss 1", false, 88},
        {"mss 9000", false, 1460},
        {"mss 9000", true, 1440},
        {"mss 1460 ts 1/0", false, 1448},
        {"mss 1460 win 2000", false, 1000},
        {"raw 020305", false, 536},              /* an MSS of the wrong length */
        {"raw 01fe04abcd020403e8", false, 1000}, /* after a NOP and an unknown kind */
        {"raw 00020403e8", false, 536},          /* after the end of the list */
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        script_begin((struct script_setup){.ipv6 = cases[i].ipv6});
        establish(cases[i].fields);
        assert_int_equal(info().segment_size, cases[i].size);
        write_bytes(2 * cases[i].size);
        expect_data(1, 1 + 2 * cases[i].size);
        script_end();
    }
}

SCRIPT_TEST(malformed_segments_are_dropped_and_counted)
{
    uint8_t header[20] = {0x13, 0x88, 0, 80, [12] = 0x40, 0x02};
    listen_with(1);
    inject("S 0 raw 0200");
    inject("S 0 raw 0201");
    inject("S 0 raw 080a0000");
    inject("S 0 raw 01010102");
    queue_packet(SHEAF_TCP, 0, header, 20, 16);
    header[12] = 0x60;
    queue_packet(SHEAF_TCP, 0, header, 20, 16);
    header[12] = 0x50;
    queue_packet(SHEAF_TCP, 0, header, 19, 16);
    script.peer.port = 0;
    inject("S 0");
    assert_int_equal(counter("drop.bad_tcp"), 8);
    queue_packet(SHEAF_TCP, 0, header, 20, 0);
    assert_int_equal(counter("drop.bad_checksum"), 1);
}

SCRIPT_TEST(syn_to_a_broadcast_address_gets_no_answer)
{
    script_begin((struct script_setup){0});
    script.local.address.bytes[15] = 255;
    inject("S 0");
    assert_int_equal(counter("drop.bad_tcp"), 1);
}

SCRIPT_TEST(window_scale_spares_the_syn_and_stops_at_14)
{
    establish("win 1000 ws 15");
    assert_int_equal(info().send_window, 1000);
    inject(". 1 ack 1 win 3");
    assert_int_equal(info().send_window, 3 << 14);
}

SCRIPT_TEST(options_of_a_syn_mean_nothing_later)
{
    establish("mss 1000");
    inject("P. 1:11 ack 1 win 5000 mss 100 ws 5 sackok");
    expect(". 1 ack 11 win 65525");
    assert_int_equal(info().send_window, 5000);
    assert_int_equal(info().segment_size, 1000);
}

SCRIPT_TEST(timestamp_echo_is_that_of_the_left_edge)
{
    establish("ts 10/0");
    inject("P. 1:11 ack 1 ts 11/0");
    expect(". 1 ack 11 ts 100/11");
    inject("P. 21:31 ack 1 ts 13/0");
    expect(". 1 ack 11 ts 100/11");
    inject("P. 11:21 ack 1 ts 12/0");
    expect(". 1 ack 31 ts 100/12");
}

SCRIPT_TEST(paws_drops_an_old_timestamp_across_the_wrap)
{
    establish("ts 4294967295/0");
    inject("P. 1:11 ack 1 ts 1/0");
    expect(". 1 ack 11 ts 100/1");
    inject("P. 11:21 ack 1 ts 4294967295/0");
    expect(". 1 ack 11 ts 100/1");
    inject(". 11 ack 1 ts 0/0");
    assert_int_equal(counter("drop.tcp_old_timestamp"), 2);
    inject("R 11 ts 0/0");
    assert_state("CLOSED");
}

SCRIPT_TEST(paws_answers_a_bare_ack_that_is_too_old_to_be_reordered)
{
    establish("ts 5000/0");
    inject(". 1 ack 1 ts 4900/0");
    expect_silence();
    inject(". 1 ack 1 ts 4000/0");
    expect(". 1 ack 1 ts 100/5000");
}

SCRIPT_TEST(paws_lapses_after_24_idle_days)
{
    establish("ts 100/0");
    pass(24 * SECOND * 86400);
    inject("P. 1:11 ack 1 ts 5/0");
    expect(". 1 ack 11");
}

SCRIPT_TEST(segment_without_the_agreed_timestamp_is_accepted)
{
    establish("ts 100/0");
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11 ts 100/100");
}

SCRIPT_TEST(reset_in_the_window_is_challenged_and_outside_it_ignored)
{
    establish("");
    inject("R 2");
    expect(". 1 ack 1");
    inject("R 0");
    inject("R %d", 1 + (int)info().receive_window);
    inject("R 70000");
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(reset_with_the_number_that_we_last_acknowledged_is_challenged)
{
    establish("");
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    write_bytes(10);
    expect("P. 1:11 ack 11");
    inject("P. 11:21 ack 11");
    inject("R 11");
    expect(". 11 ack 21");
    inject("R 21");
    assert_state("CLOSED");
}

SCRIPT_TEST(reset_may_follow_the_data_behind_a_hole)
{
    establish("sackok");
    inject("P. 11:21 ack 1");
    expect(". 1 ack 1 sack 11:21");
    inject("R 20");
    expect(". 1 ack 1 sack 11:21");
    inject("R 21");
    assert_state("CLOSED");
}

SCRIPT_TEST(syn_is_challenged_wherever_it_falls)
{
    establish("");
    inject("S 1");
    expect(". 1 ack 1");
    inject("S 900000");
    expect(". 1 ack 1");
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(data_with_an_implausible_ack_or_none_is_not_taken)
{
    establish("");
    inject("P. 1:11 ack 2");
    expect(". 1 ack 1");
    inject("P. 1:11 ack 0");
    expect(". 1 ack 1");
    inject("P 1:11");
    assert_int_equal(try_read(), -EAGAIN);
}

SCRIPT_TEST(data_with_an_old_ack_is_taken_and_its_window_ignored)
{
    establish("");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    inject(". 1 ack 11");
    inject("P. 1:11 ack 1 win 5");
    expect(". 11 ack 11");
    assert_int_equal(info().send_window, 65535);
}

SCRIPT_TEST(challenges_are_limited_to_ten_a_second_for_each_connection)
{
    establish("");
    for (int i = 0; i < 30; i++)
        inject("R 2");
    assert_int_equal(frames_waiting(), 10);
    forget_output();
    script.peer.port++;
    open_socket(SHEAF_TCP);
    establish("");
    inject("R 2");
    expect(". 1 ack 1");
    script.peer.port--;
    inject("R 2");
    expect_silence();
    pass(SECOND);
    inject("R 2");
    assert_int_equal(frames_waiting(), 1);
    forget_output();
}

int main(void)
{
    return script_run();
}
