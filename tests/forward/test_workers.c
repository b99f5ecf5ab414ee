/*
 * Tests lending ports to workers, on one thread. Ports 0 to 3 are a bridge, and 4 and 5 are routed.
 * Behind port N is a host with the link address 02:00:00:00:01:0N. Ports 0 and 1 are a pair that
 * exchanges frames, and so on.
 */
#include "switch_under_test.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define PORTS 6
#define FIRST_ROUTED 4
#define WORKERS 3

static struct link_driver lendable_driver;
static struct switch_worker *workers[WORKERS];

/* What the test has queued or not yet taken is part of what the driver holds. */
static bool change_pool(struct link_queue *link, struct pool *pool)
{
    const struct fake_link *fake = CONTAINER_OF(link, struct fake_link, link);
    for (const struct packet *packet = fake->sent.head; packet; packet = packet->next)
        chain_change_pool(&packet->chain, pool);
    for (const struct packet *packet = fake->arriving.head; packet; packet = packet->next)
        chain_change_pool(&packet->chain, pool);
    return true;
}

static struct bytes host_mac(size_t port)
{
    return hex("0200000001%02zx", port);
}

static struct bytes bridged(size_t from, size_t to, size_t tag)
{
    return join(join(host_mac(to), host_mac(from)), join(hex("88b5"), stream(tag, 50)));
}

/* From host 4 to host 5, before or after the router. */
static struct bytes routed(bool has_crossed)
{
    const struct ip_fields fields = {"10.0.4.2", "10.0.5.2", 253, .hop_limit = 9 - has_crossed};
    const struct bytes addresses = has_crossed ? join(host_mac(5), hex("0200000000a5"))
                                               : join(hex("0200000000a4"), host_mac(4));
    return join(join(addresses, hex("0800")), ip_packet(fields, stream(0, 30)));
}

static void queue(size_t port, struct bytes frame)
{
    dut_queue(port, frame, (struct packet){0}, true);
}

static void exchange(size_t rounds)
{
    for (size_t round = 0; round < rounds; round++) {
        dut_receive(0, bridged(0, 1, 0));
        dut_receive(2, bridged(2, 3, 0));
        dut_receive(4, routed(false));
        dut_discard();
    }
}

static int start(void **state)
{
    (void)state;
    dut_start(true, 0);
    for (size_t port = 0; port < PORTS; port++) {
        dut_add_port(1500, FAKE_ALL_OFFLOADS, false);
        lendable_driver = *dut.ports[port].device.driver;
        lendable_driver.change_pool = change_pool;
        dut.ports[port].device.driver = &lendable_driver;
        if (port < FIRST_ROUTED)
            assert_int_equal(stack_bridge_join(dut.bridge, dut.links[port]), 0);
    }
    dut_add_address(dut.links[4], "10.0.4.1", 24);
    dut_add_address(dut.links[5], "10.0.5.1", 24);
    dut_advance(20 * SECOND);
    dut_receive(5, arp_frame(ALL_MACS, 1, "020000000105", "10.0.5.2", NO_MAC, "10.0.5.1"));
    for (size_t port = 0; port < FIRST_ROUTED; port++)
        dut_receive(port, bridged(port, port, 0));
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = switch_worker_new(dut.stack, &stack_memory(dut.stack)->allocator);
    exchange(1);
    stack_group_ports(dut.stack);
    exchange(40);
    return 0;
}

static int finish(void **state)
{
    for (size_t i = 0; i < WORKERS; i++)
        switch_worker_free(workers[i]);
    return dut_finish(state);
}

static void lend(void)
{
    assert_int_equal(stack_group_ports(dut.stack), WORKERS);
    stack_assign_ports(dut.stack, WORKERS);
    assert_true(stack_lend_ports(dut.stack, workers, WORKERS));
}

