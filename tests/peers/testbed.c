#include "peers/testbed.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/stack.h"
#include "api/switch.h"
#include "drivers/netif/ring_link.h"
#include "drivers/stream/stream.h"

#define HOSTS (NODES_MAX - 1)

struct testbed testbed;

static uint64_t read_clock(void *context)
{
    (void)context;
    return testbed.now;
}

static void node_start(struct node *node)
{
    static uint8_t stacks_made;
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .clock = read_clock,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = &testbed.heap,
                                                .entropy = {1, ++stacks_made}};
    assert_int_equal(poller_new(&node->poller), 0);
    assert_int_equal(sheaf_stack_new(&options, &node->stack), 0);
}

static struct sheaf_link *open_link(const struct node *node, size_t number, bool listens)
{
    char path[64];
    (void)snprintf(path, sizeof path, "%s/%zu", testbed.folder, number);
    const struct link_settings settings = {
        .scatter_gather = true, .segmentation = true, .checksum = true};
    const struct ring_settings ring = {.path = path,
                                       .listen = listens,
                                       .receive_copy = testbed.topology == BY_RECEIVE_RING ||
                                                       testbed.topology == BY_STANDARD_RING,
                                       .page_slots = testbed.topology == BY_STANDARD_RING};
    const struct unix_connector_settings place = {.path = path, .connects = !listens};
    struct pool *pool = stack_pool(node->stack);
    struct sheaf_error error;
    struct link_queue *driver = NULL;
    struct sheaf_link *link = NULL;
    assert_int_equal(testbed.topology == BY_STREAM
                         ? stream_link_open(pool, node->poller, &place, &settings, &driver, &error)
                         : ring_link_open(pool, node->poller, &ring, &settings, &driver, &error),
                     0);
    assert_int_equal(stack_attach(node->stack, driver, &link), 0);
    return link;
}

/* Behind a router each host has a network of its own. */
static struct sheaf_address address_of(size_t host, size_t last)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    struct sheaf_address address;
    (void)snprintf(text, sizeof text, testbed.is_ipv6 ? "fd00:%zu::%zu" : "10.0.%zu.%zu",
                   testbed.topology == BY_ROUTER ? host : 0, last);
    assert_int_equal(sheaf_address_parse(text, &address), 0);
    return address;
}

static void add_address(struct sheaf_link *link, struct sheaf_address address)
{
    assert_int_equal(sheaf_link_add_address(link, &address, testbed.is_ipv6 ? 64 : 24), 0);
}

void testbed_start_host(size_t number)
{
    struct node *host = &testbed.hosts[number];
    const bool is_direct = testbed.topology < BY_BRIDGE;
    const struct sheaf_address router = address_of(number, 99);
    node_start(host);
    host->links[0] = open_link(host, is_direct ? 0 : number, is_direct && number == 0);
    add_address(host->links[0], address_of(number, number + 1));
    if (testbed.topology == BY_ROUTER)
        assert_int_equal(sheaf_link_set_gateway(host->links[0], &router), 0);
    assert_int_equal(sheaf_socket_new(host->stack, SHEAF_TCP, &host->listener), 0);
    assert_int_equal(sheaf_bind(host->listener, &(struct sheaf_endpoint){.port = PORT}), 0);
    assert_int_equal(sheaf_listen(host->listener, 8), 0);
}

void testbed_start_switch(void)
{
    struct node *switch_node = &testbed.switch_node;
    struct sheaf_link *bridge = NULL;
    node_start(switch_node);
    assert_int_equal(stack_start_switching(switch_node->stack, testbed.topology == BY_ROUTER), 0);
    if (testbed.topology == BY_BRIDGE)
        assert_int_equal(stack_add_bridge(switch_node->stack, &(struct mac_address){{0}}, &bridge),
                         0);
    for (size_t number = 0; number < HOSTS; number++) {
        switch_node->links[number] = open_link(switch_node, number, true);
        if (bridge)
            assert_int_equal(stack_bridge_join(bridge, switch_node->links[number]), 0);
        else
            add_address(switch_node->links[number], address_of(number, 99));
    }
}

void node_kill(struct node *node)
{
    if (!node->stack)
        return;
    for (size_t i = 0; i < NODES_MAX; i++)
        sheaf_link_close(node->links[i]);
    sheaf_stack_free(node->stack);
    poller_free(node->poller);
    *node = (struct node){0};
}

void testbed_start(enum topology topology, bool is_ipv6)
{
    testbed = (struct testbed){.topology = topology,
                               .is_ipv6 = is_ipv6,
                               .now = SECOND,
                               .folder = "/tmp/sheaf-test-XXXXXX"};
    assert_non_null(mkdtemp(testbed.folder));
    if (topology >= BY_BRIDGE)
        testbed_start_switch();
    for (size_t number = 0; number < (topology >= BY_BRIDGE ? HOSTS : 2); number++)
        testbed_start_host(number);
    testbed_run(20 * SECOND);
}

void testbed_finish(void)
{
    for (size_t number = 0; number < HOSTS; number++)
        node_kill(&testbed.hosts[number]);
    node_kill(&testbed.switch_node);
    assert_int_equal(testbed.heap.objects, 0);
    assert_int_equal(rmdir(testbed.folder), 0);
}

/* When the node is next due; 0 if it has just done something. */
static uint64_t poll_node(const struct node *node)
{
    if (!node->stack || node->is_stopped)
        return NEVER;
    stack_update_time(node->stack);
    const bool had_events = poller_wait(node->poller, 0) > 0;
    if (sheaf_stack_poll(node->stack) > 0 || had_events || !stack_prepare_sleep(node->stack))
        return 0;
    return sheaf_stack_deadline(node->stack);
}

void testbed_run(uint64_t duration)
{
    const uint64_t end = testbed.now + duration;
    for (bool was_idle = false;;) {
        uint64_t due = poll_node(&testbed.switch_node);
        for (size_t number = 0; number < HOSTS; number++) {
            const uint64_t own = poll_node(&testbed.hosts[number]);
            due = MIN(due, own);
        }
        /* Going to sleep may have published something, so a second round makes sure. */
        if (due > 0 && was_idle) {
            if (testbed.now == end)
                return;
            testbed.now = MIN(MAX(due, testbed.now + MICROSECOND), end);
        }
        was_idle = due > 0 && !was_idle;
    }
}

struct sheaf_socket *testbed_start_connect(size_t from, size_t to)
{
    const struct sheaf_endpoint remote = {.address = address_of(to, to + 1), .port = PORT};
    struct sheaf_socket *socket = NULL;
    assert_int_equal(sheaf_socket_new(testbed.hosts[from].stack, SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_connect(socket, &remote), 0);
    return socket;
}

struct pair testbed_connect(size_t from, size_t to)
{
    struct pair pair = {.client = testbed_start_connect(from, to)};
    testbed_run(MILLISECOND);
    assert_int_equal(sheaf_accept(testbed.hosts[to].listener, &pair.server), 0);
    return pair;
}
