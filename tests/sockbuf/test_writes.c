/* Tests posted and plain writes: their copies, and how they are split for a link. */
#include "support/packet_script.h"

/* With no delay, pacing allows the largest bursts. */
static void begin(int window)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    start_connect();
    expect("S 0");
    inject("S. 0 ack 1 mss 1000 win %d", window);
    expect(". 1 ack 1");
}

static void check(size_t index, size_t offset, ptrdiff_t result)
{
    assert_true(index < script.completed);
    assert_ptr_equal(script.completions[index].buffer, script_stream + offset);
    assert_int_equal(script.completions[index].result, result);
    assert_int_equal(script.completions[index].flags, 0);
}

static uint64_t copies(void)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    assert_int_equal(sheaf_stack_stats(script.stack, &stats), 0);
    return stats.bytes_copied;
}

SCRIPT_TEST(write_completes_when_its_last_byte_is_acknowledged)
{
    begin(65535);
    post_write(5000);
    expect("P. 1:5001 ack 1");
    inject(". 1 ack 5000");
    assert_int_equal(script.completed, 0);
    expect_after(200 * MILLISECOND + 1, "P. 5000:5001 ack 1");
    inject(". 1 ack 5001");
    check(0, 0, 5000);
    assert_int_equal(copies(), 0);
}

SCRIPT_TEST(plain_send_copies_once_even_if_resent)
{
    begin(65535);
    write_bytes(5000);
    pass(SECOND);
    forget_output();
    assert_true(info().retransmits > 0);
    assert_int_equal(copies(), 5000);
}

SCRIPT_TEST(writes_complete_in_order_once_the_link_lets_go)
{
    begin(65535);
    script.holding = true;
    post_write(2000);
    expect("P. 1:2001 ack 1");
    script.holding = false;
    post_write(3000);
    expect("P. 2001:5001 ack 1");
    inject(". 1 ack 5001");
    assert_int_equal(script.completed, 0);
    release_held_frames();
    pass(0);
    check(0, 0, 2000);
    check(1, 2000, 3000);
}

SCRIPT_TEST(posted_and_plain_writes_share_one_stream)
{
    begin(0);
    write_bytes(10);
    post_write(20);
    write_bytes(30);
    post_write(40);
    inject(". 1 ack 1 win 5000");
    expect("P. 1:101 ack 1");
    inject(". 1 ack 101");
    check(0, 10, 20);
    check(1, 60, 40);
    assert_int_equal(copies(), 40);
}

SCRIPT_TEST(reset_fails_what_was_not_acknowledged_once_the_link_lets_go)
{
    begin(65535);
    script.holding = true;
    post_write(1000);
    post_write(1000);
    forget_output();
    inject(". 1 ack 1500");
    inject("R 1");
    sheaf_close(script.socket);
    pass(0);
    assert_int_equal(script.completed, 0);
    release_held_frames();
    pass(0);
    check(0, 0, 1000);
    check(1, 1000, -ECONNRESET);
}

SCRIPT_TEST(cancel_takes_out_a_write_that_has_not_begun)
{
    begin(1000);
    post_write(1000);
    expect("P. 1:1001 ack 1");
    assert_int_equal(
        sheaf_post_write(script.socket, script_stream + 7, 500, record_completion, NULL), 0);
    post_write(1000);
    assert_int_equal(sheaf_cancel(script.socket, script_stream), -EBUSY);
    assert_int_equal(sheaf_cancel(script.socket, script_stream + 7), 0);
    assert_int_equal(sheaf_cancel(script.socket, script_stream + 7), -ENOENT);
    inject(". 1 ack 1001");
    expect("P. 1001:2001 ack 1");
    check(0, 7, -ECANCELED);
    check(1, 0, 1000);
    assert_int_equal(counter("bytes_sent"), 2000);
}

SCRIPT_TEST(cancel_of_the_only_write_stops_the_window_probes)
{
    begin(0);
    post_write(1000);
    assert_int_equal(sheaf_cancel(script.socket, script_stream), 0);
    pass(1000 * SECOND);
    check(0, 0, -ECANCELED);
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(write_completes_after_close_and_fails_after_abort)
{
    begin(0);
    post_write(1000);
    sheaf_close(script.socket);
    inject(". 1 ack 1 win 5000");
    expect("FP. 1:1001 ack 1");
    inject(". 1 ack 1002");
    check(0, 0, 1000);
    script_end();
    begin(0);
    post_write(1000);
    sheaf_abort(script.socket);
    expect("R. 1 ack 1");
    pass(0);
    check(0, 0, -ECONNABORTED);
}

SCRIPT_TEST(burst_is_cut_to_the_segments_of_the_link)
{
    begin(0);
    script.fake.link.device->caps.dma.segments = 4;
    for (size_t i = 0; i < 5; i++) {
        /* Every other copy of the stream, so that no two pieces are neighbours. */
        static uint8_t copy[6000];
        memcpy(copy, script_stream, sizeof copy);
        assert_int_equal(sheaf_post_write(script.socket, (i % 2 ? copy : script_stream) + 900 * i,
                                          900, record_completion, NULL),
                         0);
    }
    inject(". 1 ack 1 win 65535");
    expect(". 1:2001 ack 1");
    expect("P. 2001:4501 ack 1");
    assert_int_equal(copies(), 0);
}

SCRIPT_TEST(burst_is_cut_to_the_largest_frame_of_the_link)
{
    begin(65535);
    script.fake.link.device->caps.dma.total = 4500;
    post_write(9000);
    expect(". 1:4001 ack 1");
    expect(". 4001:8001 ack 1");
    expect("P. 8001:9001 ack 1");
    assert_int_equal(copies(), 0);
}

int main(void)
{
    return script_run();
}
