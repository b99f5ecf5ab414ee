/* Tests what direct placement and coalescing achieve between two whole stacks. */
#include "sim/testbed.h"

#define TOTAL (8 * MIB)

static struct port_plan device_path(bool cuts)
{
    struct port_plan plan = testbed_path(100 * MICROSECOND, 0, 0);
    plan.device = true;
    plan.wire.cuts = cuts;
    return plan;
}

static void a_posted_read_on_a_device_costs_no_copy(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 8; variant++) {
        struct port_plan path = device_path(variant & 1);
        path.bare_ip = variant & 2;
        struct testbed testbed;
        testbed_init(&testbed, &(struct node_plan){0}, &path);
        struct conversation_plan plan = testbed_upload(&testbed, TOTAL, IO_POSTED);
        plan.ipv6 = variant & 4;
        plan.server.reading.size = 512 * KIB;
        testbed_complete(&testbed, testbed_start(&testbed, &plan));
        /* Sizes are drawn, so now and then two reads are too short for a large frame. */
        const struct sheaf_stats stats = node_stats(testbed.server);
        assert_in_range(stats.bytes_copied, 0, path.wire.cuts ? TOTAL / 100 : TOTAL / 5);
        assert_in_range(node_counter(testbed.server, "bytes_landed") + stats.bytes_copied, TOTAL,
                        TOTAL + TOTAL / 100);
        assert_int_equal(node_counter(testbed.server, "aim_misses"), 0);
        testbed_finish(&testbed);
    }
}

/* Without placement each byte costs one copy. A rescued one costs another, and a wipe. */
static void interleaved_streams_cost_no_more_than_without_placement(void **state)
{
    (void)state;
    for (unsigned streams = 2; streams <= 32; streams *= 4) {
        struct port_plan path = device_path(false);
        path.wire.rate = GIGABIT;
        path.wire.queue = 16 * MIB;
        struct testbed testbed;
        testbed_init(&testbed, &(struct node_plan){.unchecked = true}, &path);
        struct conversation_plan plan = testbed_upload(&testbed, 2 * TOTAL / streams, IO_POSTED);
        plan.client.writing.size = 16 * KIB;
        plan.client.writing.depth = 1;
        for (unsigned i = 1; i < streams; i++)
            testbed_start(&testbed, &plan);
        testbed_complete(&testbed, testbed_start(&testbed, &plan));
        assert_in_range(node_counter(testbed.server, "copy.place"), TOTAL / 2, 2 * TOTAL);
        assert_in_range(2 * node_counter(testbed.server, "copy.rescue"), 0,
                        node_counter(testbed.server, "bytes_landed") + 2 * TOTAL / 100);
        testbed_finish(&testbed);
    }
}

static void only_links_without_segmentation_coalesce(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        struct port_plan path = device_path(true);
        path.segmentation = path.checksum = variant & 1;
        path.device = variant & 2;
        struct testbed testbed;
        testbed_init(&testbed, &(struct node_plan){0}, &path);
        testbed_complete(
            &testbed, testbed_start(&testbed, (struct conversation_plan[]){
                                                  testbed_upload(&testbed, TOTAL / 4, IO_PLAIN)}));
        const uint64_t frames = node_stats(testbed.server).frames_received;
        const uint64_t joined = node_counter(testbed.server, "segments_coalesced");
        if (path.segmentation)
            assert_int_equal(joined, 0);
        else
            assert_in_range(joined, frames / 2, frames);
        testbed_finish(&testbed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_posted_read_on_a_device_costs_no_copy),
        cmocka_unit_test(interleaved_streams_cost_no_more_than_without_placement),
        cmocka_unit_test(only_links_without_segmentation_coalesce),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
