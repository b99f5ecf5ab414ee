#include "sim/testbed.h"

#include <stdlib.h>

static void check(const struct testbed *testbed)
{
    if (world_failed(&testbed->world))
        fail_msg("%s", testbed->world.failure);
}

void testbed_init(struct testbed *testbed, const struct node_plan *node,
                  const struct port_plan *port)
{
    world_init(&testbed->world, 1);
    testbed->world.verbose = getenv("SIM_VERBOSE") != NULL;
    testbed->services = 0;
    testbed->client = node_new(&testbed->world, node);
    testbed->server = node_new(&testbed->world, node);
    testbed->port = ports_join((struct node *[]){testbed->client, testbed->server},
                               (const struct port_plan[]){*port, *port}, 0);
}

struct port_plan testbed_path(uint64_t round_trip, uint64_t rate, size_t queue)
{
    return (struct port_plan){
        .mtu = 1500,
        .checksum = true,
        .segmentation = true,
        .wire = {.delay = round_trip / 2, .rate = rate, .queue = queue, .cuts = true},
    };
}

struct port_plan testbed_ring(uint64_t round_trip)
{
    struct port_plan plan = testbed_path(round_trip, 0, 0);
    plan.wire.cuts = false;
    plan.ring = (struct ring_plan){.slots = 256, .segments = 18, .hold_time = round_trip};
    return plan;
}

struct conversation_plan testbed_upload(const struct testbed *testbed, uint64_t total,
                                        enum io_mode io_mode)
{
    const struct io_plan writing = {.modes = io_mode, .size = 128 * KIB, .depth = 128};
    /* Each call gets a fresh buffer, and under ASan a large one is slow to make. */
    const size_t read_size = io_mode == IO_POSTED ? 128 * KIB : 8 * KIB;
    const struct io_plan reading = {.modes = io_mode, .size = read_size, .depth = 2};
    return (struct conversation_plan){
        .port = testbed->port,
        .client = {.total = total, .writing = writing, .reading = reading},
        .server = {.writing = writing, .reading = reading, .ending = END_FOLLOW},
    };
}

struct conversation *testbed_start(struct testbed *testbed, const struct conversation_plan *plan)
{
    struct conversation_plan served = *plan;
    if (!served.service)
        served.service = service_new(testbed->server, (uint16_t)(80 + testbed->services++), 128,
                                     plan->server.options);
    return conversation_new(&served);
}

void testbed_run_for(struct testbed *testbed, uint64_t duration)
{
    world_run_for(&testbed->world, duration);
    check(testbed);
}

uint64_t testbed_complete(struct testbed *testbed, const struct conversation *upload)
{
    world_run_applications(&testbed->world);
    check(testbed);
    assert_false(upload->broken);
    assert_true(upload->server.in.ended);
    assert_int_equal(upload->server.in.bytes, upload->client.app_plan.total);
    return upload->server.ended_at - upload->started_at;
}

void testbed_finish(struct testbed *testbed)
{
    world_finish(&testbed->world);
    check(testbed);
}
