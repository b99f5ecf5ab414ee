/* Tests that a stopped peer keeps its connections, on every topology and in every phase. */
#include "peers/testbed.h"

#include <errno.h>

#include "api/sockets.h"

#define PAUSE (2000 * SECOND) /* over twice TCP's longest time-out */
#define TRANSFER (4 * MIB)

static uint8_t sent[TRANSFER];
static uint8_t received[TRANSFER];

static struct sheaf_tcp_info info_of(const struct sheaf_socket *socket)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    assert_int_equal(sheaf_tcp_info(socket, &info), 0);
    return info;
}

static void record_result(const struct sheaf_completion *completion, void *result)
{
    *(ptrdiff_t *)result = completion->result;
}

static void keep_alive(struct sheaf_socket *socket)
{
    assert_int_equal(sheaf_set_option(socket, SHEAF_KEEPALIVE, 30 * SECOND), 0);
    assert_int_equal(sheaf_set_option(socket, SHEAF_KEEPALIVE_INTERVAL, SECOND), 0);
    assert_int_equal(sheaf_set_option(socket, SHEAF_KEEPALIVE_PROBES, 1), 0);
}

static void receive_within(struct sheaf_socket *socket, size_t length, uint64_t limit)
{
    const uint64_t deadline = testbed.now + limit;
    for (size_t done = 0; done < length;) {
        const ptrdiff_t got = sheaf_recv(socket, received + done, length - done);
        assert_true(got > 0 || (got == -EAGAIN && testbed.now < deadline));
        done += got > 0 ? (size_t)got : 0;
        testbed_run(got > 0 ? 0 : MILLISECOND);
    }
    assert_memory_equal(received, sent, length);
}

static void outlast_pause(size_t from, size_t to, struct node *stopped)
{
    const struct pair busy = testbed_connect(from, to);
    const struct pair idle = testbed_connect(from, to);
    const struct pair closing = testbed_connect(from, to);
    ptrdiff_t written = 0;
    keep_alive(idle.client);
    assert_int_equal(sheaf_post_write(busy.client, sent, TRANSFER, record_result, &written), 0);
    testbed_run(10 * MILLISECOND);
    receive_within(busy.server, 1, SECOND);
    assert_int_equal(sheaf_recv(busy.server, received + 1, 200 * KIB), 200 * KIB);
    assert_int_equal(sheaf_send(closing.client, sent, 100), 100);
    sheaf_close(closing.client);
    stopped->is_stopped = true;
    struct sheaf_socket *opening = testbed_start_connect(from, to);

    testbed_run(PAUSE);
    assert_true(stack_peer_is_paused(busy.client));
    assert_in_range(info_of(busy.client).timeouts, 0, 2);
    stopped->is_stopped = false;
    receive_within(closing.server, 100, SECOND);
    testbed_run(SECOND);
    assert_false(stack_peer_is_paused(busy.client));
    assert_string_equal(info_of(opening).state, "ESTABLISHED");
    assert_int_equal(sheaf_recv(closing.server, received, 1), 0);
    assert_int_equal(sheaf_send(idle.client, sent, 10), 10);
    receive_within(idle.server, 10, SECOND);
    for (size_t done = 1 + 200 * KIB; done < TRANSFER; testbed_run(MILLISECOND)) {
        const ptrdiff_t got = sheaf_recv(busy.server, received + done, TRANSFER - done);
        assert_true(got > 0 || got == -EAGAIN);
        assert_true(got < 0 || memcmp(received + done, sent + done, (size_t)got) == 0);
        done += got > 0 ? (size_t)got : 0;
    }
    testbed_run(SECOND);
    assert_int_equal(written, TRANSFER);
}

static void either_end_may_stop(void **state)
{
    (void)state;
    for (enum topology topology = 0; topology < TOPOLOGIES; topology++) {
        for (size_t stopped = 0; stopped < 2; stopped++) {
            testbed_start(topology, stopped == 1);
            outlast_pause(!stopped, stopped, &testbed.hosts[stopped]);
            testbed_finish();
        }
    }
}

