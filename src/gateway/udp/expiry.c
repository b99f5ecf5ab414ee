/* How many flows a guest may have, and for how long. */
#include "gateway/udp/state.h"

static struct talk *first_due(const struct datagrams *owner, uint64_t *due)
{
    struct talk *first = NULL;
    *due = NEVER;
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++) {
        uint64_t its_due;
        struct age *age = expiry_list_first_due(&owner->flows[kind], &its_due);
        if (its_due < *due) {
            *due = its_due;
            first = CONTAINER_OF(age, struct talk, age);
        }
    }
    return first;
}

/* A use only puts a time-out off, so the timer may fire early, but never late. */
void nat_expiry_schedule(struct datagrams *owner)
{
    uint64_t due;
    first_due(owner, &due);
    loop_arm_timer(owner->guest->gateway->loop, &owner->expiry, due);
}

static void expire(struct timer *timer)
{
    struct datagrams *owner = CONTAINER_OF(timer, struct datagrams, expiry);
    uint64_t due;
    for (struct talk *talk;
         (talk = first_due(owner, &due)) && due <= loop_now(owner->guest->gateway->loop);)
        udp_flow_end(talk);
    nat_expiry_schedule(owner);
}

void nat_expiry_init(struct datagrams *owner)
{
    owner->expiry.fire = expire;
    struct expiry_limits limits = {UDP_FLOWS_MAX, UDP_FLOW_SHORT_LIFETIME, UDP_FLOW_LIFETIME,
                                   UDP_FLOW_PROTECTION};
    expiry_list_init(&owner->flows[UDP_FLOW_OUTBOUND], &limits);
    /* The other half is for TCP, and for whoever opens a descriptor without asking for room. */
    limits.count = MIN(owner->guest->gateway->descriptor_limit / 2, BINDINGS_MAX);
    expiry_list_init(&owner->bindings, &limits);
    /* Strangers must not be able to shut a published port. */
    limits.count = UDP_FLOWS_MAX;
    limits.protection = 0;
    expiry_list_init(&owner->flows[UDP_FLOW_INBOUND], &limits);
    expiry_list_init(
        &owner->flows[UDP_FLOW_REFUSED],
        &(struct expiry_limits){.count = REFUSALS_MAX, .short_lifetime = REFUSAL_LIFETIME});
}

bool nat_reclaim(struct datagrams *owner)
{
    struct age *age = expiry_list_victim(&owner->bindings, sheaf_now());
    struct outlet *outlet = age ? CONTAINER_OF(age, struct outlet, age) : NULL;
    if (!outlet || outlet->is_held)
        return false;
    nat_binding_end(outlet);
    return true;
}

bool nat_reserve_descriptor(struct datagrams *owner)
{
    while (!fair_share_has_room(&owner->guest->gateway->descriptors, owner->guest->number)) {
        if (!nat_reclaim(owner))
            return false;
    }
    return true;
}
