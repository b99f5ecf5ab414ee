/*
 * Gives the unused memory of a data region back to the system, by replacing its memfd while the
 * link is up. There is no other way, because the seal that keeps the peer from writing also forbids
 * punching holes.
 *
 * The owner offers an empty memfd, which the peer maps at another address and accepts. The owner
 * copies what is in use, moves the new mapping onto the old, and increments a counter in the first
 * entry of its grant table. The peer makes the same move before it reads a slot that was published
 * after that. Neither ever waits for the other, and a failure on either side leaves the old memfd
 * in use.
 */
#ifndef DRIVERS_NETIF_MEMFD_SWAP_H
#define DRIVERS_NETIF_MEMFD_SWAP_H

#include "drivers/netif/memfd_grants.h"

/* A zeroed one belongs to no connection. */
struct memfd_swap {
    struct region_shrinker shrinker;
    struct data_memfd *data;
    struct memfd_grants *space;
    int socket;
    struct mapping offered; /* ours, until the peer has answered */
    int offered_fd;
};

/* Adds our key to the message that shows our memory. */
void memfd_swap_advertise(struct message *message);

/* Once the peer's memory is mapped. `peer_keys` came with it. */
void memfd_swap_start(struct memfd_swap *swap, struct data_memfd *data, struct memfd_grants *space,
                      int socket, const struct message *peer_keys);
void memfd_swap_stop(struct memfd_swap *swap);

/* Acts on a message that came while the link was up. Returns NULL, or why the link must close. */
const char *memfd_swap_take_message(struct memfd_swap *swap, const struct message *message);

/* Answers an offer whose descriptor could not be received. */
void memfd_swap_decline(const struct memfd_swap *swap);

#endif
