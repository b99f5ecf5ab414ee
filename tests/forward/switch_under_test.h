/*
 * The device under test (DUT) is a switch on fake links and a virtual clock. Port N has the link
 * address 02:00:00:00:00:aN.
 */
#ifndef TESTS_FORWARD_SWITCH_UNDER_TEST_H
#define TESTS_FORWARD_SWITCH_UNDER_TEST_H

#include <errno.h>

#include "api/switch.h"
#include "stack/internal.h"
#include "support/counting_heap.h"
#include "support/external_memory.h"
#include "support/fake_link.h"
#include "support/frame_builder.h"

#define DUT_PORTS 16
#define BRIDGE_MAC "0200000000bb"

struct dut {
    struct test_heap heap;
    struct external_memory external;
    uint64_t now;
    struct sheaf_stack *stack;
    struct sheaf_link *bridge;
    size_t port_count;
    struct fake_link ports[DUT_PORTS];
    struct sheaf_link *links[DUT_PORTS];
    struct packet taken; /* the latest, without its chain */
    size_t taken_buffers;
};

extern struct dut dut;

#define DUT_DROPS(reason) dut.stack->runtime.counters.dropped[DROP_##reason]
#define DUT_COUNT(event) dut.stack->runtime.counters.events[EVENT_##event]
#define DUT_COPIED() counters_total_copied(&dut.stack->runtime.counters)

/* It has a bridge, so far without ports. */
void dut_start(bool routes, size_t memory_limit);

/* Fails if anything leaked. */
int dut_finish(void **state);

/* Returns the port's number. */
size_t dut_add_port(uint32_t mtu, unsigned offloads, bool bare_ip);
void dut_give_region(size_t port);
void dut_set_mtu(size_t port, uint32_t mtu);
void dut_add_address(struct sheaf_link *link, const char *address, unsigned length);
int dut_add_route(const char *prefix, unsigned length, const char *gateway);

void dut_advance(uint64_t duration);

/* Queues a frame in memory borrowed from a peer, or in a cluster with headroom. */
void dut_queue(size_t port, struct bytes frame, struct packet metadata, bool is_borrowed);

/* Delivers a borrowed frame, which must be released in the poll unless a port sent it in place. */
void dut_receive(size_t port, struct bytes frame);

struct bytes dut_take(size_t port);

/* Frees what all ports have sent, and returns how many frames that was. */
size_t dut_discard(void);

/* The IP packet of a GSO frame with `length` bytes of the test stream, as a ring gets it. */
struct bytes dut_gso_packet(struct ip_fields ip_fields, size_t length);

#endif
