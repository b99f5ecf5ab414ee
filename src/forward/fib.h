/*
 * The forwarding information base (FIB) is the routing table, compiled into a trie that is cheap to
 * read. The first 16 bits of an address index an array. Each further byte indexes a node, which
 * stores its 256 entries as runs of equal ones. An IPv4 lookup thus reads at most three entries,
 * however many routes there are.
 */
#ifndef FORWARD_FIB_H
#define FORWARD_FIB_H

#include "net/net.h"

#define FIB_TOP_BITS 16U
#define FIB_TOP_SIZE (1U << FIB_TOP_BITS)

/*
 * A large node has a bitmap of the entries that start a run, then for each word of the bitmap a
 * byte that counts the runs before it, and then one entry for each run.
 */
#define FIB_NODE_SIZE 256U
#define FIB_WORD_BITS 32U
#define FIB_COUNTS_AT (FIB_NODE_SIZE / FIB_WORD_BITS)
#define FIB_RUNS_AT (FIB_COUNTS_AT + FIB_COUNTS_AT / sizeof(uint32_t))

/*
 * A small node has room for 8 or 16 runs, in 16 or 32 bytes. Its entry points to its middle. Each
 * run's last index lies after that, and each run's result before it, in reverse order.
 */
#define FIB_SMALL_RUNS 16U

#define FIB_QUERIES_MAX 128

/* An entry with this bit points to a node. Any other is a result. */
#define FIB_NODE 0x80000000U
#define FIB_SMALL 0x40000000U /* as well, if the node is a small one */

enum fib_result {
    FIB_NO_ROUTE,
    FIB_SLOW_PATH, /* a local or broadcast address, or a prefix with several routes */
    FIB_FIRST_HOP,
};

struct route;

/* A zeroed FIB gives FIB_SLOW_PATH for every address. */
struct fib {
    uint32_t *words; /* IPv4's top array, IPv6's, then the nodes */
    size_t word_capacity;
    const struct route **hops; /* by result: a route with the interface and gateway to take */
    size_t hop_capacity;
    uint64_t version; /* of the routes and addresses that it was compiled from */
};

struct fib_query {
    const uint8_t *address; /* as in a header */
    uint32_t result;        /* until the lookup is finished, the entry that it has reached */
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

/* Finishes up to FIB_QUERIES_MAX lookups, a level at a time, so that their cache misses overlap. */
void fib_lookup_finish(const struct fib *fib, struct fib_query *queries, size_t count);

#endif
