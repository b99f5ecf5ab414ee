/* Reads the limits of the process's cgroup and those above it, in either version of cgroups. */
#ifndef OS_CGROUP_H
#define OS_CGROUP_H

#include <stdint.h>

/* Both return the lowest limit, or UINT64_MAX. */
uint64_t cgroup_memory_limit(void);
uint64_t cgroup_cpu_limit(void); /* in whole CPUs, rounded down */

#endif
