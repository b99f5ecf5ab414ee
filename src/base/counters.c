#include "base/counters.h"

#define NAME_SIZE 40

#define EVENT_NAME(name, text) text,
#define COPY_NAME(name, text) "copy." text,
#define DROP_NAME(name, text) "drop." text,

/* Arrays rather than pointers, so that the table needs no relocation. */
static const char names[][NAME_SIZE] = {EVENTS(EVENT_NAME) COPY_REASONS(COPY_NAME)
                                            DROP_REASONS(DROP_NAME)};

const char *counters_read(const struct counters *counters, size_t index, uint64_t *value)
{
    const size_t first_copy = EVENT_COUNT;
    const size_t first_drop = first_copy + COPY_REASON_COUNT;
    if (index < first_copy)
        *value = counters->events[index];
    else if (index < first_drop)
        *value = counters->copied[index - first_copy];
    else if (index < first_drop + DROP_REASON_COUNT)
        *value = counters->dropped[index - first_drop];
    else
        return NULL;
    return names[index];
}

static void add(uint64_t *values, const uint64_t *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] += more[i];
}

void counters_add(struct counters *total, const struct counters *more)
{
    add(total->copied, more->copied, COPY_REASON_COUNT);
    add(total->dropped, more->dropped, DROP_REASON_COUNT);
    add(total->events, more->events, EVENT_COUNT);
}

static uint64_t total(const uint64_t *values, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

uint64_t counters_total_copied(const struct counters *counters)
{
    return total(counters->copied, COPY_REASON_COUNT);
}

uint64_t counters_total_dropped(const struct counters *counters)
{
    return total(counters->dropped, DROP_REASON_COUNT);
}
