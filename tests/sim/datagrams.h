/*
 * This module simulates a UDP echo exchange. A datagram may be lost, but each one that arrives must
 * be whole, and must have been sent.
 */
#ifndef SIM_DATAGRAMS_H
#define SIM_DATAGRAMS_H

#include "sim/port.h"

#define EXCHANGE_DATAGRAMS_MAX 32
#define DATAGRAM_MAX ((size_t)65507)

struct exchange_plan {
    struct port *port; /* the sender's */
    uint16_t number;   /* of the UDP port at both ends */
    bool ipv6;
    bool connected;
    uint64_t gap; /* between datagrams */
    size_t count;
    size_t lengths[EXCHANGE_DATAGRAMS_MAX];
};

struct exchange;

struct exchange_end {
    struct exchange *exchange;
    struct node *node;
    const struct port *port;
    struct sheaf_socket *socket;
    struct sheaf_endpoint peer;
    size_t accepted; /* by its stack, to be sent */
    size_t received;
};

struct exchange {
    struct fixture fixture;
    struct world *world;
    struct exchange_plan plan;
    struct exchange_end sender;
    struct exchange_end echo;
    struct alarm alarm;
    size_t sent;
};

struct exchange *exchange_new(const struct exchange_plan *plan);

#endif
