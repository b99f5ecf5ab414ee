/* This testbed has two nodes and one network, for hand-written scenarios with expected values. */
#ifndef TESTS_SIM_TESTBED_H
#define TESTS_SIM_TESTBED_H

#include "sim/conversation.h"
#include "support/check.h"

#define MEGABIT UINT64_C(1000000)
#define GIGABIT (1000 * MEGABIT)

struct testbed {
    struct world world;
    struct node *client;
    struct node *server;
    struct port *port; /* the client's */
    uint16_t services;
};

/* Both ends follow the same plans. Faults never heal. */
void testbed_init(struct testbed *testbed, const struct node_plan *node,
                  const struct port_plan *port);

/* An Ethernet port with offloads, on a real wire. */
struct port_plan testbed_path(uint64_t round_trip, uint64_t rate, size_t queue);

/* The same with a ring's driver, which passes large frames whole. */
struct port_plan testbed_ring(uint64_t round_trip);

/* `total` bytes from client to server, both using `io_mode`. Adjust it, then start it. */
struct conversation_plan testbed_upload(const struct testbed *testbed, uint64_t total,
                                        enum io_mode io_mode);

/* Unless the plan names a service, it gets a new one with the server's options. */
struct conversation *testbed_start(struct testbed *testbed, const struct conversation_plan *plan);

/* These fail the test if the world has failed. */
void testbed_run_for(struct testbed *testbed, uint64_t duration);
void testbed_finish(struct testbed *testbed);

/* Runs all applications, and returns how long this upload took to arrive whole. */
uint64_t testbed_complete(struct testbed *testbed, const struct conversation *upload);

#endif
