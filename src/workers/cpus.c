#include "workers/cpus.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "os/cgroup.h"

#define STAT_SIZE (32 * KIB) /* the lines of some 400 CPUs */

/* Of the figures in a CPU's line. */
#define IDLE_FIELD 3
#define IOWAIT_FIELD 4

/* Part of a CPU does not count: a thread that used it up would get all others throttled. */
void cpus_open(struct cpus *cpus)
{
    cpus->quota = (unsigned)MIN(MAX(cgroup_cpu_limit(), 1), CPU_SETSIZE);
    cpus->stat_fd = open("/proc/stat", O_RDONLY | O_CLOEXEC);
}

void cpus_close(struct cpus *cpus)
{
    if (cpus->stat_fd >= 0)
        close(cpus->stat_fd);
}

unsigned cpus_usable(const struct cpus *cpus)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) ? 1 : MIN((unsigned)CPU_COUNT(&set), cpus->quota);
}

uint64_t cpus_parse_idle_ticks(const char *text, const cpu_set_t *set)
{
    uint64_t ticks = 0;
    for (const char *line = text; (line = strstr(line, "\ncpu")) && strchr(++line, '\n');) {
        char *rest;
        const unsigned long cpu = strtoul(line + strlen("cpu"), &rest, 10);
        for (int i = 0; i <= IOWAIT_FIELD && cpu < CPU_SETSIZE && CPU_ISSET(cpu, set); i++) {
            const uint64_t field = strtoull(rest, &rest, 10);
            ticks += i >= IDLE_FIELD ? field : 0;
        }
    }
    return ticks;
}

uint64_t cpus_idle_time(const struct cpus *cpus)
{
    char text[STAT_SIZE];
    cpu_set_t set;
    const ssize_t length = pread(cpus->stat_fd, text, sizeof text - 1, 0);
    if (length <= 0 || sched_getaffinity(0, sizeof set, &set))
        return NEVER;
    text[length] = '\0';
    /* A sandbox that makes the file up shows zeros. */
    const uint64_t ticks = cpus_parse_idle_ticks(text, &set);
    return ticks ? ticks * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK)) : NEVER;
}
