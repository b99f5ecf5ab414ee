/* Writes the flow log: a line of JSON for each flow that has ended, and for each refused name. */
#ifndef GATEWAY_POLICY_FLOW_LOG_H
#define GATEWAY_POLICY_FLOW_LOG_H

#include "gateway/policy/policy.h"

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
