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
    struct relays *relays;      /* this and the next four are set like the gateway's parts */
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

/* Closes what gateway_add_link() has opened, and frees the guests. */
void guests_close(struct gateway *gateway);

#endif
