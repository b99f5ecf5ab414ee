/* Tells how many CPUs the process may use, and how idle they are. It works after confinement. */
#ifndef WORKERS_CPUS_H
#define WORKERS_CPUS_H

#include <sched.h>
#include <stdint.h>

struct cpus {
    unsigned quota; /* whole CPUs that the cgroups allow; at least 1 */
    int stat_fd;    /* /proc/stat, or -1 */
};

void cpus_open(struct cpus *cpus);
void cpus_close(struct cpus *cpus);

/* By the calling thread's affinity and the quota. */
unsigned cpus_usable(const struct cpus *cpus);

/* The time that the CPUs of that affinity have been idle, in all. NEVER if it is unknown. */
uint64_t cpus_idle_time(const struct cpus *cpus);

/* The same in clock ticks, from the text of /proc/stat. */
uint64_t cpus_parse_idle_ticks(const char *text, const cpu_set_t *set);

#endif
