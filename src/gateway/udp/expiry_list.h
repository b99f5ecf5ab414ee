/* A bounded set of things that time out, and the order in which they are given up before that. */
#ifndef GATEWAY_UDP_EXPIRY_LIST_H
#define GATEWAY_UDP_EXPIRY_LIST_H

#include "base/list.h"
#include "base/util.h"

enum eviction_class {
    EVICTION_SHORT_LIVED, /* one question, and perhaps its answer */
    EVICTION_ASSURED,     /* whoever began spoke again after an answer */
    EVICTION_LONG_LIVED,  /* whoever began still spoke after LONG_LIVED_AFTER */
    EVICTION_CLASS_COUNT,
};

#define LONG_LIVED_AFTER SECOND

/* A zeroed one is in no set. */
struct age {
    struct list_node node;
    uint64_t used;
    enum eviction_class eviction_class;
};

struct expiry_limits {
    size_t count;
    uint64_t short_lifetime; /* both from the latest use */
    uint64_t lifetime;
    uint64_t protection; /* what is lasting is not given up so soon after a use */
};

struct ages {
    struct expiry_limits limits;
    size_t count;
    size_t short_lived_count;
    struct list lines[EVICTION_CLASS_COUNT]; /* least recently used first */
};

void expiry_list_init(struct ages *ages, const struct expiry_limits *limits);

static inline bool expiry_list_is_full(const struct ages *ages)
{
    return ages->count >= ages->limits.count;
}

/* Adds it, or notes a use. Its standing never falls. */
void expiry_list_touch(struct ages *ages, struct age *age, enum eviction_class eviction_class,
                       uint64_t now);
void expiry_list_remove(struct ages *ages, struct age *age);

/* NULL if none can be spared. */
struct age *expiry_list_victim(const struct ages *ages, uint64_t now);

/* The one that times out first, and when. NULL and NEVER if there is none. */
struct age *expiry_list_first_due(const struct ages *ages, uint64_t *due);

#endif
