/* Tests that data reaches a late reader despite closed sockets, short memory and pauses. */
#include "api/stack.h"
#include "support/packet_script.h"

#define MEMORY_LIMIT MIB

static void answer_probes(unsigned minutes)
{
    while (minutes--) {
        pass(60 * SECOND);
        forget_output();
        inject(". 1 ack 1 win 0");
    }
}

/* Returns what is to be refunded. */
static size_t leave_free(size_t bytes)
{
    const size_t taken = MEMORY_LIMIT - bytes - memory_in_use(stack_memory(script.stack));
    assert_true(memory_charge(stack_memory(script.stack), taken));
    return taken;
}

SCRIPT_TEST(orphan_waits_at_a_closed_window_for_as_long_as_the_peer_answers)
{
    for (int shrunk = 0; shrunk < 2; shrunk++) {
        script_begin((struct script_setup){0});
        establish(shrunk ? "win 100" : "win 0");
        write_bytes(10);
        sheaf_close(script.socket);
        answer_probes(24 * 60);
        assert_true(sheaf_stack_lingering(script.stack));
        inject(". 1 ack 1 win 100");
        pass(shrunk ? RTO : 0);
        assert_int_equal(take_segment().length, 10);
        inject(". 1 ack 12");
        assert_false(sheaf_stack_lingering(script.stack));
        script_end();
    }
}

SCRIPT_TEST(orphan_gives_up_on_a_silent_peer)
{
    establish("win 0");
    post_write(10);
    sheaf_close(script.socket);
    answer_probes(20);
    pass(900 * SECOND);
    forget_output();
    assert_int_equal(script.completions[0].result, -ETIMEDOUT);
}

SCRIPT_TEST(orphan_is_reset_once_memory_has_been_short_for_15_minutes)
{
    script_begin((struct script_setup){.memory_limit = MEMORY_LIMIT});
    establish("win 0");
    post_write(10);
    sheaf_close(script.socket);
    answer_probes(20);
    const size_t taken = leave_free(MEMORY_LIMIT / 16);
    answer_probes(14);
    pass(60 * SECOND - 1);
    forget_output();
    pass(1);
    expect("R. 1 ack 1");
    assert_int_equal(script.completions[0].result, -ETIMEDOUT);
    memory_refund(stack_memory(script.stack), taken);
}

SCRIPT_TEST(many_orphans_shorten_fin_wait_2_and_lose_nothing)
{
    script_begin((struct script_setup){.unaudited = true});
    establish("win 0");
    post_write(10);
    sheaf_close(script.socket);
    for (unsigned i = 0; i < 16384; i++) {
        open_socket(SHEAF_TCP);
        assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
        write_bytes(1);
        forget_output();
        sheaf_close(script.socket);
        expect_silence();
    }
    inject(". 1 ack 1 win 100");
    expect("FP. 1:11 ack 1");
    inject(". 1 ack 12");
    assert_int_equal(script.completions[0].result, 10);
    script.transmit_result = -EPIPE;
    pass(SECOND);
    script.transmit_result = 0;
    inject(". 1 ack 12");
    expect("R 12");
}

SCRIPT_TEST(receiver_without_memory_closes_its_window_and_keeps_what_it_acknowledged)
{
    script_begin((struct script_setup){.memory_limit = MEMORY_LIMIT});
    establish("");
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1001");
    const size_t taken = leave_free(MEMORY_LIMIT / 16);
    for (int i = 0; i < 3; i++) {
        inject("P. 1001:2001 ack 1");
        expect(". 1 ack 1001 win 0");
        pass(60 * SECOND);
    }
    read_bytes(1000);
    assert_true(take_segment().window > 0);
    inject("P. 1001:2001 ack 1");
    expect(". 1 ack 2001");
    read_bytes(1000);
    memory_refund(stack_memory(script.stack), taken);
}

SCRIPT_TEST(receiver_keeps_the_last_memory_for_its_answers)
{
    script_begin((struct script_setup){.memory_limit = MEMORY_LIMIT});
    establish("");
    const size_t taken = leave_free(MEMORY_LIMIT / 64);
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1 win 0");
    memory_refund(stack_memory(script.stack), taken);
    inject(". 0 ack 1");
    assert_true(take_segment().window > 0);
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1001");
    read_bytes(1000);
}

SCRIPT_TEST(time_in_which_the_stack_did_not_run_is_not_held_against_the_peer)
{
    for (int closed = 0; closed < 2; closed++) {
        script_begin((struct script_setup){0});
        establish(closed ? "win 0" : "");
        write_bytes(10);
        forget_output();
        script.now += 3600 * SECOND;
        pass(0);
        expect(closed ? ". 0 ack 1" : "P. 1:11 ack 1");
        assert_state("ESTABLISHED");
        script_end();
    }
}

int main(void)
{
    return script_run();
}
