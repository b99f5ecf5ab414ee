#include "gateway/rules/port_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* The index of the first range that does not end before `port`. */
static uint32_t find(const struct port_set *set, int port)
{
    uint32_t low = 0;
    for (uint32_t high = set->count; low < high;) {
        const uint32_t middle = (low + high) / 2;
        if (set->ranges[middle].last < port)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int port_set_add(struct port_set *set, struct port_range range)
{
    const uint32_t start = find(set, range.first - 1);
    uint32_t end = start;
    for (; end < set->count && set->ranges[end].first <= range.last + 1; end++) {
        range.first = MIN(range.first, set->ranges[end].first);
        range.last = MAX(range.last, set->ranges[end].last);
    }
    if (end == start) {
        struct port_range *ranges = realloc(set->ranges, (set->count + 1) * sizeof *ranges);
        if (!ranges)
            return -ENOMEM;
        set->ranges = ranges;
    }
    memmove(set->ranges + start + 1, set->ranges + end, (set->count - end) * sizeof range);
    set->ranges[start] = range;
    set->count = set->count + 1 - (end - start);
    return 0;
}

bool port_set_contains(const struct port_set *set, uint16_t port)
{
    const uint32_t index = find(set, port);
    return index < set->count && set->ranges[index].first <= port;
}

void port_set_destroy(struct port_set *set)
{
    free(set->ranges);
    *set = (struct port_set){0};
}
