/* Which names the gateway's DNS has answered with which addresses. */
#ifndef GATEWAY_POLICY_SIGHTINGS_H
#define GATEWAY_POLICY_SIGHTINGS_H

#include "base/table.h"
#include "gateway/policy/flow.h"
#include "gateway/policy/name.h"

#define SIGHTINGS_MAX 32768

/* Programs keep an address far past its TTL, so one lasts this long from its last answer or use. */
#define SIGHTING_LIFETIME (SECOND * 24 * 60 * 60)

struct sightings {
    struct runtime *runtime;
    const struct rules *rules;
    struct table table;
    struct list by_use; /* the longest unused first */
    uint64_t answers;
};

int sightings_init(struct sightings *sightings, struct runtime *runtime, const struct rules *rules);
void sightings_clear(struct sightings *sightings);
void sightings_destroy(struct sightings *sightings);

/* A full table forgets what was unused the longest. False without memory. */
bool sightings_add(struct sightings *sightings, const struct ip_address *address,
                   struct name *name);

/*
 * The latest name of the flow's peer whose rules cover the flow, or else just the latest, or NULL.
 * It is lent.
 */
struct name *sightings_find(struct sightings *sightings, const struct flow *flow, bool *is_covered);

#endif
