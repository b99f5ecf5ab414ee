/* Tests that a vanished peer's connections end at once, and it sees nothing of its successor. */
#include "peers/testbed.h"

#include <errno.h>
#include <sys/mman.h>

#include "drivers/netif/netif.h"

#define SCANNED (8 * MIB)

static char text[64];

static void assert_reads(struct sheaf_socket *socket, const char *expected, ptrdiff_t then)
{
    assert_int_equal(sheaf_recv(socket, text, sizeof text), strlen(expected));
    assert_memory_equal(text, expected, strlen(expected));
    assert_int_equal(sheaf_recv(socket, text, sizeof text), then);
}

static void say(struct sheaf_socket *socket, const char *words)
{
    assert_int_equal(sheaf_send(socket, words, strlen(words)), strlen(words));
}

static void kill_peer_of(size_t survivor, bool is_replaced)
{
    const size_t victim = !survivor;
    const struct pair idle = testbed_connect(survivor, victim);
    const struct pair active = testbed_connect(victim, survivor);
    const struct pair ended = testbed_connect(victim, survivor);
    testbed_run(400 * SECOND);
    say(active.client, "last words");
    say(ended.client, "all");
    assert_int_equal(sheaf_shutdown(ended.client), 0);
    if (testbed.topology >= BY_BRIDGE)
        testbed_run(MILLISECOND); /* they had forgotten their neighbours' addresses */
    node_kill(&testbed.hosts[victim]);
    if (is_replaced)
        testbed_start_host(victim);
    testbed_run(0);
    assert_int_equal(sheaf_socket_error(idle.client), -ECONNRESET);
    assert_reads(active.server, "last words", -ECONNRESET);
    assert_reads(ended.server, "all", 0);

    /* As on Linux, it takes a write to learn more. */
    assert_int_equal(sheaf_socket_error(ended.server), 0);
    say(ended.server, "too late");
    assert_int_equal(sheaf_socket_error(ended.server), -ECONNRESET);
    if (is_replaced) {
        testbed_run(2 * SECOND);
        testbed_connect(survivor, victim);
    }
}

static void a_killed_peer_resets_its_connections_after_its_last_frames(void **state)
{
    (void)state;
    for (size_t round = 0; round < 4 * TOPOLOGIES; round++) {
        testbed_start((enum topology)(round / 4), round % 4 == 1 || round % 4 == 2);
        kill_peer_of(round % 2, round / 2 % 2);
        testbed_finish();
    }
}

static void a_peer_that_is_killed_while_stopped_is_gone_too(void **state)
{
    (void)state;
    for (enum topology topology = 0; topology < TOPOLOGIES; topology++) {
        testbed_start(topology, false);
        const struct pair pair = testbed_connect(0, 1);
        testbed.hosts[1].is_stopped = true;
        say(pair.client, "hello");
        struct sheaf_socket *opening = testbed_start_connect(0, 1);
        testbed_run(100 * SECOND);
        node_kill(&testbed.hosts[1]);
        testbed_run(0);
        assert_int_equal(sheaf_socket_error(pair.client), -ECONNRESET);
        assert_int_equal(sheaf_socket_error(opening), -ECONNREFUSED);
        testbed_finish();
    }
}

static void a_successor_may_use_the_same_port_at_once(void **state)
{
    (void)state;
    testbed_start(BY_RUN_SLOTS, false);
    for (unsigned successor = 0; successor < 16; successor++) {
        struct sheaf_endpoint remote = {.port = PORT};
        struct pair pair = {0};
        assert_int_equal(sheaf_address_parse("10.0.0.1", &remote.address), 0);
        assert_int_equal(sheaf_socket_new(testbed.hosts[1].stack, SHEAF_TCP, &pair.client), 0);
        assert_int_equal(sheaf_bind(pair.client, &(struct sheaf_endpoint){.port = 999}), 0);
        assert_int_equal(sheaf_connect(pair.client, &remote), 0);
        testbed_run(MILLISECOND);
        assert_int_equal(sheaf_accept(testbed.hosts[0].listener, &pair.server), 0);
        sheaf_close(pair.server);
        testbed_run(MILLISECOND);
        sheaf_close(pair.client);
        node_kill(&testbed.hosts[1]);
        testbed_start_host(1);
        testbed_run(200 * MILLISECOND);
    }
    testbed_finish();
}

