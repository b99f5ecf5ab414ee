#include "gateway/expiry_list.h"

/* Short-lived entries keep this share, or each new entry would evict the one before it. */
#define SHORT_LIVED_SHARE 4

void expiry_list_init(struct expiry_list *list, const struct expiry_limits *limits)
{
    *list = (struct expiry_list){.limits = *limits};
    for (size_t i = 0; i < EVICTION_CLASS_COUNT; i++)
        list_init(&list->by_class[i]);
}

void expiry_list_remove(struct expiry_list *list, struct expiry_entry *entry)
{
    if (!list_is_linked(&entry->node))
        return;
    list_remove(&entry->node);
    list->count--;
    list->short_lived_count -= entry->eviction_class == EVICTION_SHORT_LIVED;
}

void expiry_list_touch(struct expiry_list *list, struct expiry_entry *entry,
                       enum eviction_class eviction_class, uint64_t now)
{
    expiry_list_remove(list, entry);
    entry->used = now;
    entry->eviction_class = MAX(entry->eviction_class, eviction_class);
    list_append(&list->by_class[entry->eviction_class], &entry->node);
    list->count++;
    list->short_lived_count += entry->eviction_class == EVICTION_SHORT_LIVED;
}

static struct expiry_entry *oldest(const struct expiry_list *list,
                                   enum eviction_class eviction_class)
{
    struct list_node *node = list_first(&list->by_class[eviction_class]);
    return node ? CONTAINER_OF(node, struct expiry_entry, node) : NULL;
}

struct expiry_entry *expiry_list_victim(const struct expiry_list *list, uint64_t now)
{
    struct expiry_entry *repeated = oldest(list, EVICTION_ASSURED);
    struct expiry_entry *lasting = oldest(list, EVICTION_LONG_LIVED);
    if (list->short_lived_count * SHORT_LIVED_SHARE < list->count) {
        if (repeated)
            return repeated;
        if (lasting && lasting->used + list->limits.protection <= now)
            return lasting;
    }
    return oldest(list, EVICTION_SHORT_LIVED);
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
