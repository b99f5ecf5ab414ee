/* Requests and replies on a link like the ring: after an idle time, and beside BIG TCP frames. */
#include "api/socket_options.h"
#include "link/impair.h"
#include "support/packet_script.h"

#define IDLE_TIME (10 * SECOND)

static void establish_on_ring(void)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    script.fake.device.worth_spinning = true;
    script.fake.device.caps.dma.total = LINK_BIG_FRAME_MAX;
    establish("mss 1412 ts 1/0");
}

/* The stack is not polled meanwhile, so its time is old. */
static void write_after_idle_time(void)
{
    script.now += IDLE_TIME;
    write_bytes(10);
}

SCRIPT_TEST(a_delay_counts_from_the_write)
{
    establish_on_ring();
    assert_int_equal(link_impair(&script.fake.link, &(struct impair_settings){.delay = RTT}), 0);
    write_after_idle_time();
    expect_after(RTT, "P. 1:11 ack 1");
}

SCRIPT_TEST(an_idle_time_is_not_taken_for_a_round_trip)
{
    establish_on_ring();
    write_after_idle_time();
    expect("P. 1:11 ack 1 ts 100/1");
    expect_after(RTO, "P. 1:11 ack 1");
    inject(". 1 ack 11 ts 2/100");
    assert_in_range(info().rtt, RTT, RTO);
}

/* Returns whether a write is queued behind another sender's frame, which the driver has left. */
static bool skips_its_turn(size_t length, bool has_priority, bool follows_data)
{
    establish_on_ring();
    set_option(SHEAF_NO_DELAY, 1);
    assert_int_equal(stack_set_option(script.socket, STACK_PRIORITY, has_priority), 0);
    if (follows_data)
        write_bytes(1);
    forget_output();
    struct link_queue *link = &script.fake.link;
    struct packet *frame = packet_new(link->pool);
    assert_int_equal(chain_write(link->pool, &frame->chain, NULL, COPY_SEND, script_stream, MIB),
                     MIB);
    packet_queue_push(&link->backlog, frame);
    script.fake.room = 0;
    write_bytes(length);
    const bool is_queued = link->backlog.count > 1;
    script_end();
    return is_queued;
}

SCRIPT_TEST(a_short_message_waits_for_no_turn)
{
    assert_true(skips_its_turn(100, false, false));
    assert_false(skips_its_turn(100, false, true));
    assert_false(skips_its_turn(4000, false, false));
}

SCRIPT_TEST(nor_does_a_socket_with_priority)
{
    assert_true(skips_its_turn(4000, true, true));
}

int main(void)
{
    return script_run();
}
