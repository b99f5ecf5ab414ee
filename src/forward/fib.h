/*
 * The router's forwarding table: the routes, compiled into a trie that is cheap to read. The first
 * 16 bits of an address index an array, and each further byte a node that stores its 256 entries as
 * runs. An IPv4 lookup thus reads at most three entries, however many routes there are.
 */
#ifndef FORWARD_FIB_H
#define FORWARD_FIB_H

#include "net/net.h"

#define FIB_TOP_BITS 16U
#define FIB_TOP_SIZE (1U << FIB_TOP_BITS)

/* A node is a bit for each entry that starts a run, a byte a word of the runs before, the runs. */
#define FIB_NODE_SIZE 256U
#define FIB_WORD_BITS 32U
#define FIB_COUNTS_AT (FIB_NODE_SIZE / FIB_WORD_BITS)
#define FIB_RUNS_AT (FIB_COUNTS_AT + FIB_COUNTS_AT / sizeof(uint32_t))

/* Most have few runs, and fit 16 bytes: the last entry of each run, then each run's answer. */
#define FIB_SMALL_RUNS 8U
#define FIB_SMALL_WORDS (FIB_SMALL_RUNS / 2)

#define FIB_QUERIES_MAX 64

/* An entry with this bit names a node by its first word. Any other is an answer. */
#define FIB_NODE 0x80000000U
#define FIB_SMALL 0x40000000U /* as well, if the node is a small one */

enum fib_result {
    FIB_NO_ROUTE,
    FIB_SLOW_PATH, /* an address of ours, a broadcast, or a prefix with rival routes */
    FIB_FIRST_HOP,
};

struct route;

/* Zeroed, it answers FIB_SLOW_PATH to everything. */
struct fib {
    uint32_t *words; /* IPv4's top array, IPv6's, then the nodes */
    size_t word_capacity;
    const struct route **hops; /* by answer: a route with the interface and gateway to take */
    size_t hop_capacity;
    uint64_t version; /* of the routes and addresses that it was compiled from */
};

struct fib_query {
    const uint8_t *address; /* as in a header */
    uint32_t result;        /* until it is finished: how far it has come */
};

/* Brings the table up to date. After -ENOMEM it is empty until the routes change again. */
int fib_compile(struct fib *fib, struct net *net);
void fib_clear(struct fib *fib, struct memory *memory);

/* Starts a lookup. */
static inline struct fib_query fib_lookup_start(const struct fib *fib, const uint8_t *address,
                                                bool is_ipv6)
{
    const size_t top = (size_t)is_ipv6 << FIB_TOP_BITS | (size_t)address[0] << 8 | address[1];
    if (fib->words)
        PREFETCH(fib->words + top);
    return (struct fib_query){address, (uint32_t)top};
}

/* A hint for a lookup that was started a while ago, and has other work to hide its next miss. */
static inline void fib_prefetch_node(const struct fib *fib, struct fib_query query)
{
    if (!fib->words)
        return;
    const uint32_t entry = fib->words[query.result];
    const uint32_t *node = fib->words + entry / FIB_NODE * (entry % FIB_SMALL);
    PREFETCH(node);
    PREFETCH(node + !(entry & FIB_SMALL) * (FIB_RUNS_AT + 8));
}

/* Finishes up to FIB_QUERIES_MAX lookups, a level at a time, so that their cache misses overlap. */
void fib_lookup_finish(const struct fib *fib, struct fib_query *queries, size_t count);

#endif
