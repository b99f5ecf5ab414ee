/* One guest of a gateway: a stack of its own, with one link, that stands in for the world. */
#ifndef GATEWAY_GUEST_H
#define GATEWAY_GUEST_H

#include "api/transparent.h"
#include "gateway/state.h"

struct guest {
    struct gateway *gateway;
    uint8_t number;
    struct network network; /* with its own addresses as the guest's */
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct proxy_handler neighbours; /* speaks for the hosts of a mirrored network */
    struct relays *relays;
    struct datagrams *datagrams;
    struct lease *lease;
    struct resolver *resolver;
    struct guest_to_guest *guest_to_guest; /* NULL while guests are kept apart */
    bool is_down; /* nobody is at the link's other end, not even a paused machine */
    uint64_t unanswered_since[FAMILY_COUNT]; /* see presence.c */
    struct list errands;
    struct errand turn;
    uint64_t slice_ends;
};

/* Makes the stack, for a free number. The caller opens a link on it, and then starts the guest. */
int guest_new(struct gateway *gateway, unsigned number, struct guest **guest,
              struct failure *failure);

/* Gives the link the network's addresses and serves it. After a failure, free the guest. */
int guest_start(struct guest *guest, struct sheaf_link *link, struct failure *failure);

/* Its machine has gone: its flows end, after what it had sent. Another may follow on the link. */
void guest_link_down(struct guest *guest);

/* Its link is up, or it has taken a lease: if it was restarted, its old connections soon end. */
void guest_link_up(struct guest *guest);

/* Like gateway_defer(), but a guest's errands share one turn of each round. */
static inline void guest_defer(struct guest *guest, struct errand *errand)
{
    if (!gateway_is_shared(guest->gateway)) {
        gateway_defer(guest->gateway, errand);
    } else if (!list_is_linked(&errand->node)) {
        list_append(&guest->errands, &errand->node);
        gateway_defer(guest->gateway, &guest->turn);
    }
}

/* For an errand that could go on. */
static inline bool guest_slice_is_over(const struct guest *guest)
{
    return gateway_is_shared(guest->gateway) && sheaf_now() >= guest->slice_ends;
}

/* Resets its flows and frees its stack. Not from a handler; an errand or a timer may call it. */
void guest_free(struct guest *guest);

#endif
