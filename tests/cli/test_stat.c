/* The server of `sheaf stat` with stacks that come and go, read by the client on another thread. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/stat/report.h"
#include "stat/server.h"
#include "support/check.h"

#define STACKS 3
#define PORT 7
#define PAIRS 700
#define TIMEOUT (60 * SECOND)

struct fixture {
    struct sheaf_loop *loop;
    struct stat_server *server;
    struct sheaf_stack *stacks[STACKS];
    struct stat_source sources[STACKS];

    atomic_bool has_read;
    struct stat_client client;
    struct stat_totals totals;
    struct stat_list links;
    struct stat_list connections;
};

static int set_up(void **state)
{
    struct fixture *fixture = test_calloc(1, sizeof *fixture);
    assert_int_equal(sheaf_loop_new(&fixture->loop), 0);
    assert_int_equal(stat_server_new(fixture->loop, &fixture->server), 0);
    for (size_t i = 0; i < STACKS; i++) {
        struct sheaf_link *link = NULL;
        assert_int_equal(sheaf_loop_new_stack(fixture->loop, NULL, &fixture->stacks[i]), 0);
        assert_int_equal(sheaf_link_open(fixture->stacks[i], "loop", &link, NULL), 0);
        stat_server_add(fixture->server, &fixture->sources[i], fixture->stacks[i]);
    }
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    stat_server_free(fixture->server);
    sheaf_loop_free(fixture->loop);
    free(fixture->links.items);
    free(fixture->connections.items);
    test_free(fixture);
    return 0;
}

static void *read_all(void *context)
{
    struct fixture *fixture = context;
    struct stat_client *client = &fixture->client;
    if (stat_client_open(client, getpid()) && stat_client_totals(client, &fixture->totals) &&
        stat_client_links(client, &fixture->links))
        stat_client_connections(client, &fixture->connections);
    stat_client_close(client);
    fixture->has_read = true;
    return NULL;
}

static void read_stats(struct fixture *fixture)
{
    pthread_t reader;
    fixture->has_read = false;
    assert_int_equal(pthread_create(&reader, NULL, read_all, fixture), 0);
    while (!fixture->has_read)
        sheaf_loop_run(fixture->loop, sheaf_now() + MILLISECOND);
    assert_int_equal(pthread_join(reader, NULL), 0);
    assert_string_equal(fixture->client.error.text, "");
    assert_false(fixture->client.ended);
}

static void connect_pairs(struct fixture *fixture, struct sheaf_stack *stack, unsigned count)
{
    const uint64_t deadline = sheaf_now() + TIMEOUT;
    struct sheaf_endpoint endpoint = {.port = PORT};
    struct sheaf_socket *listener = NULL;
    struct sheaf_socket *socket = NULL;
    assert_int_equal(sheaf_address_parse("127.0.0.1", &endpoint.address), 0);
    assert_int_equal(sheaf_socket_new(stack, SHEAF_TCP, &listener), 0);
    assert_int_equal(sheaf_bind(listener, &endpoint), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(sheaf_socket_new(stack, SHEAF_TCP, &socket), 0);
        assert_int_equal(sheaf_connect(socket, &endpoint), 0);
        while (sheaf_accept(listener, &socket) < 0)
            assert_int_not_equal(sheaf_loop_run(fixture->loop, deadline), 0);
    }
}

static void each_connection_of_each_stack_is_listed_once(void **state)
{
    struct fixture *fixture = *state;
    connect_pairs(fixture, fixture->stacks[0], PAIRS);
    connect_pairs(fixture, fixture->stacks[2], 1);
    read_stats(fixture);
    assert_int_equal(fixture->totals.connections, 2 * PAIRS + 2);
    assert_int_equal(fixture->connections.count, 2 * PAIRS + 2);
    const struct stat_connection *listed = fixture->connections.items;
    for (size_t i = 1; i < fixture->connections.count; i++) {
        const struct stat_connection *before = &listed[i - 1];
        assert_int_equal(listed[i].stack, i / 2 < PAIRS ? 1 : 3);
        assert_string_equal(listed[i].state, "ESTABLISHED");
        assert_true(listed[i].stack > before->stack || listed[i].local.port > before->local.port ||
                    listed[i].remote.port > before->remote.port);
    }
}

static int discard(void *context, const struct sheaf_frame *frame)
{
    (void)context;
    (void)frame;
    return 0;
}

static void more_links_than_fit_one_answer_are_listed(void **state)
{
    struct fixture *fixture = *state;
    const struct sheaf_link_options options = {.size = sizeof options, .transmit = discard};
    const size_t added = (size_t)2 * STAT_LINKS_AT_ONCE - 1;
    struct sheaf_link *link = NULL;
    for (size_t i = 0; i < added; i++)
        assert_int_equal(sheaf_link_new(fixture->stacks[0], &options, &link), 0);
    read_stats(fixture);
    const struct stat_link *listed = fixture->links.items;
    assert_int_equal(fixture->links.count, added + STACKS);
    for (size_t i = 1; i <= added; i++)
        assert_true(listed[i].stack == 1 && listed[i].index > listed[i - 1].index);
    assert_int_equal(listed[added + 1].stack, 2);
    assert_string_equal(listed[added + 1].name, "loop");
}

static void the_counts_of_a_stack_outlast_it(void **state)
{
    struct fixture *fixture = *state;
    connect_pairs(fixture, fixture->stacks[1], 2);
    read_stats(fixture);
    const struct stat_totals before = fixture->totals;
    connect_pairs(fixture, fixture->stacks[0], 1);
    for (size_t i = 0; i < 2; i++) {
        stat_server_remove(fixture->server, &fixture->sources[i]);
        sheaf_stack_free(fixture->stacks[i]);
    }
    read_stats(fixture);
    struct stat_report report;
    stat_report_between(&report, &before, &fixture->totals);
    assert_int_equal(report.sent.frames, 3);
    assert_in_range(report.received.bytes, 3 * 40, 3 * 80);
    assert_int_equal(report.connection_count, 0);
    assert_true(report.memory < before.stats.memory_used / 2);
    assert_int_equal(fixture->links.count, 1);
    assert_int_equal(((const struct stat_link *)fixture->links.items)->stack, 3);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_connection_of_each_stack_is_listed_once),
        TEST(more_links_than_fit_one_answer_are_listed),
        TEST(the_counts_of_a_stack_outlast_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
