/* Reads the host's limits from /proc and /sys, which must happen before confinement. */
#ifndef GATEWAY_HOST_LIMITS_H
#define GATEWAY_HOST_LIMITS_H

#include "gateway/rules/port_set.h"

/* The lowest memory limit of the process's cgroup and those above it, or UINT64_MAX. */
uint64_t host_cgroup_memory_limit(void);

/* The ports from which connect() chooses. All of them, if the host does not say. */
struct port_range host_ephemeral_ports(void);

#endif