static void connections_outlive_a_switch_that_comes_back(void **state)
{
    (void)state;
    for (enum topology topology = BY_BRIDGE; topology <= BY_ROUTER; topology++) {
        testbed_start(topology, false);
        const struct pair pair = testbed_connect(0, 1);
        const struct pair orphaned = testbed_connect(0, 2);
        node_kill(&testbed.switch_node);
        node_kill(&testbed.hosts[2]);
        say(pair.client, "meanwhile");
        testbed_run(4 * SECOND);
        testbed_start_switch();
        testbed_start_host(2);
        testbed_run(2 * SECOND);
        assert_reads(pair.server, "meanwhile", -EAGAIN);
        assert_int_equal(sheaf_socket_error(orphaned.client), -ECONNRESET);

        node_kill(&testbed.switch_node);
        testbed_run(0);
        testbed.hosts[0].is_stopped = testbed.hosts[1].is_stopped = true;
        testbed_start_switch();
        testbed_run(100 * SECOND);
        testbed.hosts[0].is_stopped = testbed.hosts[1].is_stopped = false;
        say(pair.client, "later");
        testbed_run(10 * SECOND);
        assert_reads(pair.server, "later", -EAGAIN);

        node_kill(&testbed.switch_node);
        testbed_run(6 * SECOND);
        assert_int_equal(sheaf_socket_error(pair.client), -ECONNRESET);
        assert_int_equal(sheaf_socket_error(pair.server), -ECONNRESET);
        testbed_finish();
    }
}

static void a_switch_floods_nothing_that_was_for_a_host_that_left(void **state)
{
    (void)state;
    testbed_start(BY_BRIDGE, false);
    const struct pair pair = testbed_connect(0, 1);
    const struct link_queue *bystander = stack_link(testbed.hosts[2].links[0]);
    testbed_run(1000 * SECOND);
    const uint64_t before = bystander->received.bytes;
    testbed.hosts[0].is_stopped = true;
    node_kill(&testbed.hosts[1]);
    testbed_run(0);
    static const uint8_t secret[1000];
    assert_int_equal(sheaf_send(pair.client, secret, sizeof secret), sizeof secret);
    testbed_run(0);
    assert_in_range(bystander->received.bytes - before, 0, sizeof secret - 1);
    testbed_finish();
}

/* A second mapping of what a ring's peer can read, which outlasts its link. */
static void *keep_mapping(const struct node *peer)
{
    const struct netif *netif = CONTAINER_OF(stack_link(peer->links[0]), struct netif, link);
    void *kept = mremap(netif->connection.space->peer_region.data, 0, SCANNED, MREMAP_MAYMOVE);
    assert_true(kept != MAP_FAILED);
    return kept;
}

static bool holds(const void *mapping, const char *words)
{
    return memmem(mapping, SCANNED, words, strlen(words)) != NULL;
}

static void ignore(const struct sheaf_completion *completion, void *context)
{
    (void)completion;
    (void)context;
}

static void a_former_peer_sees_nothing_of_the_next(void **state)
{
    (void)state;
    for (size_t survivor = 0; survivor < 2; survivor++) {
        const size_t other = !survivor;
        testbed_start(BY_RUN_SLOTS, false);
        void *first = keep_mapping(&testbed.hosts[other]);
        char *buffer = sheaf_buffer_new(testbed.hosts[survivor].links[0], 64 * KIB);
        assert_non_null(buffer);
        memcpy(buffer, "for the first", sizeof "for the first");
        say(testbed_connect(survivor, other).client, "queued for the first");
        node_kill(&testbed.hosts[other]);
        testbed_start_host(other);
        testbed_run(SECOND);

        void *second = keep_mapping(&testbed.hosts[other]);
        const struct pair pair = testbed_connect(survivor, other);
        assert_string_equal(buffer, "for the first");
        memcpy(buffer + 100, "for the second", sizeof "for the second");
        assert_int_equal(sheaf_post_write(pair.client, buffer + 100, 14, ignore, NULL), 0);
        testbed_run(SECOND);
        assert_reads(pair.server, "for the second", -EAGAIN);
        assert_true(holds(first, "for the first") && holds(second, "for the second"));
        assert_false(holds(first, "for the second") || holds(second, "for the first"));
        munmap(first, SCANNED);
        munmap(second, SCANNED);
        testbed_finish();
    }
}

static void a_backend_that_copied_for_one_frontend_shows_the_next_none_of_it(void **state)
{
    (void)state;
    testbed_start(BY_RUN_SLOTS, false);
    node_kill(&testbed.hosts[1]);
    testbed.topology = BY_RECEIVE_RING;
    testbed_start_host(1);
    testbed_run(SECOND);
    static char long_text[4096] = "for the first";
    assert_int_equal(sheaf_send(testbed_connect(0, 1).client, long_text, sizeof long_text),
                     sizeof long_text);
    node_kill(&testbed.hosts[1]);
    testbed.topology = BY_RUN_SLOTS;
    testbed_start_host(1);
    testbed_run(SECOND);
    void *second = keep_mapping(&testbed.hosts[1]);
    assert_false(holds(second, long_text));
    munmap(second, SCANNED);
    testbed_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_peer_resets_its_connections_after_its_last_frames),
        cmocka_unit_test(a_peer_that_is_killed_while_stopped_is_gone_too),
        cmocka_unit_test(a_successor_may_use_the_same_port_at_once),
        cmocka_unit_test(connections_outlive_a_switch_that_comes_back),
        cmocka_unit_test(a_switch_floods_nothing_that_was_for_a_host_that_left),
        cmocka_unit_test(a_former_peer_sees_nothing_of_the_next),
        cmocka_unit_test(a_backend_that_copied_for_one_frontend_shows_the_next_none_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
