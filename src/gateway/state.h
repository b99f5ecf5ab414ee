/* The gateway: it carries its guests' TCP, UDP and ping over the host's ordinary sockets. */
#ifndef GATEWAY_STATE_H
#define GATEWAY_STATE_H

#include <net/if.h>

#include <sheaf/host.h>

#include "base/runtime.h"
#include "base/table.h"
#include "base/util.h"
#include "gateway/host_limits.h"
#include "gateway/linger.h"
#include "gateway/share.h"
#include "gateway/tcp_budget.h"
#include "os/error.h"
#include "os/heap.h"

#define TOLD_ONCE_MAX 64 /* more than there are calls of gateway_report_once() */

struct rules;

/* How the host's sockets of one family leave. Zeroed, that is up to the host's routes. */
struct outbound_binding {
    struct sheaf_address source;
    unsigned device;             /* its index */
    char interface[IF_NAMESIZE]; /* if not empty, `device` or else `source` follows that one's */
};

struct gateway_settings {
    struct network network;
    struct outbound_binding outbound[FAMILY_COUNT];
    bool omits_hints;          /* on a refusal, since the user has no option that would help */
    unsigned guest_limit;      /* how many there can be, up to GUESTS_MAX */
    bool guest_to_guest;       /* they reach each other */
    const struct rules *rules; /* they outlive the gateway */
    int log_fd;                /* or -1; it stays the caller's */
    /* Lends a descriptor of a fresh copy of /etc/resolv.conf, or returns -1. */
    int (*copy_resolv_conf)(void *context);
    /* Shows the user one printable line. */
    void (*tell)(void *context, const char *line);
    void *context;
};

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
    struct upstream *upstream;
    struct host_network *host;
    struct datagram_hub *datagrams;
    struct runtime runtime; /* the gateway's own time, timers, secret and memory; no stack's */
    struct heap heap;
    struct cache malloc_cache;
    struct guest *guests[GUESTS_MAX]; /* by number; NULL where there is none */
    size_t descriptor_limit;          /* the process's */
    struct share descriptors;
    struct lingers lingers; /* what former guests' connections still deliver */
    bool has_lost_bytes;    /* that their sender takes for delivered; the user was told */
    size_t memory_a_guest;
    struct tcp_budget tcp_budget;
    struct ephemeral_ports ephemeral_ports;
    struct table claims;             /* see siblings.c */
    const char *told[TOLD_ONCE_MAX]; /* the formats that gateway_report_once() has used */
};

static inline bool gateway_is_shared(const struct gateway *gateway)
{
    return gateway->settings.guest_limit > 1;
}

static inline size_t gateway_share_limit(const struct gateway *gateway, size_t limit)
{
    return gateway_is_shared(gateway) ? limit : SIZE_MAX;
}

int gateway_new(struct sheaf_loop *loop, const struct gateway_settings *settings,
                struct gateway **gateway, struct failure *failure);

/* Frees the guests too, and closes the lingering sockets. */
void gateway_free(struct gateway *gateway);

/* Takes the place of sheaf_loop_run(): one round of the loop, then the timers and errands. */
int gateway_run(struct gateway *gateway, uint64_t deadline);

/* An errand that is added while errands run waits for the next round, which does not sleep. */
static inline void gateway_add_errand(struct gateway *gateway, struct errand *errand)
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
