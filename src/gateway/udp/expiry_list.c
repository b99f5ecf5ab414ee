/* Keeps entries in lines by their standing, oldest first, and picks the one to give up. */
#include "gateway/udp/expiry_list.h"

/* Brief ones keep this share, or else each newcomer would push out the one before it. */
#define SHORT_LIVED_SHARE 4

void expiry_list_init(struct ages *ages, const struct expiry_limits *limits)
{
    *ages = (struct ages){.limits = *limits};
    for (size_t i = 0; i < EVICTION_CLASS_COUNT; i++)
        list_init(&ages->lines[i]);
}

void expiry_list_remove(struct ages *ages, struct age *age)
{
    if (!list_is_linked(&age->node))
        return;
    list_remove(&age->node);
    ages->count--;
    ages->short_lived_count -= age->eviction_class == EVICTION_SHORT_LIVED;
}

void expiry_list_touch(struct ages *ages, struct age *age, enum eviction_class eviction_class,
                       uint64_t now)
{
    expiry_list_remove(ages, age);
    age->used = now;
    age->eviction_class = MAX(age->eviction_class, eviction_class);
    list_append(&ages->lines[age->eviction_class], &age->node);
    ages->count++;
    ages->short_lived_count += age->eviction_class == EVICTION_SHORT_LIVED;
}

static struct age *oldest(const struct ages *ages, enum eviction_class eviction_class)
{
    struct list_node *node = list_first(&ages->lines[eviction_class]);
    return node ? CONTAINER_OF(node, struct age, node) : NULL;
}

struct age *expiry_list_victim(const struct ages *ages, uint64_t now)
{
    struct age *repeated = oldest(ages, EVICTION_ASSURED);
    struct age *lasting = oldest(ages, EVICTION_LONG_LIVED);
    if (ages->short_lived_count * SHORT_LIVED_SHARE < ages->count) {
        if (repeated)
            return repeated;
        if (lasting && lasting->used + ages->limits.protection <= now)
            return lasting;
    }
    return oldest(ages, EVICTION_SHORT_LIVED);
}

struct age *expiry_list_first_due(const struct ages *ages, uint64_t *due)
{
    struct age *first = NULL;
    *due = NEVER;
    for (enum eviction_class eviction_class = 0; eviction_class < EVICTION_CLASS_COUNT;
         eviction_class++) {
        struct age *age = oldest(ages, eviction_class);
        const uint64_t lifetime = eviction_class == EVICTION_SHORT_LIVED
                                      ? ages->limits.short_lifetime
                                      : ages->limits.lifetime;
        if (age && age->used + lifetime < *due) {
            *due = age->used + lifetime;
            first = age;
        }
    }
    return first;
}
