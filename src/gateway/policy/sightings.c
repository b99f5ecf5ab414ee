/*
 * Thousands of names may share one address. Of those that the rules allow the same ports it keeps
 * only the latest, so that a lookup stays short and still nothing that was admitted is lost.
 */
#include "gateway/policy/sightings.h"

#include "gateway/policy/match.h"

struct sighting {
    struct table_node node;
    struct list_node use_node;
    struct ip_address address;
    struct name *name;
    uint64_t grant;
    uint64_t answer; /* higher is later */
    uint64_t used;
};

int sightings_init(struct sightings *sightings, struct runtime *runtime, const struct rules *rules)
{
    *sightings = (struct sightings){.runtime = runtime, .rules = rules};
    list_init(&sightings->by_use);
    return table_init(&sightings->table, &runtime->memory);
}

static struct sighting *longest_unused(const struct sightings *sightings)
{
    struct list_node *node = list_first(&sightings->by_use);
    return node ? CONTAINER_OF(node, struct sighting, use_node) : NULL;
}

static void forget(struct sightings *sightings, struct sighting *sighting)
{
    struct memory *memory = &sightings->runtime->memory;
    table_remove(&sightings->table, &sighting->node);
    list_remove(&sighting->use_node);
    name_release(memory, sighting->name);
    memory_release(memory, sighting, sizeof *sighting);
}

void sightings_clear(struct sightings *sightings)
{
    for (struct sighting *sighting; (sighting = longest_unused(sightings));)
        forget(sightings, sighting);
}

void sightings_destroy(struct sightings *sightings)
{
    sightings_clear(sightings);
    table_destroy(&sightings->table);
}

static void expire(struct sightings *sightings)
{
    for (struct sighting *sighting; (sighting = longest_unused(sightings));) {
        if (sighting->used + SIGHTING_LIFETIME > sightings->runtime->now)
            return;
        forget(sightings, sighting);
    }
}

static void use(struct sightings *sightings, struct sighting *sighting)
{
    sighting->used = sightings->runtime->now;
    list_remove(&sighting->use_node);
    list_append(&sightings->by_use, &sighting->use_node);
}

static uint32_t hash_address(const struct sightings *sightings, const struct ip_address *address)
{
    return (uint32_t)hash_words(&sightings->runtime->secret, address->words,
                                ARRAY_LENGTH(address->words));
}

static struct sighting *find_or_add(struct sightings *sightings, const struct ip_address *address,
                                    uint64_t grant)
{
    const uint32_t hash = hash_address(sightings, address);
    for (struct table_node *node = table_find(&sightings->table, hash); node;
         node = table_find_next(node)) {
        struct sighting *sighting = CONTAINER_OF(node, struct sighting, node);
        if (sighting->grant == grant && ip_equal(&sighting->address, address))
            return sighting;
    }
    if (sightings->table.count == SIGHTINGS_MAX)
        forget(sightings, longest_unused(sightings));
    struct sighting *made = memory_allocate(&sightings->runtime->memory, sizeof *made);
    if (made) {
        made->address = *address;
        made->grant = grant;
        table_insert(&sightings->table, &made->node, hash);
    }
    return made;
}

bool sightings_add(struct sightings *sightings, const struct ip_address *address, struct name *name)
{
    struct sighting *sighting =
        find_or_add(sightings, address, rules_grant(sightings->rules, name->text));
    if (!sighting)
        return false;
    name_hold(name);
    name_release(&sightings->runtime->memory, sighting->name);
    sighting->name = name;
    sighting->answer = ++sightings->answers;
    use(sightings, sighting);
    return true;
}

struct name *sightings_find(struct sightings *sightings, const struct flow *flow, bool *is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    struct sighting *best = NULL;
    *is_covered = false;
    expire(sightings);
    if (!sightings->table.count)
        return NULL;
    for (struct table_node *node = table_find(&sightings->table, hash_address(sightings, &address));
         node; node = table_find_next(node)) {
        struct sighting *sighting = CONTAINER_OF(node, struct sighting, node);
        if (!ip_equal(&sighting->address, &address))
            continue;
        const bool covers =
            sighting->grant && rules_match_name(sightings->rules, sighting->name->text,
                                                flow->protocol, flow->peer.port);
        if (!best || (covers == *is_covered ? sighting->answer > best->answer : covers)) {
            best = sighting;
            *is_covered = covers;
        }
    }
    if (!best)
        return NULL;
    use(sightings, best);
    return best->name;
}
