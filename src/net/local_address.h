/* Keeps the stack's own addresses, announces them on the link, and selects source addresses. */
#ifndef NET_LOCAL_ADDRESS_H
#define NET_LOCAL_ADDRESS_H

#include "base/hash_table.h"
#include "net/net.h"
#include "wire/nd.h"

#define LOCAL_ADDRESSES_MAX 64 /* on one interface */

enum local_state {
    LOCAL_OPTIMISTIC, /* in use while duplicate detection runs (RFC 4429) */
    LOCAL_CONFIRMED,
    LOCAL_DUPLICATE, /* out of use until the link comes up again */
};

struct local_address {
    struct list_node node;
    struct ip_address address;
    uint32_t broadcast;           /* of its IPv4 subnet, as a number; all ones if that has none */
    uint8_t state;                /* enum local_state */
    uint8_t prefix_length;        /* in all 128 bits */
    bool is_generated;            /* by autoconfiguration */
    uint8_t attempt;              /* how many generated addresses before it were duplicates */
    uint8_t nonce[ND_NONCE_SIZE]; /* constant, since a solicitation may be reflected late */
    uint64_t preferred_until;
    uint64_t valid_until;
    uint64_t next_defence;
    struct interface *interface;
    struct table_node entry;
    struct timer announce_timer;
};

static inline struct local_address *local_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct local_address, node);
}

static inline bool local_address_is_broadcast(const struct local_address *local,
                                              const struct ip_address *address)
{
    return ip_is_v4(address) && ipv4_number(address) == local->broadcast;
}

/* The address has no lifetime and is not announced yet. Fails with -EEXIST, -ENOSPC or -ENOMEM. */
int local_address_add(struct interface *interface, const struct ip_address *address,
                      unsigned prefix_length, struct local_address **added);
void local_address_remove(struct local_address *local);

/* Sends ARP announcements, or joins the multicast group and starts duplicate address detection. */
void local_address_announce(struct local_address *local);

/* Announces it once more, for hosts that have just joined the link. */
void local_address_repeat(struct local_address *local);

/* Finds the address on this interface, in any state. */
struct local_address *interface_find_address(const struct interface *interface,
                                             const struct ip_address *address);

/*
 * Finds a usable address on any interface. A link-local one must be in `scope`, unless that is 0.
 */
struct local_address *net_find_address(const struct net *net, const struct ip_address *address,
                                       uint16_t scope);

bool interface_is_broadcast(const struct interface *interface, const struct ip_address *address);

/* Returns the best source address on this interface (RFC 6724), or NULL. */
const struct local_address *interface_select_source(const struct interface *interface,
                                                    const struct ip_address *destination,
                                                    const struct ip_address *next_hop);

#endif
