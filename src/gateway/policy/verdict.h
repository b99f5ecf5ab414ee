/* What the policy makes of a flow. */
#ifndef GATEWAY_POLICY_VERDICT_H
#define GATEWAY_POLICY_VERDICT_H

enum verdict {
    VERDICT_ALLOWED,
    VERDICT_NO_RULE,
    VERDICT_PRIVATE,          /* a name led there, but only an address rule opens it */
    VERDICT_CLOSED_HOST_PORT, /* at the gateway's address */
    VERDICT_LOOPBACK,         /* in any other spelling, which nothing opens */
    VERDICT_UNREACHABLE,
};

#endif
