/* Among many links the idle ones rest, and none is forgotten. */
#include "support/drill.h"

#include "stack/internal.h"

#define LINKS 40
#define STEPS_TO_REST 64

static struct fake_link fakes[LINKS];
static struct sheaf_link *links[LINKS];

/* It is for another station. */
static struct packet *new_frame(void)
{
    static const uint8_t frame[60] = {2};
    struct pool *pool = &drill.stack->pool;
    struct packet *packet = packet_new(pool);
    assert_int_equal(chain_write(pool, &packet->chain, NULL, COPY_SEND, frame, sizeof frame),
                     sizeof frame);
    return packet;
}

static void arrive(size_t number)
{
    packet_queue_push(&fakes[number].arriving, new_frame());
}

static void idle(void)
{
    for (size_t i = 0; i <= STEPS_TO_REST; i++)
        sheaf_stack_poll(drill.stack);
}

static void start(void)
{
    drill_begin((struct drill_setup){0});
    for (size_t i = 0; i < LINKS; i++) {
        fake_link_init(&fakes[i], &drill.stack->pool, LINK_MTU_DEFAULT, 0);
        assert_int_equal(stack_attach(drill.stack, &fakes[i].link, &links[i]), 0);
    }
    idle();
    idle();
    for (size_t i = 0; i < LINKS; i++) {
        assert_non_null(fakes[i].link.wakes_in);
        fake_link_discard(&fakes[i]);
    }
}

static size_t count_unread(void)
{
    size_t count = 0;
    for (size_t i = 0; i < LINKS; i++)
        count += fakes[i].arriving.count;
    return count;
}

DRILL(a_step_without_other_work_reaches_any_link_that_rests)
{
    start();
    for (size_t i = 0; i < LINKS; i++) {
        arrive(i);
        assert_false(stack_prepare_sleep(drill.stack));
        assert_int_equal(sheaf_stack_poll(drill.stack), 1);
        assert_int_equal(count_unread(), 0);
    }
}

DRILL(beside_a_busy_link_they_take_turns)
{
    start();
    arrive(0);
    sheaf_stack_poll(drill.stack);
    for (size_t i = 1; i < LINKS; i++)
        arrive(i);
    for (size_t step = 1; step <= LINKS / 4; step++) {
        arrive(0);
        sheaf_stack_poll(drill.stack);
        assert_true(count_unread() + 4 * step >= LINKS - 1);
    }
    assert_int_equal(count_unread(), 0);
}

DRILL(a_frame_to_send_wakes_a_link_and_keeps_it_awake)
{
    start();
    fakes[5].room = 0;
    link_send(&fakes[5].link, new_frame());
    idle();
    fakes[5].room = 1;
    sheaf_stack_poll(drill.stack);
    assert_int_equal(fake_link_discard(&fakes[5]), 1);
}

DRILL(links_close_while_they_rest)
{
    start();
    for (size_t i = 1; i < LINKS; i++)
        sheaf_link_close(links[i]);
    arrive(0);
    sheaf_stack_poll(drill.stack);
    assert_int_equal(count_unread(), 0);
}

int main(void)
{
    return drill_run();
}