/* Returns the lowest result. */
static int poll_workers(void)
{
    int lowest = 1;
    for (size_t i = 0; i < WORKERS; i++) {
        const int result = switch_worker_poll(workers[i], dut.now);
        lowest = MIN(lowest, result);
    }
    return lowest;
}

static void take_back(void)
{
    stack_take_back_ports(dut.stack, workers, WORKERS);
    for (size_t port = 0; port < PORTS; port++)
        assert_ptr_equal(dut.ports[port].link.pool, stack_pool(dut.stack));
}

TEST(each_pair_gets_a_worker_which_forwards_without_the_stack)
{
    const uint64_t sent = DUT_COUNT(FRAMES_SENT);
    queue(1, bridged(1, 0, 1));
    queue(2, bridged(2, 3, 2));
    queue(4, routed(false));
    lend();
    for (size_t port = 0; port < PORTS; port++) {
        assert_ptr_equal(dut.ports[port].link.pool, dut.ports[port ^ 1].link.pool);
        assert_ptr_not_equal(dut.ports[port].link.pool, dut.ports[(port + 2) % PORTS].link.pool);
    }
    const struct runtime before = dut.stack->runtime;
    assert_int_equal(poll_workers(), 1);
    assert_memory_equal(&before, &dut.stack->runtime, sizeof before);
    assert_int_equal(poll_workers(), 0);
    take_back();
    assert_bytes(dut_take(0), bridged(1, 0, 1));
    assert_bytes(dut_take(3), bridged(2, 3, 2));
    assert_bytes(dut_take(5), routed(true));
    assert_int_equal(DUT_COUNT(FRAMES_SENT) - sent, 3);
    assert_int_equal(DUT_COUNT(FRAMES_PARALLEL), 3);
}

TEST(an_exception_and_all_frames_after_it_wait_for_the_stack_in_order)
{
    const struct bytes frames[] = {bridged(0, 1, 1), bridged(0, 3, 2), bridged(0, 1, 3),
                                   bridged(0, 9, 4), bridged(0, 1, 5)};
    for (size_t i = 0; i < ARRAY_LENGTH(frames); i++)
        queue(0, frames[i]);
    lend();
    assert_int_equal(poll_workers(), -EAGAIN);
    assert_int_equal(dut.ports[1].sent.count, 1);
    assert_int_equal(dut.ports[3].sent.count, 0);
    take_back();
    for (size_t i = 0; i < ARRAY_LENGTH(frames); i++)
        assert_bytes(dut_take(i == 1 ? 3 : 1), frames[i]);
    assert_bytes(dut_take(3), frames[3]);
}

TEST(a_worker_leaves_a_stale_neighbour_to_the_stack)
{
    dut_receive(5, arp_frame(ALL_MACS, 1, "0200000001ff", "10.0.5.2", NO_MAC, "10.0.5.1"));
    dut_receive(5, arp_frame(ALL_MACS, 1, "020000000105", "10.0.5.2", NO_MAC, "10.0.5.1"));
    dut_discard();
    queue(4, routed(false));
    lend();
    assert_int_equal(poll_workers(), -EAGAIN);
    take_back();
    assert_bytes(dut_take(5), routed(true));
}

TEST(a_flooded_frame_that_waits_is_not_shared_between_workers)
{
    const struct bytes frame = join(bridged(0, 9, 0), stream(0, 1000));
    dut.ports[1].room = dut.ports[2].room = dut.ports[3].room = 0;
    dut_queue(0, frame, (struct packet){0}, false);
    dut_advance(0);
    assert_false(chain_is_private(&dut.ports[1].link.backlog.head->chain, NULL));
    lend();
    for (size_t port = 1; port < FIRST_ROUTED; port++) {
        assert_true(chain_is_private(&dut.ports[port].link.backlog.head->chain, NULL));
        dut.ports[port].room = 1;
    }
    poll_workers();
    take_back();
    for (size_t port = 1; port < FIRST_ROUTED; port++)
        assert_bytes(dut_take(port), frame);
}

