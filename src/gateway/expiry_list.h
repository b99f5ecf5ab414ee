/*
 * Keeps a bounded set of entries that time out, and chooses which to evict before that. It serves
 * UDP flows, NAT bindings, DNS answers and connections, and API clients.
 */
#ifndef GATEWAY_EXPIRY_LIST_H
#define GATEWAY_EXPIRY_LIST_H

#include "event/loop.h"

/* Only UDP uses more than the first. */
enum eviction_class {
    EVICTION_SHORT_LIVED, /* one request, and perhaps its reply */
    EVICTION_ASSURED,     /* the initiator sent again after a reply */
    EVICTION_LONG_LIVED,  /* the initiator still sent after a second */
    EVICTION_CLASS_COUNT,
};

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

struct expiry_list;

/* Ends an entry that has timed out or is evicted. It must call expiry_list_remove(). */
typedef void expiry_handler(struct expiry_list *list, struct expiry_entry *entry);

struct expiry_list {
    struct expiry_limits limits;
    expiry_handler *end;
    struct sheaf_loop *loop;
    struct timer timer;
    size_t count;
    size_t short_lived_count;
    struct list by_class[EVICTION_CLASS_COUNT]; /* least recently used first */
};

/* Without a `loop` there is no timer, and entries time out only in expiry_list_expire(). */
void expiry_list_init(struct expiry_list *list, const struct expiry_limits *limits,
                      expiry_handler *end, struct sheaf_loop *loop);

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

/* Ends that entry if the list is full. False if it stays full. */
bool expiry_list_make_room(struct expiry_list *list, uint64_t now);

/* The entry that times out first, and when. NULL and NEVER if there is none. */
struct expiry_entry *expiry_list_first_due(const struct expiry_list *list, uint64_t *due);

/* Ends the entries that have timed out. */
void expiry_list_expire(struct expiry_list *list, uint64_t now);

/* Ends all entries. An empty list has no timer running, and may be freed. */
static inline void expiry_list_clear(struct expiry_list *list)
{
    expiry_list_expire(list, NEVER);
}

#endif
