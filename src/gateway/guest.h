/*
 * A guest is one namespace or virtual machine behind the gateway. Each has one link, and a stack of
 * its own that answers in place of every remote host (transparent mode). A guest with several
 * queues has one of these structs for each (queues.c), of which the gateway's `guests` has the
 * first.
 */
#ifndef GATEWAY_GUEST_H
#define GATEWAY_GUEST_H

#include "api/transparent.h"
#include "drivers/vhost/vhost.h"
#include "gateway/state.h"
#include "stat/server.h"

struct guest {
    struct gateway *gateway;
    struct sheaf_loop *loop; /* for all of its timers, watches and deferred work */
    struct work_unit unit;   /* used if the gateway has workers; `loop` is then a subloop */
    struct shard *shard;     /* of the thread that runs it */
    struct memory memory;    /* for its flows; it draws on the gateway's */
    struct cache cache;      /* has the gateway trim that */
    uint8_t number;
    uint8_t queue_number;
    uint8_t queue_count;
    struct guest *first_queue;
    struct guest *next_queue;
    struct guest_queue *queue;    /* NULL if there is only one */
    struct vhost_sharing sharing; /* set in the first queue, if a vhost link may get more */
    struct deferred_work vhost_control;
    struct network network;                       /* with this guest's addresses as `guest` */
    struct sheaf_address addresses[FAMILY_COUNT]; /* in use now; published ports forward to them */
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct proxy_handler proxy; /* proxy ARP and NDP for the host's neighbours */
    struct relays *relays;      /* this and the next four are set like the gateway's parts */
    struct nat *nat;
    struct autoconf_server *autoconf;
    struct dns_server *dns;
    struct guest_to_guest *guest_to_guest;   /* NULL if guests are isolated */
    atomic_bool is_down;                     /* the link has no peer, not even a paused machine */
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

static inline void guest_arm(const struct guest *guest, struct timer *timer, uint64_t delay)
{
    loop_arm_timer(guest->loop, timer, sheaf_now() + delay);
}

static inline void guest_disarm(const struct guest *guest, struct timer *timer)
{
    loop_cancel_timer(guest->loop, timer);
}

/* Like loop_defer(), but with several guests, each one's work gets one time slice per round. */
static inline void guest_defer(struct guest *guest, struct deferred_work *work)
{
    if (!gateway_is_shared(guest->gateway)) {
        loop_defer(guest->loop, work);
    } else if (!list_is_linked(&work->node)) {
        list_append(&guest->work_queue, &work->node);
        loop_defer(guest->loop, &guest->slice);
    }
}

/* Runs the first work in a queue that is not empty. False once the guest's time slice is over. */
static inline bool guest_run_next(const struct guest *guest, struct list *queue)
{
    struct deferred_work *work = CONTAINER_OF(list_pop(queue), struct deferred_work, node);
    work->run(work);
    return !gateway_is_shared(guest->gateway) || sheaf_now() < guest->slice_ends;
}

/* Visits each queue of each guest, starting with NULL. Returns NULL after the last. */
struct guest *guests_next(const struct gateway *gateway, const struct guest *guest);

/* Creates the stack, for a free number. The caller opens a link on it, and starts the guest. */
struct guest *guest_new(struct gateway *gateway, const char *label, unsigned number,
                        unsigned queue_count, struct sheaf_error *error);

/* Gives the link the network's addresses and serves it. After a failure, free the guest. */
int guest_start(struct guest *guest, struct sheaf_link *link, struct sheaf_error *error);

/* Creates a stack for the next queue, or returns NULL. The caller opens a link and starts it. */
struct guest *guest_append_queue(struct guest *last, struct sheaf_error *error);
void guest_free_further_queues(struct guest *first);

/* Resets its flows and frees its stacks. A timer or deferred work may call it, but no handler. */
void guest_free(struct guest *guest);

/* Both tell the settings' `report_link_error`. */
void guest_report_down(struct guest *guest, const char *reason);
void gateway_report_link(const struct gateway *gateway, const char *what, const char *cause,
                         bool recurs);

/* ---- guest_links.c ---- */

/* The most stacks that one guest should have just now. The gateway must have workers. */
unsigned queues_worth_having(const struct gateway *gateway);

/* Closes what gateway_add_link() has opened, and frees the guests. */
void guests_close(struct gateway *gateway);

/* ---- link_addresses.c ---- */

/* They last as long as the guest's stack. */
int link_addresses_add(struct guest *guest);

/* Adds the addresses of a family that the network has just gained. */
int link_addresses_add_family(const struct guest *guest, enum family family);

/* Whether the address looks on-link to the guest, but is really reached through the host. */
bool link_addresses_is_proxied(const struct guest *guest, const struct ip_address *ip);

/* ---- queues.c ---- */

/* Call it for each queue of a guest that has several, before the loop runs again. */
int queues_start(struct guest *guest);
void queues_free(struct guest *guest);

/* Tells the other queues that the guest has another IPv6 address, or may have restarted. */
void queues_announce(const struct guest *guest);

/* The queue that serves this port of the guest's. Accepts NULL. */
struct guest *queues_find_port(struct guest *first, uint16_t guest_port);

/* ---- vhost_queues.c ---- */

/* Lets a guest that was just started on a vhost link get more queues from its frontends. */
void vhost_queues_allow(struct guest *first);

/* ---- guest_to_guest.c ---- */

int guest_to_guest_start(struct guest *guest);

/* This and the calls below accept NULL. */
void guest_to_guest_free(struct guest_to_guest *port);

/* Whether the address is the guest's. It claims an IPv6 address that no guest has yet. */
bool guest_to_guest_claim(struct guest_to_guest *port, const struct sheaf_address *address);

/* Releases the guest's addresses, and tells the other guests that it has gone. */
void guest_to_guest_forget(struct guest_to_guest *port);

/* ---- family_probe.c ---- */

/* How often to probe again while the state is unknown. */
#define FAMILY_PROBE_INTERVAL (100 * MILLISECOND)

enum family_state {
    FAMILY_UNKNOWN, /* the guest is being probed, and may be paused */
    FAMILY_PRESENT,
    FAMILY_ABSENT,
};

static inline enum family family_other(enum family family)
{
    return family == FAMILY_IPV4 ? FAMILY_IPV6 : FAMILY_IPV4;
}

/*
 * Whether a client at this address may be forwarded to either family. A remote client may not: with
 * a second address it would bypass a firewall in the guest that has refused its first.
 */
bool family_may_be_chosen(const struct guest *guest, const struct sheaf_address *client);

/* Call it only for such a client. It may send an ARP request or neighbour solicitation. */
enum family_state family_probe(struct guest *guest, enum family family);

/* `preferred`, unless the guest is known to lack it. */
enum family family_choose(struct guest *guest, enum family preferred);

#endif
