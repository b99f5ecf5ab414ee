/* Applies the rules to each flow and DNS query, and logs each flow when it ends. */
#ifndef GATEWAY_POLICY_POLICY_H
#define GATEWAY_POLICY_POLICY_H

#include "gateway/guest.h"
#include "gateway/rules/domain_name.h"

#define HINTS_MAX 1000
#define ANSWER_RECORDS_MAX 32768

/* Programs keep an address far past its TTL, so one lasts this long from its last answer or use. */
#define ANSWER_RECORD_LIFETIME (SECOND * 24 * 60 * 60)

enum verdict {
    VERDICT_ALLOWED,
    VERDICT_NO_RULE,
    VERDICT_PRIVATE,          /* a name resolved to it, but only an address rule allows it */
    VERDICT_CLOSED_HOST_PORT, /* at the gateway's address */
    VERDICT_LOOPBACK,         /* the host's loopback at any other address, which is never allowed */
    VERDICT_UNREACHABLE,
};

/* A domain name, shared by the addresses that it was answered with, and by their flows. */
struct name {
    uint32_t references;
    char text[];
};

/* Its owner sets the first five fields, zeroes the others, and counts the bytes. */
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

int policy_start(struct gateway *gateway);

/* Accepts NULL. */
void policy_free(struct policy *policy);

/* Forgets the addresses that its names had allowed, so that the next guest inherits none. */
void policy_forget_guest(struct policy *policy, unsigned number);

/*
 * Starts an outbound flow, and gives the `target` that the host's socket is to reach. A refused
 * flow is logged, reported and ended: -ECONNREFUSED if it is not allowed, and -EHOSTUNREACH for an
 * unroutable address.
 */
int flow_start_out(struct gateway *gateway, struct flow *flow, struct sheaf_endpoint *target);

/* A published port is always allowed. */
void flow_start_in(struct gateway *gateway, struct flow *flow);

/* `error` is 0, or the negated errno that ended the flow or kept it from being carried. */
void flow_end(struct gateway *gateway, struct flow *flow, int error);

/* Whether the name may be resolved. A refusal is logged and reported. */
bool policy_admit_lookup(struct gateway *gateway, uint8_t guest, const char *name,
                         uint16_t guest_port);

/* Records that a guest is about to learn these addresses for the name. False without memory. */
bool policy_note_answer(struct gateway *gateway, uint8_t guest, const char *name,
                        const struct ip_address *addresses, size_t count);

/* ---- flow_log.c ---- */

/* The gateway's `log` stays NULL if the settings ask for no log. The other calls accept that. */
int flow_log_start(struct gateway *gateway);
void flow_log_free(struct flow_log *log);

/* Both do nothing without a log. `error` is as for flow_end(). */
void flow_log_flow(struct flow_log *log, const struct flow *flow, enum verdict verdict, int error);
void flow_log_refused_name(struct flow_log *log, uint8_t guest, const char *name,
                           uint16_t guest_port);

/* Makes writes wait for a slow reader. It is for the exit, when all flows end at once. */
void flow_log_wait_for_reader(struct flow_log *log);

#endif
