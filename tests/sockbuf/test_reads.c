/* Tests posted and plain reads and sheaf_peek(): their copies, and borrowed link memory. */
#include "support/packet_script.h"

static uint8_t buffer[8000];

static void begin(void)
{
    memset(buffer, 0, sizeof buffer);
    script_begin((struct script_setup){.borrowed_frames = true});
    establish("sackok");
}

static void post(size_t offset, size_t length)
{
    assert_int_equal(
        sheaf_post_read(script.socket, buffer + offset, length, record_completion, NULL), 0);
}

static void arrive(const char *flags, int start, int end)
{
    inject("%s %d:%d ack 1", flags, start + 1, end + 1);
    forget_output();
}

static void check(size_t index, size_t offset, ptrdiff_t result)
{
    assert_true(index < script.completed);
    assert_ptr_equal(script.completions[index].buffer, buffer + offset);
    assert_int_equal(script.completions[index].result, result);
    if (result > 0)
        assert_memory_equal(buffer + offset, script_stream + offset, (size_t)result);
}

static void check_copies(uint64_t placed, uint64_t kept, uint64_t received)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    assert_int_equal(sheaf_stack_stats(script.stack, &stats), 0);
    assert_int_equal(stats.bytes_placed, placed);
    assert_int_equal(counter("copy.keep"), kept);
    assert_int_equal(counter("copy.receive"), received);
    assert_int_equal(stats.bytes_copied, placed + kept + received);
}

static size_t borrowed_frames(void)
{
    return script.external.lent - script.external.released;
}

SCRIPT_TEST(reads_fill_in_order_with_one_copy)
{
    begin();
    post(0, 1500);
    post(1500, 500);
    post(2000, 100);
    arrive(".", 0, 1000);
    assert_int_equal(script.completed, 0);
    arrive(".", 1000, 2000);
    assert_int_equal(script.completed, 2);
    check(0, 0, 1500);
    check(1, 1500, 500);
    check_copies(2000, 0, 0);
    assert_int_equal(borrowed_frames(), 0);
    assert_int_equal(take_events(), 0);
}

SCRIPT_TEST(queued_bytes_come_first_and_placement_goes_on_behind_them)
{
    begin();
    arrive(".", 0, 1000);
    post(0, 400);
    post(400, 1600);
    assert_int_equal(script.completed, 0);
    arrive(".", 1000, 2000);
    check(0, 0, 400);
    check(1, 400, 1600);
    check_copies(2000, 0, 0);
}

SCRIPT_TEST(push_completes_a_read_once_the_link_has_nothing_more)
{
    begin();
    post(0, 8000);
    for (int at = 1; at < 1001; at += 10)
        queue_segment("P. %d:%d ack 1", at, at + 10);
    pass(0);
    forget_output();
    check(0, 0, 1000);
}

SCRIPT_TEST(push_does_not_wait_long_for_a_link_that_stays_busy)
{
    begin();
    post(0, 8000);
    queue_segment("P. 1:11 ack 1");
    for (int i = 0; i < 200; i++)
        queue_segment(". 11 ack 1");
    sheaf_stack_poll(script.stack);
    assert_int_equal(script.completed, 0);
    script.now += 200 * MICROSECOND;
    sheaf_stack_poll(script.stack);
    check(0, 0, 10);
    forget_output();
}

SCRIPT_TEST(push_that_came_before_the_read_counts)
{
    begin();
    arrive("P.", 0, 1000);
    pass(SECOND);
    post(0, 8000);
    pass(0);
    check(0, 0, 1000);
}

SCRIPT_TEST(read_without_a_push_completes_after_50_ms)
{
    begin();
    post(0, 8000);
    arrive(".", 0, 1000);
    pass(50 * MILLISECOND - 1);
    assert_int_equal(script.completed, 0);
    pass(1);
    check(0, 0, 1000);
}

SCRIPT_TEST(end_of_stream_completes_all_reads)
{
    begin();
    post(0, 500);
    post(500, 500);
    arrive("F.", 0, 100);
    post(1000, 500);
    pass(0);
    check(0, 0, 100);
    check(1, 500, 0);
    check(2, 1000, 0);
}

SCRIPT_TEST(reset_yields_the_data_and_then_the_error)
{
    begin();
    post(0, 500);
    post(500, 500);
    arrive(".", 0, 100);
    inject("R 101");
    post(1000, 500);
    pass(0);
    check(0, 0, 100);
    check(1, 500, -ECONNRESET);
    check(2, 1000, -ECONNRESET);
}

SCRIPT_TEST(cancel_reports_the_bytes_that_a_read_holds)
{
    begin();
    post(0, 500);
    post(4000, 500);
    post(100, 100);
    arrive(".", 0, 100);
    assert_int_equal(sheaf_cancel(script.socket, buffer + 4000), 0);
    assert_int_equal(sheaf_cancel(script.socket, buffer), 0);
    assert_int_equal(sheaf_cancel(script.socket, buffer), -ENOENT);
    arrive(".", 100, 200);
    check(0, 4000, -ECANCELED);
    check(1, 0, 100);
    check(2, 100, 100);
}

