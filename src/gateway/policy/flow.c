/* The verdict on each flow and each name. */
#include "gateway/policy/flow.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/host_network.h"
#include "gateway/policy/advice.h"
#include "gateway/policy/log.h"
#include "gateway/policy/lookup.h"
#include "gateway/policy/match.h"
#include "gateway/policy/scope.h"
#include "gateway/policy/sightings.h"

struct policy {
    struct advice advice;
    size_t guest_count;
    struct sightings sightings[]; /* for each guest, so that none pushes out another's */
};

int policy_new(struct gateway *gateway, struct policy **policy)
{
    const size_t count = gateway->settings.guest_limit;
    struct policy *made = calloc(1, sizeof *made + count * sizeof made->sightings[0]);
    if (!made)
        return -ENOMEM;
    made->advice.gateway = gateway;
    for (size_t i = 0; i < count; i++) {
        if (sightings_init(&made->sightings[i], &gateway->runtime, gateway->settings.rules) < 0) {
            policy_free(made);
            return -ENOMEM;
        }
        made->guest_count++;
    }
    *policy = made;
    return 0;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    for (size_t i = 0; i < policy->guest_count; i++)
        sightings_destroy(&policy->sightings[i]);
    free(policy);
}

void policy_forget_guest(struct policy *policy, unsigned number)
{
    sightings_clear(&policy->sightings[number]);
}

static enum verdict judge_outsider(const struct rules *rules, const struct flow *flow,
                                   bool name_is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    const enum scope scope = scope_of(&address);
    if (scope == SCOPE_LOOPBACK)
        return VERDICT_LOOPBACK;
    if (scope == SCOPE_NOWHERE || (scope == SCOPE_GROUP && flow->protocol != FLOW_UDP))
        return VERDICT_NOWHERE;
    if (!rules_restrict(rules) || (name_is_covered && scope == SCOPE_PUBLIC) ||
        rules_match_address(rules, &address, flow->protocol, flow->peer.port))
        return VERDICT_ALLOWED;
    return flow->name && scope == SCOPE_PRIVATE ? VERDICT_PRIVATE : VERDICT_NO_RULE;
}

/* Changes `target` where the guest used an alias. */
static enum verdict judge(const struct gateway *gateway, const struct flow *flow,
                          bool name_is_covered, struct sheaf_address *target)
{
    const struct gateway_settings *settings = &gateway->settings;
    const struct network *network = &settings->network;
    const struct sheaf_address *peer = &flow->peer.address;
    const enum family family = family_of(peer);
    const struct subnet *subnet = &network->subnets[family];
    if (!network_serves(network, family))
        return VERDICT_NOWHERE;
    if (address_is_set(peer) && address_equal(peer, &subnet->loopback_alias)) {
        *target = family_loopback(family);
        if (flow->protocol == FLOW_PING)
            return VERDICT_NOWHERE;
        return rules_match_host_port(settings->rules, flow->protocol, flow->peer.port)
                   ? VERDICT_ALLOWED
                   : VERDICT_CLOSED_HOST_PORT;
    }
    if (address_is_set(peer) && address_equal(peer, &subnet->host_alias))
        *target = subnet->host;
    if (!network->is_mirror && network_contains(network, peer) &&
        !host_network_overlaps_at(gateway, peer))
        return address_equal(peer, &subnet->resolver) ? VERDICT_LOOPBACK : VERDICT_NOWHERE;
    return judge_outsider(settings->rules, flow, name_is_covered);
}

static void start(const struct gateway *gateway, struct flow *flow)
{
    flow->started = gateway->log ? sheaf_now() : 0;
}

static void end(struct gateway *gateway, struct flow *flow, enum verdict verdict, int error)
{
    flow_log_flow(gateway->log, flow, verdict, error);
    name_release(&gateway->runtime.memory, flow->name);
    flow->name = NULL;
}

int flow_start_out(struct gateway *gateway, struct flow *flow, struct sheaf_endpoint *target)
{
    const struct gateway_settings *settings = &gateway->settings;
    bool name_is_covered;
    start(gateway, flow);
    struct sightings *sightings = &gateway->policy->sightings[flow->guest_number];
    flow->name = name_hold(sightings_find(sightings, flow, &name_is_covered));
    *target = (struct sheaf_endpoint){.address = flow->peer.address, .port = flow->peer.port};
    const enum verdict verdict = judge(gateway, flow, name_is_covered, &target->address);
    if (verdict == VERDICT_ALLOWED)
        return 0;
    if (!settings->omits_hints)
        advice_on_flow(&gateway->policy->advice, flow, verdict);
    end(gateway, flow, verdict, 0);
    return verdict == VERDICT_NOWHERE ? -EHOSTUNREACH : -ECONNREFUSED;
}

void flow_start_in(struct gateway *gateway, struct flow *flow)
{
    start(gateway, flow);
}

void flow_end(struct gateway *gateway, struct flow *flow, int error)
{
    end(gateway, flow, VERDICT_ALLOWED, error);
}

bool policy_admit_lookup(struct gateway *gateway, uint8_t guest, const char *name,
                         uint16_t guest_port)
{
    const struct rules *rules = gateway->settings.rules;
    if (!rules_restrict(rules) || rules_grant(rules, name))
        return true;
    advice_on_name(&gateway->policy->advice, name);
    flow_log_refused_name(gateway->log, guest, name, guest_port);
    return false;
}

bool policy_note_answer(struct gateway *gateway, uint8_t guest, const char *name,
                        const struct ip_address *addresses, size_t count)
{
    if (count == 0 || (!gateway->log && !rules_restrict(gateway->settings.rules)))
        return true;
    struct name *shared = name_new(&gateway->runtime.memory, name);
    bool is_noted = shared != NULL;
    for (size_t i = 0; i < count && is_noted; i++)
        is_noted = sightings_add(&gateway->policy->sightings[guest], &addresses[i], shared);
    name_release(&gateway->runtime.memory, shared);
    return is_noted;
}
