/* Defines the state that all parts of a gateway share, and the services that they use. */
#ifndef GATEWAY_STATE_H
#define GATEWAY_STATE_H

#include "base/hash_table.h"
#include "base/runtime.h"
#include "base/util.h"
#include "gateway/fair_share.h"
#include "gateway/gateway.h"
#include "gateway/host/limits.h"
#include "gateway/linger.h"
#include "gateway/tcp_flow_control.h"
#include "os/error.h"
#include "os/heap.h"

#define REPORTED_FORMATS_MAX 64 /* more than there are calls of gateway_report_once() */

/* Work that is done once after the loop's next round, so that a batch of frames shares it. */
struct errand {
    struct list_node node; /* list_remove() calls it off */
    void (*run)(struct errand *errand);
};

struct gateway {
    struct sheaf_loop *loop;
    struct gateway_settings settings;
    struct list errands;
    struct policy *policy;
    struct flow_log *log;
    struct forwarder *forwarder;
    struct host_network *host;
    struct nat_table *datagrams;
    struct ports *ports;
    struct api *api;
    struct list listeners; /* see links.c */
    struct list links;
    struct runtime runtime; /* the gateway's own time, timers, secret and memory; no stack's */
    struct heap heap;
    struct cache malloc_cache;
    struct guest *guests[GUESTS_MAX]; /* by number; NULL where there is none */
    size_t descriptor_limit;          /* the process's */
    struct share descriptors;
    struct lingers lingers; /* what former guests' connections still deliver */
    bool has_lost_bytes;    /* that their sender takes for delivered; the user was told */
    size_t memory_per_guest;
    struct tcp_budget tcp_budget;
    struct ephemeral_ports ephemeral_ports;
    struct table claims;                    /* see siblings.c */
    const char *told[REPORTED_FORMATS_MAX]; /* the formats that gateway_report_once() has used */
};

static inline bool gateway_is_shared(const struct gateway *gateway)
{
    return gateway->settings.guest_limit > 1;
}

static inline size_t gateway_share_limit(const struct gateway *gateway, size_t limit)
{
    return gateway_is_shared(gateway) ? limit : SIZE_MAX;
}

/* An errand that is added while errands run waits for the next round, which does not sleep. */
static inline void gateway_defer(struct gateway *gateway, struct errand *errand)
{
    if (!list_is_linked(&errand->node))
        list_append(&gateway->errands, &errand->node);
}

static inline void gateway_arm(struct gateway *gateway, struct timer *timer, uint64_t delay)
{
    timer_arm(&gateway->runtime.timers, timer, sheaf_now() + delay);
}

static inline void gateway_disarm(struct gateway *gateway, struct timer *timer)
{
    timer_cancel(&gateway->runtime.timers, timer);
}

/* Formats a line for the user, with control characters made harmless. */
void gateway_report(const struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The same, but only the first time for each `format`, which must be a literal. */
void gateway_report_once(struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