SCRIPT_TEST(close_cancels_reads)
{
    begin();
    post(0, 500);
    post(500, 500);
    arrive(".", 0, 100);
    sheaf_close(script.socket);
    expect("F. 1 ack 101");
    pass(0);
    check(0, 0, 100);
    check(1, 500, -ECANCELED);
}

static void post_again(const struct sheaf_completion *completion, void *context)
{
    record_completion(completion, context);
    if (script.completed < 8)
        assert_int_equal(sheaf_post_read(script.socket, buffer + script.completed * 1000, 1000,
                                         post_again, NULL),
                         0);
}

SCRIPT_TEST(completions_run_between_frames_so_that_a_reader_can_post_again)
{
    begin();
    assert_int_equal(sheaf_post_read(script.socket, buffer, 1000, post_again, NULL), 0);
    for (int at = 1; at < 8001; at += 1000)
        queue_segment(". %d:%d ack 1", at, at + 1000);
    pass(0);
    forget_output();
    check(7, 7000, 1000);
    check_copies(8000, 0, 0);
}

SCRIPT_TEST(prompt_plain_read_copies_once)
{
    begin();
    arrive("P.", 0, 1000);
    assert_int_equal(take_events(), SHEAF_READABLE);
    read_bytes(1000);
    assert_int_equal(borrowed_frames(), 0);
    check_copies(0, 0, 1000);
}

SCRIPT_TEST(borrowed_data_is_copied_out_after_a_millisecond)
{
    begin();
    arrive("P.", 0, 1000);
    pass(MILLISECOND - 1);
    read_bytes(100);
    arrive("P.", 1000, 2000);
    assert_int_equal(borrowed_frames(), 2);
    pass(1);
    assert_int_equal(borrowed_frames(), 0);
    arrive("P.", 2000, 3000);
    read_bytes(2900);
    check_copies(0, 1900, 3000);
}

SCRIPT_TEST(borrowed_data_is_copied_out_at_once_past_the_budget_of_the_link)
{
    begin();
    script.fake.link.rx_budget.limit = 1;
    script.fake.link.rx_budget.borrowed = 1;
    arrive("P.", 0, 1000);
    assert_int_equal(borrowed_frames(), 1);
    script.fake.link.rx_budget.borrowed = 2;
    arrive("P.", 1000, 2000);
    assert_int_equal(borrowed_frames(), 0);
    read_bytes(2000);
}

SCRIPT_TEST(data_out_of_order_is_never_borrowed)
{
    begin();
    post(0, 2000);
    arrive(".", 1000, 2000);
    assert_int_equal(borrowed_frames(), 0);
    arrive(".", 0, 1000);
    check(0, 0, 2000);
    check_copies(1000, 1000, 1000);
}

SCRIPT_TEST(peek_and_consume_copy_nothing)
{
    struct sheaf_span spans[4];
    begin();
    assert_int_equal(sheaf_peek(script.socket, spans, 4), -EAGAIN);
    arrive(".", 0, 1000);
    arrive("F.", 1000, 1500);
    assert_int_equal(sheaf_peek(script.socket, spans, 1), 1);
    assert_int_equal(sheaf_consume(script.socket, 300), 0);
    assert_int_equal(sheaf_peek(script.socket, spans, 4), 2);
    assert_int_equal(spans[0].length, 700);
    assert_memory_equal(spans[0].data, script_stream + 300, 700);
    assert_int_equal(spans[1].length, 500);
    assert_memory_equal(spans[1].data, script_stream + 1000, 500);
    assert_int_equal(sheaf_consume(script.socket, 1201), -EINVAL);
    assert_int_equal(sheaf_consume(script.socket, 1200), 0);
    assert_int_equal(sheaf_peek(script.socket, spans, 4), 0);
    assert_int_equal(borrowed_frames(), 0);
    check_copies(0, 0, 0);
}

SCRIPT_TEST(frame_of_the_caller_is_placed_or_else_copied_out)
{
    establish("");
    post(0, 1000);
    arrive(".", 0, 1500);
    check(0, 0, 1000);
    script.read = 1000;
    read_bytes(500);
    check_copies(1000, 500, 500);
}

SCRIPT_TEST(requests_have_limits)
{
    script_begin((struct script_setup){.unaudited = true});
    establish("win 0");
    assert_int_equal(sheaf_post_read(script.socket, buffer, 0, record_completion, NULL), -EINVAL);
    assert_int_equal(sheaf_post_read(script.socket, NULL, 1, record_completion, NULL), -EINVAL);
    assert_int_equal(sheaf_post_write(script.socket, buffer, 1, NULL, NULL), -EINVAL);
    assert_int_equal(
        sheaf_post_write(script.socket, buffer, 1024 * MIB + 1, record_completion, NULL),
        -EMSGSIZE);
    for (int i = 0; i < 65536; i++) {
        post(0, 1);
        post_write(1);
    }
    assert_int_equal(sheaf_post_read(script.socket, buffer, 1, record_completion, NULL), -ENOBUFS);
    assert_int_equal(sheaf_post_write(script.socket, buffer, 1, record_completion, NULL), -ENOBUFS);
    script_end();
    assert_int_equal(script.completed, 2 * 65536);
}

int main(void)
{
    return script_run();
}
