/* Limits the number of a guest's UDP flows and bindings, and ends those that time out. */
#include "gateway/udp/state.h"

static struct udp_flow *first_due(const struct nat *nat, uint64_t *due)
{
    struct udp_flow *first = NULL;
    *due = NEVER;
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++) {
        uint64_t its_due;
        struct expiry_entry *entry = expiry_list_first_due(&nat->flows[kind], &its_due);
        if (its_due < *due) {
            *due = its_due;
            first = CONTAINER_OF(entry, struct udp_flow, expiry);
        }
    }
    return first;
}

/* Use only postpones a timeout, so the timer may fire early, but never late. */
void nat_expiry_schedule(struct nat *nat)
{
    uint64_t due;
    first_due(nat, &due);
    loop_arm_timer(nat->gateway->loop, &nat->expiry_timer, due);
}

static void expire(struct timer *timer)
{
    struct nat *nat = CONTAINER_OF(timer, struct nat, expiry_timer);
    uint64_t due;
    for (struct udp_flow *flow;
         (flow = first_due(nat, &due)) && due <= loop_now(nat->gateway->loop);)
        udp_flow_end(flow);
    nat_expiry_schedule(nat);
}

void nat_expiry_init(struct nat *nat)
{
    nat->expiry_timer.fire = expire;
    struct expiry_limits limits = {UDP_FLOWS_MAX, UDP_FLOW_SHORT_LIFETIME, UDP_FLOW_LIFETIME,
                                   UDP_FLOW_PROTECTION};
    expiry_list_init(&nat->flows[UDP_FLOW_OUTBOUND], &limits);
    /* The other half is for TCP, and for whoever opens a descriptor without asking for room. */
    limits.count = MIN(nat->gateway->descriptor_limit / 2, BINDINGS_MAX);
    expiry_list_init(&nat->bindings, &limits);
    /* Remote clients must not be able to block a published port by filling the table. */
    limits.count = UDP_FLOWS_MAX;
    limits.protection = 0;
    expiry_list_init(&nat->flows[UDP_FLOW_INBOUND], &limits);
    expiry_list_init(
        &nat->flows[UDP_FLOW_REFUSED],
        &(struct expiry_limits){.count = REFUSALS_MAX, .short_lifetime = REFUSAL_LIFETIME});
}

bool nat_reclaim(struct nat *nat)
{
    struct expiry_entry *entry = expiry_list_victim(&nat->bindings, sheaf_now());
    struct nat_binding *binding = entry ? CONTAINER_OF(entry, struct nat_binding, expiry) : NULL;
    if (!binding || binding->is_held)
        return false;
    nat_binding_end(binding);
    return true;
}

bool nat_reserve_descriptor(struct nat *nat)
{
    while (!fair_share_has_room(&nat->gateway->descriptors, nat->guest->number)) {
        if (!nat_reclaim(nat))
            return false;
    }
    return true;
}
