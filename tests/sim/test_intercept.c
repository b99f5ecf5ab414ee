/* Tests intercepted connections on a wire that loses their handshakes. */
#include "sim/testbed.h"

#define CONVERSATIONS 60

static void admitted_connections_survive_lost_handshakes(void **state)
{
    (void)state;
    struct port_plan path = testbed_path(2 * MILLISECOND, 0, 0);
    path.wire.syn_loss = 15 * PERCENT;
    path.wire.loss = 3 * PERCENT;
    struct testbed testbed;
    testbed_init(&testbed, &(struct node_plan){0}, &path);
    struct service *service = service_new_intercepting(testbed.server, 80, 1);
    const struct conversation *conversations[CONVERSATIONS];
    for (size_t i = 0; i < CONVERSATIONS; i++) {
        struct conversation_plan plan =
            testbed_upload(&testbed, 20 * KIB, i % 2 ? IO_POSTED : IO_PLAIN);
        plan.service = service;
        plan.ipv6 = i % 3 == 0;
        plan.server.total = 10 * KIB;
        plan.server.eager = i % 4 < 2;
        conversations[i] = testbed_start(&testbed, &plan);
    }
    for (size_t i = 0; i < CONVERSATIONS; i++) {
        testbed_complete(&testbed, conversations[i]);
        assert_int_equal(conversations[i]->client.in.bytes, 10 * KIB);
    }
    assert_int_equal(node_counter(testbed.server, "tcp_cookies_sent"), 0);
    testbed_finish(&testbed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(admitted_connections_survive_lost_handshakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
