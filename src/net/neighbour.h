/*
 * The neighbour table maps IPv4 and IPv6 addresses to link addresses, with the reachability states
 * of RFC 4861. An entry has a timer only while it is being resolved or probed. It is removed only
 * when it fails, its link restarts, or the table is full.
 */
#ifndef NET_NEIGHBOUR_H
#define NET_NEIGHBOUR_H

#include "base/hash_table.h"
#include "net/local_address.h"

#define NEIGHBOURS_MAX 4096 /* or what fits in 1/32 of the memory limit */

/* The limits on frames that wait for one neighbour to answer, and for all together. */
#define NEIGHBOUR_QUEUE_FRAMES 256
#define NEIGHBOUR_QUEUE_BYTES (256 * KIB)
#define NEIGHBOUR_TOTAL_FRAMES 1024
#define NEIGHBOUR_TOTAL_BYTES MIB

enum neighbour_state {
    NEIGHBOUR_INCOMPLETE,
    NEIGHBOUR_REACHABLE, /* counts as stale after `trusted_until`, so it needs no timer */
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
    size_t limit;
    size_t queued_frames;
    size_t queued_bytes;
};

int neighbour_table_init(struct net *net);

struct neighbour *neighbour_find(const struct interface *interface,
                                 const struct ip_address *address);

/* Adding an entry may evict another. Returns NULL without memory. */
struct neighbour *neighbour_find_or_add(struct interface *interface,
                                        const struct ip_address *address);

/* Notes that a frame is going to the neighbour. Returns false if its link address is not known. */
bool neighbour_use(struct neighbour *neighbour);

/* Returns whether the link address is known. If not, it starts to resolve it. */
bool neighbour_resolve(struct neighbour *neighbour);

/* Takes a frame whose Ethernet header is writable and lacks only its destination. */
void neighbour_send(struct neighbour *neighbour, struct packet *packet);

/* The neighbour gave its link address in a message that was no answer to ours. */
void neighbour_learn(struct interface *interface, const struct ip_address *address,
                     const struct mac_address *mac);

/* Handles a neighbour advertisement or ARP message (RFC 4861 7.2.5). `mac` may be NULL. */
void neighbour_advertised(struct neighbour *neighbour, const struct mac_address *mac,
                          bool solicited, bool override);

/* A transport has seen that the neighbour is reachable. */
void neighbour_confirm(struct neighbour *neighbour);

/* Forgets every link address, and at once resolves those for which frames wait. */
void neighbour_restart_all(struct interface *interface);
void neighbour_remove(struct interface *interface, const struct ip_address *address);
void neighbour_remove_all(struct interface *interface);

/* ---- ARP (RFC 826): arp.c ---- */

/* Takes a whole frame. */
void arp_input(struct interface *interface, struct packet *packet, bool non_unicast);

/* Sends a request to `known`, or by broadcast if that is NULL. */
void arp_solicit(struct interface *interface, const struct ip_address *target,
                 const struct mac_address *known);
void arp_announce(const struct local_address *local);

#endif