TEST(memory_is_accounted_for_whoever_frees_it)
{
    struct memory *memory = stack_memory(dut.stack);
    const size_t in_use = memory_in_use(memory);
    dut.ports[1].room = 0;
    for (size_t i = 0; i < 20; i++)
        queue(0, bridged(0, 1, i));
    lend();
    poll_workers();
    take_back();
    assert_true(memory_in_use(memory) > in_use);
    dut.ports[1].room = SIZE_MAX;
    dut_advance(0);
    assert_int_equal(dut_discard(), 20);
    for (size_t i = 0; i < WORKERS; i++) {
        switch_worker_free(workers[i]);
        workers[i] = switch_worker_new(dut.stack, &memory->allocator);
    }
    assert_int_equal(memory_in_use(memory), in_use);
}

static void note_firing(struct timer *timer)
{
    timer->deadline = 0;
}

TEST(a_timer_that_a_lent_driver_starts_fires_on_the_stack)
{
    struct timer timer = {.fire = note_firing};
    lend();
    timer_arm(&dut.ports[0].link.pool->runtime->timers, &timer, dut.now + SECOND);
    take_back();
    dut_advance(SECOND - 1);
    assert_int_equal(timer.deadline, dut.now + 1);
    dut_advance(1);
    assert_int_equal(timer.deadline, 0);
}

TEST(frames_between_two_pairs_keep_them_on_one_thread)
{
    dut_receive(1, bridged(1, 2, 0));
    assert_int_equal(stack_group_ports(dut.stack), 2);
    stack_assign_ports(dut.stack, 2);
    assert_true(stack_lend_ports(dut.stack, workers, 2));
    assert_ptr_equal(dut.ports[0].link.pool, dut.ports[3].link.pool);
    assert_ptr_not_equal(dut.ports[0].link.pool, dut.ports[4].link.pool);
    stack_take_back_ports(dut.stack, workers, 2);
}

TEST(a_busy_port_that_cannot_be_lent_keeps_the_switch_on_one_thread)
{
    struct link_driver other = lendable_driver;
    other.change_pool = NULL;
    dut.ports[3].device.driver = &other;
    assert_int_equal(stack_group_ports(dut.stack), 1);
    dut.ports[3].device.driver = &lendable_driver;
}

TEST(a_port_that_closes_leaves_no_trace_in_the_groups)
{
    assert_int_equal(stack_group_ports(dut.stack), WORKERS);
    stack_assign_ports(dut.stack, WORKERS);
    exchange(1);
    sheaf_link_close(dut.links[0]);
    sheaf_link_close(dut.links[3]);
    dut_advance(0);
    queue(4, routed(false));
    assert_true(stack_lend_ports(dut.stack, workers, WORKERS));
    assert_int_equal(poll_workers(), 0);
    stack_take_back_ports(dut.stack, workers, WORKERS);
    assert_bytes(dut_take(5), routed(true));
    assert_int_equal(stack_group_ports(dut.stack), 1);
}

#define WORKER_TEST(test) cmocka_unit_test_setup_teardown(test, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORKER_TEST(each_pair_gets_a_worker_which_forwards_without_the_stack),
        WORKER_TEST(an_exception_and_all_frames_after_it_wait_for_the_stack_in_order),
        WORKER_TEST(a_worker_leaves_a_stale_neighbour_to_the_stack),
        WORKER_TEST(a_flooded_frame_that_waits_is_not_shared_between_workers),
        WORKER_TEST(memory_is_accounted_for_whoever_frees_it),
        WORKER_TEST(a_timer_that_a_lent_driver_starts_fires_on_the_stack),
        WORKER_TEST(frames_between_two_pairs_keep_them_on_one_thread),
        WORKER_TEST(a_busy_port_that_cannot_be_lent_keeps_the_switch_on_one_thread),
        WORKER_TEST(a_port_that_closes_leaves_no_trace_in_the_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
