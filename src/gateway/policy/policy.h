/* Every flow passes through here: for its verdict when it starts, and into the log at its end. */
#ifndef GATEWAY_POLICY_POLICY_H
#define GATEWAY_POLICY_POLICY_H

#include "gateway/guest.h"

enum flow_protocol {
    FLOW_TCP,
    FLOW_UDP,
    FLOW_PING,
};

/* Its carrier embeds it, fills the first five fields and zeroes the rest, and counts the bytes. */
struct flow {
    struct sheaf_endpoint guest;
    struct sheaf_endpoint peer; /* as the guest names it; if inbound, the client's real address */
    uint8_t guest_number;
    uint8_t protocol;   /* enum flow_protocol */
    bool inbound;       /* through a published port */
    uint64_t bytes_out; /* from the guest */
    uint64_t bytes_in;
    uint64_t started;
    struct name *name;
};

/* Every free copes with NULL. */
int policy_new(struct gateway *gateway, struct policy **policy);
void policy_free(struct policy *policy);
int flow_log_new(struct gateway *gateway, struct flow_log **log);
void flow_log_free(struct flow_log *log);

/* Closes the addresses that its names had opened, so that the next guest inherits none. */
void policy_forget_guest(struct policy *policy, unsigned number);

/*
 * Starts a flow of the guest's and gives the `target` that the host's socket is to reach. Or
 * refuses it, which is logged and told, and ends it: -ECONNREFUSED if it is not allowed, and
 * -EHOSTUNREACH for an address that leads nowhere.
 */
int flow_start_out(struct gateway *gateway, struct flow *flow, struct sheaf_endpoint *target);

/* A published port is always allowed. */
void flow_start_in(struct gateway *gateway, struct flow *flow);

/* `error` is 0, or the negated errno that ended the flow or kept it from being carried. */
void flow_end(struct gateway *gateway, struct flow *flow, int error);

#endif
