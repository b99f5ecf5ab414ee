/*
 * Defines the state that all parts of a gateway share, and gives them timers and memory.
 *
 * A guest may run on a worker thread (workers/workers.h). Its code may then read the settings, the
 * constants and `guests`, and use the atomic fields. For all else in struct gateway it needs
 * loop_lock() of the gateway's loop, which the functions that are declared here for it take.
 */
#ifndef GATEWAY_STATE_H
#define GATEWAY_STATE_H

#include "base/hash_table.h"
#include "base/runtime.h"
#include "event/loop.h"
#include "gateway/gateway.h"
#include "gateway/linger.h"
#include "gateway/rules/port_set.h"
#include "gateway/tcp_flow_control.h"
#include "os/heap.h"
#include "workers/workers.h"

#define REPORTED_FORMATS_MAX 64 /* more than there are calls of gateway_report_once() */

/*
 * Divides a scarce resource, such as descriptors, among guests. Each may hold no more than is still
 * free. So one guest gets half, two get a third each, and some is always left for a guest that
 * comes later. Threads that ask at once may each take one too many.
 */
struct fair_share {
    size_t limit;        /* SIZE_MAX if there is nobody to share with */
    _Atomic size_t used; /* by the guests, and by the gateway itself */
    _Atomic uint32_t held[GUESTS_MAX];
};

static inline bool fair_share_has_room(const struct fair_share *share, unsigned guest)
{
    return share->used + share->held[guest] < share->limit;
}

static inline void fair_share_take(struct fair_share *share, unsigned guest)
{
    share->used++;
    share->held[guest]++;
}

static inline void fair_share_return(struct fair_share *share, unsigned guest)
{
    share->used--;
    share->held[guest]--;
}

/* What the guests that run on one thread share. See shard.c. */
struct shard {
    struct gateway *gateway;
    struct tcp_budget tcp_budget; /* counts the guests of other threads too, with a delay */
    struct tcp_budget synced;     /* a worker's, as it was after that was last brought up to date */
    struct nat_batches *nat_batches;
    struct lingers lingers;
};

struct gateway {
    struct sheaf_loop *loop;
    struct gateway_settings settings;
    struct guest *guests[GUESTS_MAX]; /* by number; NULL where there is none */
    struct list ring_listeners;
    bool has_queues; /* a guest has several stacks */

    /* Starting a part sets its pointer, even on failure. Freeing accepts a half-built part. */
    struct policy *policy;
    struct flow_log *log;
    struct forwarder *forwarder;
    struct ports *ports;
    struct api *api;
    struct table claims; /* the IPv6 addresses that guests have chosen; see guest_to_guest.c */

    struct mnl_socket *netlink; /* for queries; NULL where a sandbox forbids netlink sockets */
    struct mnl_socket *notifications;
    struct sheaf_watch *notifications_watch;

    struct memory memory; /* for flows and queries; each guest's stack has its own */
    struct heap heap;
    struct cache malloc_cache;
    struct timer trim;
    size_t memory_per_guest;
    struct shard shard; /* of the thread that runs `loop` */

    size_t descriptor_limit; /* the process's */
    struct fair_share descriptors;
    struct fair_share udp_ports;
    struct port_range ephemeral_ports;

    struct hash_key secret; /* for tables that a guest or peer fills */
    struct hash_key random_key;
    _Atomic uint64_t random_count;

    atomic_bool has_lost_bytes; /* that their sender takes for delivered; this has been reported */
    const char *reported[REPORTED_FORMATS_MAX]; /* the formats of gateway_report_once() */
};

static inline bool gateway_is_shared(const struct gateway *gateway)
{
    return gateway->settings.guest_limit > 1 || gateway->has_queues;
}

static inline size_t gateway_share_limit(const struct gateway *gateway, size_t limit)
{
    return gateway_is_shared(gateway) ? limit : SIZE_MAX;
}

static inline void gateway_arm(struct gateway *gateway, struct timer *timer, uint64_t delay)
{
    loop_arm_timer(gateway->loop, timer, sheaf_now() + delay);
}

static inline void gateway_disarm(struct gateway *gateway, struct timer *timer)
{
    loop_cancel_timer(gateway->loop, timer);
}

/* Call it after freeing memory, so that what stays unused is returned to the system. */
static inline void gateway_schedule_trim(struct gateway *gateway)
{
    if (!timer_is_armed(&gateway->trim) && memory_wants_trim(&gateway->memory))
        gateway_arm(gateway, &gateway->trim, TRIM_INTERVAL);
}

/* Frees what came from the gateway's `memory`. */
static inline void gateway_release(struct gateway *gateway, void *object, size_t size)
{
    memory_release(&gateway->memory, object, size);
    gateway_schedule_trim(gateway);
}

static inline uint32_t gateway_hash_ip(const struct gateway *gateway, struct ip_address ip)
{
    return (uint32_t)hash_words(&gateway->secret, ip.words, ARRAY_LENGTH(ip.words));
}

/* A number that guests and peers cannot predict. */
static inline uint64_t gateway_random(struct gateway *gateway)
{
    const uint64_t count = ++gateway->random_count;
    return hash_words(&gateway->random_key, &count, 1);
}

/* Defers work to the gateway's own loop, where it may use every guest. */
static inline void gateway_defer(const struct gateway *gateway, struct deferred_work *work)
{
    loop_lock(gateway->loop);
    loop_defer(gateway->loop, work);
    loop_unlock(gateway->loop);
}

/* ---- shard.c ---- */

/* Starts the gateway's own shard. Its budget must be set. */
int shards_start(struct gateway *gateway);
void shards_free(struct gateway *gateway);

/* Brings all guests and lingering sockets back to the gateway's own loop, for good. */
void shards_gather(const struct gateway *gateway);

/* The `moved` of a guest's work unit. */
void shard_take_guest(struct work_unit *unit, void *shard);

/* ---- host_network.c ---- */

/* Call it before confinement. Where a sandbox forbids netlink sockets, `netlink` stays NULL. */
int host_network_start(struct gateway *gateway);
void host_network_stop(struct gateway *gateway);

/*
 * Whether an address in the guests' subnet is unused there, while the host has it or a specific
 * route to it. The gateway then does proxy ARP and NDP for it, and it counts as external.
 */
bool host_network_overlaps_at(const struct gateway *gateway, const struct sheaf_address *address);

/* See host_routes_resolve(). Zeroed where netlink sockets are forbidden. */
struct host_route host_network_route_to(const struct gateway *gateway,
                                        const struct sheaf_address *address);

/* Like network_translate_client(), but such an address appears as itself. */
struct sheaf_address host_network_translate_client(const struct gateway *gateway,
                                                   enum family family,
                                                   const struct sheaf_address *client);

/* ---- gateway.c: each message for the user is one printable line ---- */

void gateway_report(const struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The same, but only the first time for each `format`, which must be a literal. */
void gateway_report_once(struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/*
 * If `error` means that the host has run out of something, reports that once for each resource.
 * `refused` names what was refused first, like "a DNS query".
 */
void gateway_report_exhaustion(struct gateway *gateway, const char *refused, int error);

#endif
