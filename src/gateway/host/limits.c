#include "gateway/host/limits.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "os/small_file.h"

/* In a container the root of the mount is the process's own group, whatever its path says. */
static uint64_t lowest_limit(const char *mount, const char *group, const char *file)
{
    uint64_t lowest = UINT64_MAX;
    for (const char *end = group + strcspn(group, "\n"); end;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char path[PATH_MAX];
        char text[32] = "";
        if (snprintf(path, sizeof path, "%s%.*s/%s", mount, (int)(end - group), group, file) <
            (int)sizeof path)
            small_file_read(path, text, sizeof text);
        const uint64_t limit = strtoull(text, NULL, 10); /* 0 for "max" */
        if (limit)
            lowest = MIN(lowest, limit);
    }
    return lowest;
}

uint64_t host_cgroup_memory_limit(void)
{
    static const char version_1[] = ":memory:";
    static const char version_2[] = "\n0::";
    char groups[2 * PATH_MAX] = "\n";
    small_file_read("/proc/self/cgroup", groups + 1, sizeof groups - 1);
    const char *line = strstr(groups, version_1);
    if (line)
        return lowest_limit("/sys/fs/cgroup/memory", line + strlen(version_1),
                            "memory.limit_in_bytes");
    line = strstr(groups, version_2);
    return line ? lowest_limit("/sys/fs/cgroup", line + strlen(version_2), "memory.max")
                : UINT64_MAX;
}

struct port_range host_ephemeral_ports(void)
{
    char text[32];
    char *rest = NULL;
    small_file_read("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof text);
    const uint16_t first = (uint16_t)strtoul(text, &rest, 10);
    const uint16_t last = (uint16_t)strtoul(rest, NULL, 10);
    return (struct port_range){first, last ? last : UINT16_MAX};
}
