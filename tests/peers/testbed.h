/*
 * This testbed runs stacks on real links under one virtual clock. A node that is not polled stands
 * for a stopped process.
 */
#ifndef TESTS_PEERS_TESTBED_H
#define TESTS_PEERS_TESTBED_H

#include <sheaf/host.h>

#include "api/links.h"
#include "api/stack.h"
#include "os/poller.h"
#include "support/check.h"
#include "support/counting_heap.h"

#define NODES_MAX 4
#define PORT 7000

enum topology {
    BY_RUN_SLOTS,
    BY_RECEIVE_RING,
    BY_STANDARD_RING,
    BY_STREAM,
    BY_BRIDGE,
    BY_ROUTER,
    TOPOLOGIES,
};

struct node {
    struct poller *poller;
    struct sheaf_stack *stack; /* NULL while there is no such process */
    struct sheaf_link *links[NODES_MAX];
    struct sheaf_socket *listener;
    bool is_stopped;
};

/* Hosts 0 and 1 are joined by the topology, in which 0 listens. A switch has a port for each host.
 */
struct testbed {
    enum topology topology;
    bool is_ipv6;
    uint64_t now;
    char folder[32];
    struct test_heap heap;
    struct node hosts[NODES_MAX - 1];
    struct node switch_node;
};

extern struct testbed testbed;

void testbed_start(enum topology topology, bool is_ipv6);

/* Fails if memory is left. */
void testbed_finish(void);

/* Runs the nodes that are not stopped. With 0, until they have nothing to do now. */
void testbed_run(uint64_t duration);

void testbed_start_host(size_t number);
void testbed_start_switch(void);

/* It says nothing more, as if killed. */
void node_kill(struct node *node);

struct sheaf_socket *testbed_start_connect(size_t from, size_t to);

struct pair {
    struct sheaf_socket *client;
    struct sheaf_socket *server;
};

struct pair testbed_connect(size_t from, size_t to);

#endif
