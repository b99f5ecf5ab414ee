/* Tests that idle links among many are polled less often, and that none is forgotten. */
#include "support/packet_script.h"

#include "stack/internal.h"

#define LINKS 40
#define STEPS_TO_REST 64

static struct fake_link fakes[LINKS];
static struct sheaf_link *links[LINKS];

/* It is for another station. */
static struct packet *new_frame(void)
{
    static const uint8_t frame[60] = {2};
    struct pool *pool = &script.stack->pool;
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
        sheaf_stack_poll(script.stack);
}

static void start(void)
{
    script_begin((struct script_setup){0});
    for (size_t i = 0; i < LINKS; i++) {
        fake_link_init(&fakes[i], &script.stack->pool, LINK_MTU_DEFAULT, 0);
        assert_int_equal(stack_attach(script.stack, &fakes[i].link, &links[i]), 0);
    }
    idle();
    idle();
    for (size_t i = 0; i < LINKS; i++) {
        assert_non_null(fakes[i].link.active_list);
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

SCRIPT_TEST(a_poll_without_other_work_reaches_every_idle_link)
{
    start();
    for (size_t i = 0; i < LINKS; i++) {
        arrive(i);
        assert_false(stack_prepare_sleep(script.stack));
        assert_int_equal(sheaf_stack_poll(script.stack), 1);
        assert_int_equal(count_unread(), 0);
    }
}

SCRIPT_TEST(idle_links_are_polled_round_robin_beside_a_busy_one)
{
    start();
    arrive(0);
    sheaf_stack_poll(script.stack);
    for (size_t i = 1; i < LINKS; i++)
        arrive(i);
    for (size_t step = 1; step <= LINKS / 4; step++) {
        arrive(0);
        sheaf_stack_poll(script.stack);
        assert_true(count_unread() + 4 * step >= LINKS - 1);
    }
    assert_int_equal(count_unread(), 0);
}

SCRIPT_TEST(a_frame_to_send_wakes_a_link_and_keeps_it_awake)
{
    start();
    fakes[5].room = 0;
    link_send(&fakes[5].link, new_frame());
    idle();
    fakes[5].room = 1;
    sheaf_stack_poll(script.stack);
    assert_int_equal(fake_link_discard(&fakes[5]), 1);
}

SCRIPT_TEST(idle_links_can_be_closed)
{
    start();
    for (size_t i = 1; i < LINKS; i++)
        sheaf_link_close(links[i]);
    arrive(0);
    sheaf_stack_poll(script.stack);
    assert_int_equal(count_unread(), 0);
}

int main(void)
{
    return script_run();
}
