#include "gateway/expiry_list.h"

/* Short-lived entries keep this share, or each new entry would evict the one before it. */
#define SHORT_LIVED_SHARE 4

static void schedule(struct expiry_list *list)
{
    uint64_t due;
    expiry_list_first_due(list, &due);
    loop_arm_timer(list->loop, &list->timer, due);
}

static void timer_fired(struct timer *timer)
{
    struct expiry_list *list = CONTAINER_OF(timer, struct expiry_list, timer);
    expiry_list_expire(list, loop_now(list->loop));
    schedule(list);
}

void expiry_list_init(struct expiry_list *list, const struct expiry_limits *limits,
                      expiry_handler *end, struct sheaf_loop *loop)
{
    *list = (struct expiry_list){
        .limits = *limits, .end = end, .loop = loop, .timer.fire = timer_fired};
    for (size_t i = 0; i < EVICTION_CLASS_COUNT; i++)
        list_init(&list->by_class[i]);
}

static void unlink_entry(struct expiry_list *list, struct expiry_entry *entry)
{
    if (!list_is_linked(&entry->node))
        return;
    list_remove(&entry->node);
    list->count--;
    list->short_lived_count -= entry->eviction_class == EVICTION_SHORT_LIVED;
}

void expiry_list_remove(struct expiry_list *list, struct expiry_entry *entry)
{
    unlink_entry(list, entry);
    if (!list->count && list->loop)
        loop_cancel_timer(list->loop, &list->timer);
}

void expiry_list_touch(struct expiry_list *list, struct expiry_entry *entry,
                       enum eviction_class eviction_class, uint64_t now)
{
    const bool is_new = !list_is_linked(&entry->node);
    unlink_entry(list, entry);
    entry->used = now;
    entry->eviction_class = MAX(entry->eviction_class, eviction_class);
    list_append(&list->by_class[entry->eviction_class], &entry->node);
    list->count++;
    list->short_lived_count += entry->eviction_class == EVICTION_SHORT_LIVED;
    /* A use only postpones a timeout, so the timer may fire early, but never late. */
    if (is_new && list->loop)
        schedule(list);
}

static struct expiry_entry *oldest(const struct expiry_list *list,
                                   enum eviction_class eviction_class)
{
    return LIST_FIRST_OF(&list->by_class[eviction_class], struct expiry_entry, node);
}

struct expiry_entry *expiry_list_victim(const struct expiry_list *list, uint64_t now)
{
    struct expiry_entry *assured = oldest(list, EVICTION_ASSURED);
    struct expiry_entry *long_lived = oldest(list, EVICTION_LONG_LIVED);
    if (list->short_lived_count * SHORT_LIVED_SHARE < list->count) {
        if (assured)
            return assured;
        if (long_lived && long_lived->used + list->limits.protection <= now)
            return long_lived;
    }
    return oldest(list, EVICTION_SHORT_LIVED);
}

bool expiry_list_make_room(struct expiry_list *list, uint64_t now)
{
    struct expiry_entry *victim = expiry_list_is_full(list) ? expiry_list_victim(list, now) : NULL;
    if (victim)
        list->end(list, victim);
    return !expiry_list_is_full(list);
}

struct expiry_entry *expiry_list_first_due(const struct expiry_list *list, uint64_t *due)
{
    struct expiry_entry *first = NULL;
    *due = NEVER;
    for (enum eviction_class eviction_class = 0; eviction_class < EVICTION_CLASS_COUNT;
         eviction_class++) {
        struct expiry_entry *entry = oldest(list, eviction_class);
        const uint64_t lifetime = eviction_class == EVICTION_SHORT_LIVED
                                      ? list->limits.short_lifetime
                                      : list->limits.lifetime;
        if (entry && entry->used + lifetime < *due) {
            *due = entry->used + lifetime;
            first = entry;
        }
    }
    return first;
}

void expiry_list_expire(struct expiry_list *list, uint64_t now)
{
    uint64_t due;
    for (struct expiry_entry *entry; (entry = expiry_list_first_due(list, &due)) && due <= now;)
        list->end(list, entry);
}
