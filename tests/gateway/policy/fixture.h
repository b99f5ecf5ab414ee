/* Builds a gateway with only its policy and its log, which opens no socket. */
#ifndef TESTS_GATEWAY_POLICY_FIXTURE_H
#define TESTS_GATEWAY_POLICY_FIXTURE_H

#include "gateway/policy/policy.h"
#include "gateway/rules/rules.h"
#include "support/check.h"

struct fixture {
    struct gateway gateway;
    struct rules *rules;
    struct sheaf_endpoint target; /* of the latest flow */
    size_t report_count;
    struct sheaf_error last_report; /* the latest line */
};

/* `log_fd` may be -1. Add rules before the first answer. */
struct fixture *fixture_new(int log_fd);

/* Fails if memory leaked. */
void fixture_free(struct fixture *fixture);

void fixture_allow(struct fixture *fixture, const char *rule);
void fixture_answer(struct fixture *fixture, const char *name, const char *address);
struct flow fixture_flow(enum flow_protocol protocol, const char *address, uint16_t port);

/* Starts and ends a flow, and returns what flow_start_out() did. */
int fixture_try(struct fixture *fixture, enum flow_protocol protocol, const char *address,
                uint16_t port);

static inline bool fixture_passes(struct fixture *fixture, const char *address, uint16_t port)
{
    return fixture_try(fixture, FLOW_TCP, address, port) == 0;
}

#endif
