#include "os/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "os/small_file.h"

#define MOUNT "/sys/fs/cgroup"

/* Where one version of cgroups keeps a limit. */
struct source {
    const char *marker; /* precedes the group's path in /proc/self/cgroup */
    const char *mount;
    const char *file;
    const char *divisor_file; /* or NULL, if `file` has any divisor as its second number */
};

/* Returns the file's first number, or 0 for a word such as "max" or "-1". */
static uint64_t read_numbers(const char *folder, const char *file, uint64_t *second)
{
    char path[PATH_MAX];
    char text[64] = "";
    char *rest;
    if (snprintf(path, sizeof path, "%s/%s", folder, file) < (int)sizeof path)
        small_file_read(path, text, sizeof text);
    const uint64_t first = strtoull(text, &rest, 10);
    *second = strtoull(rest, NULL, 10);
    return text[0] == '-' ? 0 : first;
}

/* In a container the root of the mount is the process's own group, whatever its path says. */
static uint64_t lowest_limit(const struct source *source, const char *group)
{
    uint64_t lowest = UINT64_MAX;
    for (const char *end = group + strcspn(group, "\n"); end;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char folder[PATH_MAX];
        uint64_t divisor;
        (void)snprintf(folder, sizeof folder, "%s%.*s", source->mount, (int)(end - group), group);
        const uint64_t limit = read_numbers(folder, source->file, &divisor);
        if (limit && source->divisor_file)
            divisor = read_numbers(folder, source->divisor_file, &divisor);
        if (limit)
            lowest = MIN(lowest, limit / MAX(divisor, 1));
    }
    return lowest;
}

/* Uses the first source that the process has. */
static uint64_t find_limit(const struct source *sources, size_t count)
{
    char groups[2 * PATH_MAX] = "\n";
    small_file_read("/proc/self/cgroup", groups + 1, sizeof groups - 1);
    for (const struct source *source = sources; source < sources + count; source++) {
        const char *line = strstr(groups, source->marker);
        if (line)
            return lowest_limit(source, line + strlen(source->marker));
    }
    return UINT64_MAX;
}

uint64_t cgroup_memory_limit(void)
{
    static const struct source sources[] = {
        {":memory:", MOUNT "/memory", "memory.limit_in_bytes", NULL},
        {"\n0::", MOUNT, "memory.max", NULL},
    };
    return find_limit(sources, ARRAY_LENGTH(sources));
}

uint64_t cgroup_cpu_limit(void)
{
    static const struct source sources[] = {
        {":cpu,cpuacct:", MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"},
        {":cpu:", MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"},
        {"\n0::", MOUNT, "cpu.max", NULL},
    };
    return find_limit(sources, ARRAY_LENGTH(sources));
}
