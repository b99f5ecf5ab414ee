/* A peer that is gone ends its connections at once, and sees nothing of its successor's. */
#include "peers/scene.h"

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
    const struct pair idle = scene_connect(survivor, victim);
    const struct pair talking = scene_connect(victim, survivor);
    const struct pair ended = scene_connect(victim, survivor);
    scene_run(400 * SECOND);
    say(talking.client, "last words");
    say(ended.client, "all");
    assert_int_equal(sheaf_shutdown(ended.client), 0);
    if (scene.topology >= BY_BRIDGE)
        scene_run(MILLISECOND); /* they had forgotten their neighbours' addresses */
    node_kill(&scene.hosts[victim]);
    if (is_replaced)
        scene_start_host(victim);
    scene_run(0);
    assert_int_equal(sheaf_socket_error(idle.client), -ECONNRESET);
    assert_reads(talking.server, "last words", -ECONNRESET);
    assert_reads(ended.server, "all", 0);

    /* As on Linux, it takes a write to learn more. */
    assert_int_equal(sheaf_socket_error(ended.server), 0);
    say(ended.server, "too late");
    assert_int_equal(sheaf_socket_error(ended.server), -ECONNRESET);
    if (is_replaced) {
        scene_run(2 * SECOND);
        scene_connect(survivor, victim);
    }
}

static void a_killed_peer_resets_its_connections_after_its_last_frames(void **state)
{
    (void)state;
    for (size_t round = 0; round < 4 * TOPOLOGIES; round++) {
        scene_start((enum topology)(round / 4), round % 4 == 1 || round % 4 == 2);
        kill_peer_of(round % 2, round / 2 % 2);
        scene_finish();
    }
}

static void a_peer_that_is_killed_while_stopped_is_gone_too(void **state)
{
    (void)state;
    for (enum topology topology = 0; topology < TOPOLOGIES; topology++) {
        scene_start(topology, false);
        const struct pair pair = scene_connect(0, 1);
        scene.hosts[1].is_stopped = true;
        say(pair.client, "hello");
        struct sheaf_socket *opening = scene_dial(0, 1);
        scene_run(100 * SECOND);
        node_kill(&scene.hosts[1]);
        scene_run(0);
        assert_int_equal(sheaf_socket_error(pair.client), -ECONNRESET);
        assert_int_equal(sheaf_socket_error(opening), -ECONNREFUSED);
        scene_finish();
    }
}

static void a_successor_may_use_the_same_port_at_once(void **state)
{
    (void)state;
    scene_start(BY_RUN_SLOTS, false);
    for (unsigned successor = 0; successor < 16; successor++) {
        struct sheaf_endpoint remote = {.port = PORT};
        struct pair pair = {0};
        assert_int_equal(sheaf_address_parse("10.0.0.1", &remote.address), 0);
        assert_int_equal(sheaf_socket_new(scene.hosts[1].stack, SHEAF_TCP, &pair.client), 0);
        assert_int_equal(sheaf_bind(pair.client, &(struct sheaf_endpoint){.port = 999}), 0);
        assert_int_equal(sheaf_connect(pair.client, &remote), 0);
        scene_run(MILLISECOND);
        assert_int_equal(sheaf_accept(scene.hosts[0].listener, &pair.server), 0);
        sheaf_close(pair.server);
        scene_run(MILLISECOND);
        sheaf_close(pair.client);
        node_kill(&scene.hosts[1]);
        scene_start_host(1);
        scene_run(200 * MILLISECOND);
    }
    scene_finish();
}

static void connections_outlive_a_switch_that_comes_back(void **state)
{
    (void)state;
    for (enum topology topology = BY_BRIDGE; topology <= BY_ROUTER; topology++) {
        scene_start(topology, false);
        const struct pair pair = scene_connect(0, 1);
        const struct pair orphaned = scene_connect(0, 2);
        node_kill(&scene.middle);
        node_kill(&scene.hosts[2]);
        say(pair.client, "meanwhile");
        scene_run(4 * SECOND);
        scene_start_switch();
        scene_start_host(2);
        scene_run(2 * SECOND);
        assert_reads(pair.server, "meanwhile", -EAGAIN);
        assert_int_equal(sheaf_socket_error(orphaned.client), -ECONNRESET);

        node_kill(&scene.middle);
        scene_run(0);
        scene.hosts[0].is_stopped = scene.hosts[1].is_stopped = true;
        scene_start_switch();
        scene_run(100 * SECOND);
        scene.hosts[0].is_stopped = scene.hosts[1].is_stopped = false;
        say(pair.client, "later");
        scene_run(10 * SECOND);
        assert_reads(pair.server, "later", -EAGAIN);

        node_kill(&scene.middle);
        scene_run(6 * SECOND);
        assert_int_equal(sheaf_socket_error(pair.client), -ECONNRESET);
        assert_int_equal(sheaf_socket_error(pair.server), -ECONNRESET);
        scene_finish();
    }
}

static void a_switch_floods_nothing_that_was_for_a_host_that_left(void **state)
{
    (void)state;
    scene_start(BY_BRIDGE, false);
    const struct pair pair = scene_connect(0, 1);
    const struct link_queue *bystander = stack_link(scene.hosts[2].links[0]);
    scene_run(1000 * SECOND);
    const uint64_t before = bystander->received.bytes;
    scene.hosts[0].is_stopped = true;
    node_kill(&scene.hosts[1]);
    scene_run(0);
    static const uint8_t secret[1000];
    assert_int_equal(sheaf_send(pair.client, secret, sizeof secret), sizeof secret);
    scene_run(0);
    assert_in_range(bystander->received.bytes - before, 0, sizeof secret - 1);
    scene_finish();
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
        scene_start(BY_RUN_SLOTS, false);
        void *first = keep_mapping(&scene.hosts[other]);
        char *buffer = sheaf_buffer_new(scene.hosts[survivor].links[0], 64 * KIB);
        assert_non_null(buffer);
        memcpy(buffer, "for the first", sizeof "for the first");
        say(scene_connect(survivor, other).client, "queued for the first");
        node_kill(&scene.hosts[other]);
        scene_start_host(other);
        scene_run(SECOND);

        void *second = keep_mapping(&scene.hosts[other]);
        const struct pair pair = scene_connect(survivor, other);
        assert_string_equal(buffer, "for the first");
        memcpy(buffer + 100, "for the second", sizeof "for the second");
        assert_int_equal(sheaf_post_write(pair.client, buffer + 100, 14, ignore, NULL), 0);
        scene_run(SECOND);
        assert_reads(pair.server, "for the second", -EAGAIN);
        assert_true(holds(first, "for the first") && holds(second, "for the second"));
        assert_false(holds(first, "for the second") || holds(second, "for the first"));
        munmap(first, SCANNED);
        munmap(second, SCANNED);
        scene_finish();
    }
}

static void a_backend_that_copied_for_one_frontend_shows_the_next_none_of_it(void **state)
{
    (void)state;
    scene_start(BY_RUN_SLOTS, false);
    node_kill(&scene.hosts[1]);
    scene.topology = BY_RECEIVE_RING;
    scene_start_host(1);
    scene_run(SECOND);
    static char long_text[4096] = "for the first";
    assert_int_equal(sheaf_send(scene_connect(0, 1).client, long_text, sizeof long_text),
                     sizeof long_text);
    node_kill(&scene.hosts[1]);
    scene.topology = BY_RUN_SLOTS;
    scene_start_host(1);
    scene_run(SECOND);
    void *second = keep_mapping(&scene.hosts[1]);
    assert_false(holds(second, long_text));
    munmap(second, SCANNED);
    scene_finish();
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
