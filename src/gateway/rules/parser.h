/* Parses one rule, DESTINATION[:PORTS][/PROTOCOL], as people type it. */
#ifndef GATEWAY_RULES_PARSER_H
#define GATEWAY_RULES_PARSER_H

#include "gateway/rules/domain_name.h"
#include "gateway/rules/port_set.h"
#include "gateway/rules/rules.h"

#define RULE_TEXT_MAX 1024
#define FLOW_PROTOCOL_COUNT (FLOW_PING + 1)

struct rule {
    char name[sizeof "*." + NAME_PLAIN_MAX]; /* NAME, *.NAME or *; empty for a network */
    struct ip_address network;
    unsigned prefix_length; /* of all 128 bits */
    unsigned protocols;     /* a bit for each enum flow_protocol */
    size_t range_count;
    struct port_range ranges[RULE_TEXT_MAX / 2];
};

/* "tcp", "udp" or "ping". */
const char *rule_protocol_name(enum flow_protocol protocol);

/* Both return 0, or -EINVAL with the cause and the cure. */
int rule_parse(const char *text, struct rule *rule, struct sheaf_error *error);

/* Sets only the protocol and the ranges. */
int rule_parse_host_port(const char *text, struct rule *rule, struct sheaf_error *error);

#endif
