/* Tests a router between real rings: a packet's slots and copies, and a stalled frontend. */
#include "support/packet_script.h"

#include <sheaf/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "api/switch.h"
#include "config/link_open.h"
#include "link/link.h"

#define PORTS 3
#define PAYLOAD 22 /* in a frame of 64 bytes */

struct host {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    struct sheaf_endpoint endpoint;
};

static char folder[32];
static struct host router;
static struct link_queue *ports[PORTS];
static struct host hosts[PORTS];
static uint64_t give_up;

static void turn(const struct host *host)
{
    assert_true(sheaf_now() < give_up);
    assert_true(sheaf_loop_run(host->loop, 0) >= 0);
}

static void make_stack(struct host *host)
{
    const struct sheaf_stack_options audited = {.size = sizeof audited,
                                                .flags = SHEAF_STACK_SELF_CHECK};
    assert_int_equal(sheaf_loop_new(&host->loop), 0);
    assert_int_equal(sheaf_loop_new_stack(host->loop, &audited, &host->stack), 0);
}

static void add_host(size_t number, const char *options)
{
    struct host *host = &hosts[number];
    char text[200];
    snprintf(text, sizeof text, "ring:%s/%zu,listen,addr=10.0.%zu.1/24", folder, number, number);
    struct spec spec;
    struct sheaf_error error;
    assert_int_equal(spec_parse(text, &spec, &error), 0);
    const struct ring_settings ring = link_ring_settings(&spec);
    assert_int_equal(ring_link_open(stack_pool(router.stack), router.loop->poller, &ring,
                                    &spec.settings, &ports[number], &error),
                     0);
    assert_int_equal(link_attach(router.stack, ports[number], &spec, &router.link, &error), 0);
    assert_int_equal(link_configure(router.link, &spec, &error), 0);
    make_stack(host);
    snprintf(text, sizeof text, "ring:%s/%zu,addr=10.0.%zu.2/24,gw=10.0.%zu.1%s", folder, number,
             number, number, options);
    assert_int_equal(sheaf_link_open(host->stack, text, &host->link, NULL), 0);
    snprintf(text, sizeof text, "10.0.%zu.2", number);
    host->endpoint.port = 9;
    assert_int_equal(sheaf_address_parse(text, &host->endpoint.address), 0);
    assert_int_equal(sheaf_socket_new(host->stack, SHEAF_UDP, &host->socket), 0);
    assert_int_equal(sheaf_bind(host->socket, &host->endpoint), 0);
    while (!sheaf_link_is_up(host->link) || !ports[number]->device->up) {
        turn(host);
        turn(&router);
    }
}

static void send_to(size_t number)
{
    const struct sheaf_datagram datagram = {
        .data = script_stream, .length = PAYLOAD, .peer = hosts[number].endpoint};
    assert_int_equal(sheaf_send_datagrams(hosts[0].socket, &datagram, 1), 1);
}

static void await_at(size_t number)
{
    uint8_t payload[PAYLOAD + 1];
    struct sheaf_datagram datagram = {.data = payload, .length = sizeof payload};
    while (sheaf_recv_datagrams(hosts[number].socket, &datagram, 1) == -EAGAIN) {
        turn(&hosts[0]);
        turn(&router);
        turn(&hosts[number]);
    }
    assert_int_equal(datagram.length, PAYLOAD);
    assert_memory_equal(payload, script_stream, PAYLOAD);
    turn(&hosts[number]);
    turn(&router);
}

static void start(const char *options)
{
    snprintf(folder, sizeof folder, "/tmp/sheaf-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    give_up = sheaf_now() + 60 * SECOND;
    make_stack(&router);
    assert_int_equal(stack_start_switching(router.stack, true), 0);
    for (size_t number = 0; number < PORTS; number++)
        add_host(number, options);
    for (size_t number = 1; number < PORTS; number++) {
        send_to(number);
        await_at(number);
    }
}

static void finish(void)
{
    assert_null(sheaf_stack_fault(router.stack));
    for (size_t number = 0; number < PORTS; number++)
        sheaf_loop_free(hosts[number].loop);
    sheaf_loop_free(router.loop);
    assert_int_equal(rmdir(folder), 0);
}

/* On a slow machine, the router's own announcements may leave meanwhile: those rounds are void. */
static void assert_cost(size_t slots)
{
    const struct counters *counters = &stack_pool(router.stack)->runtime->counters;
    for (bool is_void = true; is_void;) {
        const uint64_t copied = counters_total_copied(counters);
        const uint64_t frames = ports[1]->sent.frames;
        const size_t before = ports[1]->device->driver->usage(ports[1]).sending_slots;
        send_to(1);
        turn(&router);
        const size_t used = ports[1]->device->driver->usage(ports[1]).sending_slots - before;
        is_void = ports[1]->sent.frames != frames + 1 || before > 0;
        assert_true(is_void || slots == 0 || used == slots);
        await_at(1);
        assert_int_equal(counters_total_copied(counters) - copied, 8 + PAYLOAD);
    }
}

SCRIPT_TEST(a_small_packet_costs_one_copy_and_one_slot)
{
    start("");
    assert_cost(1);
    finish();
}

SCRIPT_TEST(the_standard_receive_ring_costs_no_second_copy)
{
    start(",rx-copy");
    assert_cost(0);
    finish();
}

SCRIPT_TEST(a_stalled_frontend_holds_no_slot_of_another)
{
    start("");
    for (size_t i = 0; i < 2000; i++) {
        send_to(2);
        send_to(1);
        await_at(1);
        assert_int_equal(ports[0]->rx_budget.borrowed, 0);
    }
    const uint64_t *dropped = stack_pool(router.stack)->runtime->counters.dropped;
    assert_true(dropped[DROP_LINK_FULL] + dropped[DROP_LINK_DOWN] > 0);
    finish();
}

int main(void)
{
    return script_run();
}
