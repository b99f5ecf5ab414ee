/* One table of neighbours for ARP and IPv6, with the reachability states of RFC 4861. */
#ifndef NET_NEIGHBOUR_H
#define NET_NEIGHBOUR_H

#include "base/hash_table.h"
#include "net/net.h"

#define NEIGHBOURS_MAX 4096 /* or what fits in 1/32 of the memory limit */

/* What may wait for one neighbour to answer, and for all together. */
#define NEIGHBOUR_QUEUE_FRAMES 256
#define NEIGHBOUR_QUEUE_BYTES (256 * KIB)
#define NEIGHBOUR_TOTAL_FRAMES 1024
#define NEIGHBOUR_TOTAL_BYTES MIB

enum neighbour_state {
    NEIGHBOUR_INCOMPLETE,
    NEIGHBOUR_REACHABLE, /* and stale once its trust has run out, which takes no timer */
    NEIGHBOUR_STALE,
    NEIGHBOUR_DELAY,
    NEIGHBOUR_PROBE,
};

struct neighbour {
    uint64_t trusted_until; /* before then, a frame goes to `mac` and there is nothing else to do */
    struct mac_address mac;
    uint8_t state; /* enum neighbour_state */
    uint8_t solicitations;
    bool awaits_link;
    struct ip_address address;
    struct interface *interface;
    struct table_node entry;
    struct list_node node;
    struct timer timer;
    struct packet_queue queue;
};

struct neighbour_table {
    struct table table;
    struct list by_age;
    struct slab slab;
    size_t limit;
    size_t queued_frames;
    size_t queued_bytes;
};

int neighbour_table_init(struct net *net);

/* Copes with a zeroed table. */
void neighbour_table_destroy(struct net *net);

struct neighbour *neighbour_find(const struct interface *interface,
                                 const struct ip_address *address);

/* Finds or makes one, which may remove another. NULL without memory. */
struct neighbour *neighbour_find_or_add(struct interface *interface,
                                        const struct ip_address *address);

/* Notes that a frame is going to `mac`. False if that is not known. */
bool neighbour_use(struct neighbour *neighbour);

/* Whether `mac` is known. If not, it is asked for. */
bool neighbour_resolve(struct neighbour *neighbour);

/* Takes a frame whose Ethernet header is writable and lacks only its destination. */
void neighbour_send(struct neighbour *neighbour, struct packet *packet);

/* It gave its link address unasked. */
void neighbour_learn(struct neighbour *neighbour, const struct mac_address *mac);

/* It advertised itself (RFC 4861 7.2.5). `mac` is NULL if it gave none. */
void neighbour_advertised(struct neighbour *neighbour, const struct mac_address *mac,
                          bool solicited, bool override);

/* A transport saw that it works. */
void neighbour_confirm(struct neighbour *neighbour);

/* Forgets every link address, and asks at once on behalf of the frames that wait. */
void neighbour_restart_all(struct interface *interface);
void neighbour_remove(struct interface *interface, const struct ip_address *address);
void neighbour_remove_all(struct interface *interface);

#endif