static void the_switch_may_stop(void **state)
{
    (void)state;
    testbed_start(BY_BRIDGE, false);
    outlast_pause(0, 1, &testbed.switch_node);
    testbed_finish();
}

static void a_new_client_may_connect_to_a_stopped_host(void **state)
{
    (void)state;
    for (size_t round = 0; round < 2 * TOPOLOGIES; round++) {
        testbed_start((enum topology)(round / 2), round % 2);
        testbed.hosts[1].is_stopped = true;
        struct sheaf_socket *socket = testbed_start_connect(0, 1);
        testbed_run(200 * SECOND);
        testbed.hosts[1].is_stopped = false;
        testbed_run(1100 * MILLISECOND);
        assert_string_equal(info_of(socket).state, "ESTABLISHED");
        testbed_finish();
    }
}

static void both_ends_may_stop_with_frames_under_way(void **state)
{
    (void)state;
    testbed_start(BY_RUN_SLOTS, false);
    const struct pair pair = testbed_connect(0, 1);
    assert_int_equal(sheaf_send(pair.client, sent, 1000), 1000);
    testbed.now += PAUSE;
    testbed.hosts[1].is_stopped = true;
    testbed_run(SECOND);
    testbed.hosts[1].is_stopped = false;
    receive_within(pair.server, 1000, SECOND);
    assert_int_equal(sheaf_socket_error(pair.client), 0);
    testbed_finish();
}

static void the_applications_own_time_out_holds(void **state)
{
    (void)state;
    testbed_start(BY_RUN_SLOTS, false);
    const struct pair pair = testbed_connect(0, 1);
    assert_int_equal(sheaf_set_option(pair.client, SHEAF_USER_TIMEOUT, 30 * SECOND), 0);
    testbed.hosts[1].is_stopped = true;
    assert_int_equal(sheaf_send(pair.client, sent, 1), 1);
    testbed_run(29 * SECOND);
    assert_int_equal(sheaf_socket_error(pair.client), 0);
    testbed_run(2 * SECOND);
    assert_int_equal(sheaf_socket_error(pair.client), -ETIMEDOUT);
    testbed_finish();
}

static void a_stopped_host_extends_no_other_hosts_timeout(void **state)
{
    (void)state;
    testbed_start(BY_BRIDGE, false);
    const struct pair pair = testbed_connect(0, 1);
    testbed.hosts[1].is_stopped = true;
    assert_int_equal(sheaf_send(pair.client, sent, 1), 1);
    struct sheaf_socket *to_nobody = testbed_start_connect(0, 50);
    testbed_run(4 * SECOND);
    assert_int_equal(sheaf_socket_error(to_nobody), -EHOSTUNREACH);
    const struct pair healthy = testbed_connect(0, 2);
    assert_false(stack_peer_is_paused(healthy.client));
    assert_true(stack_peer_is_paused(pair.client));
    testbed_finish();
}

static void a_frontend_that_stops_in_its_handshake_gives_way_to_the_next(void **state)
{
    (void)state;
    testbed_start(BY_RUN_SLOTS, false);
    node_kill(&testbed.hosts[1]);
    testbed_run(0);
    testbed_start_host(1);
    testbed.hosts[1].is_stopped = true;
    testbed_run(SECOND);
    testbed_start_host(2);
    testbed_run(SECOND);
    testbed_connect(2, 0);
    node_kill(&testbed.hosts[2]);
    testbed.hosts[1].is_stopped = false;
    testbed_run(SECOND);
    testbed_connect(1, 0);
    testbed_finish();
}

int main(void)
{
    for (size_t i = 0; i < TRANSFER; i++)
        sent[i] = (uint8_t)(i ^ i >> 8 ^ i >> 16);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_end_may_stop),
        cmocka_unit_test(the_switch_may_stop),
        cmocka_unit_test(a_new_client_may_connect_to_a_stopped_host),
        cmocka_unit_test(both_ends_may_stop_with_frames_under_way),
        cmocka_unit_test(the_applications_own_time_out_holds),
        cmocka_unit_test(a_stopped_host_extends_no_other_hosts_timeout),
        cmocka_unit_test(a_frontend_that_stops_in_its_handshake_gives_way_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
