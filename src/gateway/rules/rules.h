/* Collects the allowlist: the names, networks and host ports that the user lets guests reach. */
#ifndef GATEWAY_RULES_RULES_H
#define GATEWAY_RULES_RULES_H

#include <stdint.h>

#include "base/address.h"
#include "os/error.h"

struct rules;
struct subnet;

/* They start out allowing everything but the host's loopback. NULL without memory. */
struct rules *rules_new(void);

/* Accepts NULL. */
void rules_free(struct rules *rules);

/* From now on, a rule that lies wholly in this subnet of the guests' is an error. */
void rules_exclude(struct rules *rules, const struct subnet *subnet);

/* Each explains a failure in `error`. -EINVAL means that the text is wrong. */

/* NAME or CIDR, with optional ports. After the first, everything that no rule allows is refused. */
int rules_allow(struct rules *rules, const char *text, struct sheaf_error *error);

/* One rule a line. A file without a rule allows nothing. */
int rules_allow_file(struct rules *rules, const char *path, struct sheaf_error *error);

/* PORT[-LAST][/udp]: that port of the host's loopback, at the gateway's address. */
int rules_open_host_port(struct rules *rules, const char *text, struct sheaf_error *error);

/* ---- Matching, in a time that does not grow with the number of rules ---- */

enum flow_protocol {
    FLOW_TCP,
    FLOW_UDP,
    FLOW_PING,
};

/* Whether the rules are an allowlist, so that everything else is refused. */
bool rules_restrict(const struct rules *rules);

bool rules_match_host_port(const struct rules *rules, enum flow_protocol protocol, uint16_t port);
bool rules_match_address(const struct rules *rules, const struct ip_address *address,
                         enum flow_protocol protocol, uint16_t port);
bool rules_match_name(const struct rules *rules, const char *name, enum flow_protocol protocol,
                      uint16_t port);

/* 0 if no rule covers the name. Names with the same value are allowed the same ports. */
uint64_t rules_port_digest(const struct rules *rules, const char *name);

/* ---- address_scope.c ---- */

enum scope {
    SCOPE_PUBLIC,     /* the internet, and the ranges for documentation */
    SCOPE_PRIVATE,    /* every other range that a host can be in */
    SCOPE_LOOPBACK,   /* whatever a kernel or a translator might take for the host itself */
    SCOPE_MULTICAST,  /* multicast, and the limited broadcast */
    SCOPE_UNROUTABLE, /* IPv6 addresses that mean nothing without their link */
};

/* An IPv6 address that carries an IPv4 one has the scope of that. */
enum scope scope_of(const struct ip_address *address);

#endif
