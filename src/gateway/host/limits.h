/* Limits that the host states in files, to be read before the gateway is confined. */
#ifndef GATEWAY_HOST_LIMITS_H
#define GATEWAY_HOST_LIMITS_H

#include <stdint.h>

struct ephemeral_ports {
    uint16_t first;
    uint16_t last;
};

/* The lowest memory limit of the process's cgroup and those above it, or UINT64_MAX. */
uint64_t host_cgroup_memory_limit(void);

/* The ports from which connect() chooses. All of them, if the host does not say. */
struct ephemeral_ports host_ephemeral_ports(void);

#endif
