/* Matches addresses and names against the rules, in a time that does not grow with their number. */
#ifndef GATEWAY_RULES_MATCH_H
#define GATEWAY_RULES_MATCH_H

#include "base/address.h"
#include "gateway/rules/rules.h"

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

#endif
