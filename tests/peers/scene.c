/* Wires the nodes of a scene, and runs them from one deadline to the next. */
#include "peers/scene.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/polling.h"
#include "api/switch.h"
#include "drivers/netif/ring_link.h"
#include "drivers/stream/stream.h"

#define HOSTS (NODES_MAX - 1)

struct scene scene;

static uint64_t read_clock(void *context)
{
    (void)context;
    return scene.now;
}

static void node_start(struct node *node)
{
    static uint8_t births;
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .clock = read_clock,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = &scene.heap,
                                                .entropy = {1, ++births}};
    assert_int_equal(poller_new(&node->poller), 0);
    assert_int_equal(sheaf_stack_new(&options, &node->stack), 0);
}

static struct sheaf_link *open_link(const struct node *node, size_t number, bool listens)
{
    char path[64];
    (void)snprintf(path, sizeof path, "%s/%zu", scene.folder, number);
    const struct link_settings settings = {
        .scatter_gather = true, .segmentation = true, .checksum = true};
    const struct ring_settings ring = {.path = path,
                                       .listen = listens,
                                       .receive_copy = scene.topology == BY_RECEIVE_RING ||
                                                       scene.topology == BY_STANDARD_RING,
                                       .page_slots = scene.topology == BY_STANDARD_RING};
    const struct unix_connector_settings place = {.path = path, .calls = !listens};
    struct pool *pool = stack_pool(node->stack);
    struct failure failure;
    struct link_queue *driver = NULL;
    struct sheaf_link *link = NULL;
    assert_int_equal(
        scene.topology == BY_STREAM
            ? stream_link_open(pool, node->poller, &place, &settings, &driver, &failure)
            : ring_link_open(pool, node->poller, &ring, &settings, &driver, &failure),
        0);
    assert_int_equal(stack_attach(node->stack, driver, &link), 0);
    return link;
}

/* Behind a router each host has a network of its own. */
static struct sheaf_address address_of(size_t host, size_t last)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    struct sheaf_address address;
    (void)snprintf(text, sizeof text, scene.is_ipv6 ? "fd00:%zu::%zu" : "10.0.%zu.%zu",
                   scene.topology == BY_ROUTER ? host : 0, last);
    assert_int_equal(sheaf_address_parse(text, &address), 0);
    return address;
}

static void add_address(struct sheaf_link *link, struct sheaf_address address)
{
    assert_int_equal(sheaf_link_add_address(link, &address, scene.is_ipv6 ? 64 : 24), 0);
}

void scene_start_host(size_t number)
{
    struct node *host = &scene.hosts[number];
    const bool is_direct = scene.topology < BY_BRIDGE;
    const struct sheaf_address router = address_of(number, 99);
    node_start(host);
    host->links[0] = open_link(host, is_direct ? 0 : number, is_direct && number == 0);
    add_address(host->links[0], address_of(number, number + 1));
    if (scene.topology == BY_ROUTER)
        assert_int_equal(sheaf_link_set_gateway(host->links[0], &router), 0);
    assert_int_equal(sheaf_socket_new(host->stack, SHEAF_TCP, &host->listener), 0);
    assert_int_equal(sheaf_bind(host->listener, &(struct sheaf_endpoint){.port = PORT}), 0);
    assert_int_equal(sheaf_listen(host->listener, 8), 0);
}

void scene_start_switch(void)
{
    struct node *middle = &scene.middle;
    struct sheaf_link *bridge = NULL;
    node_start(middle);
    assert_int_equal(stack_start_switching(middle->stack, scene.topology == BY_ROUTER), 0);
    if (scene.topology == BY_BRIDGE)
        assert_int_equal(stack_add_bridge(middle->stack, &(struct mac_address){{0}}, &bridge), 0);
    for (size_t number = 0; number < HOSTS; number++) {
        middle->links[number] = open_link(middle, number, true);
        if (bridge)
            assert_int_equal(stack_bridge_join(bridge, middle->links[number]), 0);
        else
            add_address(middle->links[number], address_of(number, 99));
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

void scene_start(enum topology topology, bool is_ipv6)
{
    scene = (struct scene){.topology = topology,
                           .is_ipv6 = is_ipv6,
                           .now = SECOND,
                           .folder = "/tmp/sheaf-test-XXXXXX"};
    assert_non_null(mkdtemp(scene.folder));
    if (topology >= BY_BRIDGE)
        scene_start_switch();
    for (size_t number = 0; number < (topology >= BY_BRIDGE ? HOSTS : 2); number++)
        scene_start_host(number);
    scene_run(20 * SECOND);
}

void scene_finish(void)
{
    for (size_t number = 0; number < HOSTS; number++)
        node_kill(&scene.hosts[number]);
    node_kill(&scene.middle);
    assert_int_equal(scene.heap.objects, 0);
    assert_int_equal(rmdir(scene.folder), 0);
}

/* When the node is next due; 0 if it has just done something. */
static uint64_t turn(const struct node *node)
{
    if (!node->stack || node->is_stopped)
        return NEVER;
    stack_update_time(node->stack);
    const bool had_events = poller_wait(node->poller, 0) > 0;
    if (sheaf_stack_poll(node->stack) > 0 || had_events || !stack_prepare_sleep(node->stack))
        return 0;
    return sheaf_stack_deadline(node->stack);
}

void scene_run(uint64_t duration)
{
    const uint64_t end = scene.now + duration;
    for (bool was_idle = false;;) {
        uint64_t due = turn(&scene.middle);
        for (size_t number = 0; number < HOSTS; number++) {
            const uint64_t own = turn(&scene.hosts[number]);
            due = MIN(due, own);
        }
        /* Going to sleep may have published something, so a second round makes sure. */
        if (due > 0 && was_idle) {
            if (scene.now == end)
                return;
            scene.now = MIN(MAX(due, scene.now + MICROSECOND), end);
        }
        was_idle = due > 0 && !was_idle;
    }
}

struct sheaf_socket *scene_dial(size_t from, size_t to)
{
    const struct sheaf_endpoint remote = {.address = address_of(to, to + 1), .port = PORT};
    struct sheaf_socket *socket = NULL;
    assert_int_equal(sheaf_socket_new(scene.hosts[from].stack, SHEAF_TCP, &socket), 0);
    assert_int_equal(sheaf_connect(socket, &remote), 0);
    return socket;
}

struct pair scene_connect(size_t from, size_t to)
{
    struct pair pair = {.client = scene_dial(from, to)};
    scene_run(MILLISECOND);
    assert_int_equal(sheaf_accept(scene.hosts[to].listener, &pair.server), 0);
    return pair;
}
