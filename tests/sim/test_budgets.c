/* Tests what the stack promises about rate, memory, copies and fairness. */
#include "sim/testbed.h"

static void fill_gigabit(uint64_t round_trip, uint64_t congestion)
{
    const uint64_t bytes_a_second = GIGABIT / 8;
    const uint64_t interval = SECOND / 2;
    const struct port_plan path =
        testbed_path(round_trip, GIGABIT, bytes_a_second * round_trip / SECOND);
    struct testbed testbed;
    testbed_init(&testbed, &(struct node_plan){.unchecked = true}, &path);
    struct conversation_plan plan = testbed_upload(&testbed, UINT64_C(1) << 40, IO_PLAIN);
    plan.client.options[SHEAF_CONGESTION] = congestion;
    plan.server.reading.modes = IO_PEEK;
    const struct conversation *upload = testbed_start(&testbed, &plan);
    testbed_run_for(&testbed, SECOND - interval);
    for (unsigned i = 0; i < 6; i++) {
        const uint64_t before = upload->server.in.bytes;
        testbed_run_for(&testbed, interval);
        /* Headers take 4.4% of the wire, and count against us. */
        assert_in_range((upload->server.in.bytes - before) * SECOND / interval,
                        bytes_a_second * 9 / 10, bytes_a_second * 11 / 10);
    }
    testbed_finish(&testbed);
}

static void cubic_fills_a_gigabit_within_a_second(void **state)
{
    (void)state;
    fill_gigabit(22 * MILLISECOND, SHEAF_CUBIC);
    fill_gigabit(2 * MILLISECOND, SHEAF_CUBIC);
}

static void bbr_fills_a_gigabit_within_a_second(void **state)
{
    (void)state;
    fill_gigabit(22 * MILLISECOND, SHEAF_BBR);
    fill_gigabit(2 * MILLISECOND, SHEAF_BBR);
}

