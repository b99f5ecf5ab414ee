/*
 * A guest is one namespace or virtual machine behind the gateway. Each has one link, and a stack of
 * its own that answers in place of every remote host (transparent mode).
 */
#ifndef GATEWAY_GUEST_H
#define GATEWAY_GUEST_H

#include "api/transparent.h"
#include "gateway/state.h"
#include "stat/server.h"

struct guest {
    struct gateway *gateway;
    uint8_t number;
    struct network network; /* with this guest's addresses as `guest` */
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct proxy_handler proxy; /* proxy ARP and NDP for the host's neighbours */
    struct relays *relays;
    struct nat *nat;
    struct autoconf_server *autoconf;
    struct dns_server *dns;
    struct guest_to_guest *guest_to_guest;   /* NULL if guests are isolated */
    bool is_down;                            /* the link has no peer, not even a paused machine */
    uint64_t unanswered_since[FAMILY_COUNT]; /* see family_probe.c */
    struct list work_queue;
    struct deferred_work slice;
    uint64_t slice_ends;
    struct stat_source stat;
    char label[LINK_NAME_SIZE]; /* of its link, for messages */
    bool is_accepted;           /* by a listening ring, which reports the link's end */
    bool was_up;                /* since its link was last reported down */
};

/* Creates the stack, for a free number. The caller opens a link on it, and starts the guest. */
int guest_new(struct gateway *gateway, unsigned number, struct guest **guest,
              struct sheaf_error *error);

/* Gives the link the network's addresses and serves it. After a failure, free the guest. */
int guest_start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error);

/* The guest has gone, and another may follow. Its flows end, after what it had sent. */
void guest_link_down(struct guest *guest);

/* Its link is up, or it took a DHCP lease. If it has restarted, its old connections soon end. */
void guest_link_up(struct guest *guest);

/* Like loop_defer(), but with several guests, each one's work gets one time slice per round. */
static inline void guest_defer(struct guest *guest, struct deferred_work *work)
{
    if (!gateway_is_shared(guest->gateway)) {
        loop_defer(guest->gateway->loop, work);
    } else if (!list_is_linked(&work->node)) {
        list_append(&guest->work_queue, &work->node);
        loop_defer(guest->gateway->loop, &guest->slice);
    }
}

/* Runs the first work in a queue that is not empty. False once the guest's time slice is over. */
static inline bool guest_run_next(const struct guest *guest, struct list *queue)
{
    struct deferred_work *work = CONTAINER_OF(list_pop(queue), struct deferred_work, node);
    work->run(work);
    return !gateway_is_shared(guest->gateway) || sheaf_now() < guest->slice_ends;
}

/* Resets its flows and frees its stack. A timer or deferred work may call it, but no handler. */
void guest_free(struct guest *guest);

#endif
