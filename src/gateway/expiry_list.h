/* Keeps a bounded set of entries that time out, and chooses which to evict before that. */
#ifndef GATEWAY_EXPIRY_LIST_H
#define GATEWAY_EXPIRY_LIST_H

#include "base/list.h"
#include "base/util.h"

enum eviction_class {
    EVICTION_SHORT_LIVED, /* one request, and perhaps its reply */
    EVICTION_ASSURED,     /* the initiator sent again after a reply */
    EVICTION_LONG_LIVED,  /* the initiator still sent after LONG_LIVED_AFTER */
    EVICTION_CLASS_COUNT,
};

#define LONG_LIVED_AFTER SECOND

/* A zeroed entry is in no list. */
struct expiry_entry {
    struct list_node node;
    uint64_t used;
    enum eviction_class eviction_class;
};

struct expiry_limits {
    size_t count;
    uint64_t short_lifetime; /* both from the latest use */
    uint64_t lifetime;
    uint64_t protection; /* a long-lived entry is not evicted this soon after a use */
};

struct expiry_list {
    struct expiry_limits limits;
    size_t count;
    size_t short_lived_count;
    struct list by_class[EVICTION_CLASS_COUNT]; /* least recently used first */
};

void expiry_list_init(struct expiry_list *list, const struct expiry_limits *limits);

static inline bool expiry_list_is_full(const struct expiry_list *list)
{
    return list->count >= list->limits.count;
}

/* Adds the entry, or records a use. Its eviction class never falls. */
void expiry_list_touch(struct expiry_list *list, struct expiry_entry *entry,
                       enum eviction_class eviction_class, uint64_t now);
void expiry_list_remove(struct expiry_list *list, struct expiry_entry *entry);

/* The entry to evict, or NULL if none can be spared. */
struct expiry_entry *expiry_list_victim(const struct expiry_list *list, uint64_t now);

/* The entry that times out first, and when. NULL and NEVER if there is none. */
struct expiry_entry *expiry_list_first_due(const struct expiry_list *list, uint64_t *due);

#endif