static void idle_connections_cost_a_kibibyte_at_most(void **state)
{
    (void)state;
    enum {
        COUNT = 10000
    };
    const struct port_plan path = testbed_path(100 * MICROSECOND, 0, 0);
    struct testbed testbed;
    testbed_init(&testbed, &(struct node_plan){.unchecked = true}, &path);
    const struct sheaf_endpoint server = {testbed.port->peer->ipv4, 80, 0};
    struct sheaf_socket *listener = NULL;
    assert_int_equal(sheaf_socket_new(testbed.server->stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &server), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    for (unsigned i = 0; i < COUNT; i++) {
        struct sheaf_socket *near = NULL;
        struct sheaf_socket *far = NULL;
        char byte = 'x';
        assert_int_equal(sheaf_socket_new(testbed.client->stack, SHEAF_TCP, &near), 0);
        assert_int_equal(sheaf_connect(near, &server), 0);
        assert_int_equal(sheaf_send(near, &byte, 1), 1);
        testbed_run_for(&testbed, MILLISECOND);
        assert_int_equal(sheaf_accept(listener, &far), 0);
        assert_int_equal(sheaf_recv(far, &byte, 1), 1);
        assert_int_equal(sheaf_send(far, &byte, 1), 1);
        testbed_run_for(&testbed, MILLISECOND);
        assert_int_equal(sheaf_recv(near, &byte, 1), 1);
    }
    testbed_run_for(&testbed, SECOND);
    assert_in_range((testbed.client->bytes - testbed.client->idle_bytes) / COUNT, 1, KIB);
    assert_in_range((testbed.server->bytes - testbed.server->idle_bytes) / COUNT, 1, KIB);
    testbed_finish(&testbed);
}

static uint64_t time_beside_sleepers(unsigned sleepers)
{
    const struct port_plan ring = testbed_ring(20 * MICROSECOND);
    struct testbed testbed;
    testbed_init(&testbed, &(struct node_plan){.paged = true}, &ring);
    struct conversation_plan plan = testbed_upload(&testbed, 2 * MIB, IO_PLAIN);
    plan.server.reading.delay = 10 * SECOND;
    plan.server.options[SHEAF_RECEIVE_BUFFER] = 2 * MIB; /* twice the ring */
    for (unsigned i = 0; i < sleepers; i++)
        testbed_start(&testbed, &plan);
    plan = testbed_upload(&testbed, 16 * MIB, IO_POSTED);
    const uint64_t time = testbed_complete(&testbed, testbed_start(&testbed, &plan));
    testbed_finish(&testbed);
    return time;
}

static void slow_readers_do_not_block_a_ring(void **state)
{
    (void)state;
    /* Less than the time for which a single frame may be borrowed. */
    assert_in_range(time_beside_sleepers(3), 1, time_beside_sleepers(0) + MILLISECOND);
}

static void send_greedily(const struct node_plan *node, const struct port_plan *path,
                          unsigned senders)
{
    struct testbed testbed;
    testbed_init(&testbed, node, path);
    struct conversation_plan plan = testbed_upload(&testbed, 16 * MIB / senders, IO_PLAIN);
    plan.service = service_new(testbed.server, 80, senders, plan.server.options);
    plan.client.options[SHEAF_SEND_BUFFER] = 16 * MIB;
    plan.client.writing.size = 16 * MIB;
    plan.client.writing.delay = 100 * MILLISECOND;
    for (unsigned i = 1; i < senders; i++)
        testbed_start(&testbed, &plan);
    assert_in_range(testbed_complete(&testbed, testbed_start(&testbed, &plan)), 1, 5 * SECOND);
    testbed_finish(&testbed);
}

/* Sending what is queued, and so freeing it, takes memory too. */
static void send_queues_leave_memory_to_send_with(void **state)
{
    (void)state;
    const struct port_plan path = testbed_path(MILLISECOND, 0, 0);
    send_greedily(&(struct node_plan){.memory_limit = MIB}, &path, 1);
    send_greedily(&(struct node_plan){.memory_limit = MIB}, &path, 128);
}

static void send_queues_leave_the_link_some_of_its_region(void **state)
{
    (void)state;
    struct port_plan ring = testbed_ring(100 * MICROSECOND);
    ring.segmentation = false;
    ring.ring.segments = 1;
    ring.ring.region_size = 512 * KIB;
    send_greedily(&(struct node_plan){.paged = true}, &ring, 4);
}

/* A ring sends nothing that is not in its region, so it must keep some for what it copies there. */
static void buffers_leave_the_link_some_of_its_region(void **state)
{
    (void)state;
    struct port_plan ring = testbed_ring(100 * MICROSECOND);
    ring.segmentation = false;
    ring.ring.segments = 1;
    ring.ring.region_size = 512 * KIB;
    struct testbed testbed;
    testbed_init(&testbed, &(struct node_plan){.paged = true}, &ring);
    size_t taken = 0;
    while (sheaf_buffer_new(testbed.port->link, SLOT_SIZE))
        taken += SLOT_SIZE;
    const struct conversation_plan plan = testbed_upload(&testbed, MIB, IO_POSTED);
    assert_in_range(testbed_complete(&testbed, testbed_start(&testbed, &plan)), 1, SECOND);
    assert_int_equal(taken, 384 * KIB);
    testbed_finish(&testbed);
}

static void assert_copies(const struct port_plan *path, enum io_mode writing, enum io_mode reading,
                          uint64_t copies)
{
    const uint64_t total = 8 * MIB;
    for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
        struct testbed testbed;
        testbed_init(&testbed, &(struct node_plan){.paged = true}, path);
        struct conversation_plan plan = testbed_upload(&testbed, total, writing);
        plan.server.reading.modes = reading;
        plan.ipv6 = ipv6;
        testbed_complete(&testbed, testbed_start(&testbed, &plan));
        /* The segment that completes the handshake comes before any read can be posted. */
        assert_in_range(node_stats(testbed.client).bytes_copied +
                            node_stats(testbed.server).bytes_copied,
                        copies * total, copies * total + (path->ring.slots ? 0 : path->mtu));
        testbed_finish(&testbed);
    }
}

static void ring_keeps_its_copy_budget(void **state)
{
    (void)state;
    const struct port_plan ring = testbed_ring(20 * MICROSECOND);
    assert_copies(&ring, IO_POSTED, IO_PEEK, 0);
    assert_copies(&ring, IO_POSTED, IO_POSTED, 1);
    assert_copies(&ring, IO_PLAIN, IO_PLAIN, 2);
}

/* A caller's frames are gone after the call, so what no posted read takes is copied to be kept. */
static void caller_link_keeps_its_copy_budget(void **state)
{
    (void)state;
    const struct port_plan path = testbed_path(MILLISECOND, 0, 0);
    assert_copies(&path, IO_POSTED, IO_PEEK, 1);
    assert_copies(&path, IO_POSTED, IO_POSTED, 1);
    assert_copies(&path, IO_PLAIN, IO_PLAIN, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cubic_fills_a_gigabit_within_a_second),
        cmocka_unit_test(bbr_fills_a_gigabit_within_a_second),
        cmocka_unit_test(idle_connections_cost_a_kibibyte_at_most),
        cmocka_unit_test(slow_readers_do_not_block_a_ring),
        cmocka_unit_test(send_queues_leave_memory_to_send_with),
        cmocka_unit_test(send_queues_leave_the_link_some_of_its_region),
        cmocka_unit_test(buffers_leave_the_link_some_of_its_region),
        cmocka_unit_test(ring_keeps_its_copy_budget),
        cmocka_unit_test(caller_link_keeps_its_copy_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
