/* Reassembles IPv4 and IPv6 fragments, within a fixed share of memory. */
#ifndef NET_REASSEMBLY_H
#define NET_REASSEMBLY_H

#include "base/hash_table.h"
#include "net/net.h"
#include "wire/ip.h"

#define REASSEMBLY_MEMORY_MAX (4 * MIB) /* or 1/16 of the memory limit */
#define REASSEMBLY_TIME (60 * SECOND)
#define REASSEMBLY_PIECES_MAX 256 /* of one datagram */

/*
 * A datagram is dropped after this many later ones have started. At high rates IPv4's ids wrap well
 * within the timeout, and old fragments would be joined to another datagram (RFC 4963).
 */
#define REASSEMBLY_DISTANCE 8192

struct inbound;

struct reassembly {
    struct table table;
    struct list by_age;
    struct slab datagrams;
    struct slab pieces;
    uint64_t started; /* how many datagrams were ever started */
    size_t used;
    size_t share;
};

int reassembly_init(struct net *net);

/* Accepts one that was never initialised. */
void reassembly_destroy(struct net *net);

/*
 * Takes a fragment that starts after its headers. If that completes the datagram, it returns true:
 * the packet is the caller's again with the whole payload, and `inbound` has the first's headers.
 */
bool reassembly_add(struct inbound *inbound, struct ip_fragment fragment, struct packet *packet);

/* Drops what this interface received. */
void reassembly_forget(const struct interface *interface);

#endif
