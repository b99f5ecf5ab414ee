/* Tells the user, once for each destination, which option would let a refused flow through. */
#ifndef GATEWAY_POLICY_HINTS_H
#define GATEWAY_POLICY_HINTS_H

#include "gateway/policy/policy.h"

#define HINTS_MAX 1000

/* Zero it and set `gateway`. */
struct hints {
    struct gateway *gateway;
    size_t count;
    uint64_t shown[2 * HINTS_MAX]; /* hashes of the lines, open-addressed; 0 is free */
};

void hints_for_flow(struct hints *hints, const struct flow *flow, enum verdict verdict);
void hints_for_name(struct hints *hints, const char *name);

#endif
