/* What the gateway's DNS asks of the policy, and what it reports to it. */
#ifndef GATEWAY_POLICY_LOOKUP_H
#define GATEWAY_POLICY_LOOKUP_H

#include "gateway/policy/name.h"
#include "gateway/state.h"

/* Whether the name may be resolved. If not, that is logged and told. */
bool policy_admit_lookup(struct gateway *gateway, uint8_t guest, const char *name,
                         uint16_t guest_port);

/* Notes that a guest is about to learn these addresses for the name. False without memory. */
bool policy_note_answer(struct gateway *gateway, uint8_t guest, const char *name,
                        const struct ip_address *addresses, size_t count);

#endif
