#include "gateway/policy/policy.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/host/network_monitor.h"
#include "gateway/policy/dns_answers.h"
#include "gateway/policy/flow_log.h"
#include "gateway/policy/hints.h"
#include "gateway/rules/address_scope.h"
#include "gateway/rules/match.h"

struct policy {
    struct hints hints;
    size_t guest_count;
    struct dns_answers dns_answers[]; /* one for each guest, so none evicts another's */
};

int policy_new(struct gateway *gateway, struct policy **policy)
{
    const size_t count = gateway->settings.guest_limit;
    struct policy *made = calloc(1, sizeof *made + count * sizeof made->dns_answers[0]);
    if (!made)
        return -ENOMEM;
    made->hints.gateway = gateway;
    for (size_t i = 0; i < count; i++) {
        if (dns_answers_init(&made->dns_answers[i], gateway) < 0) {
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
        dns_answers_destroy(&policy->dns_answers[i]);
    free(policy);
}

void policy_forget_guest(struct policy *policy, unsigned number)
{
    expiry_list_clear(&policy->dns_answers[number].records);
}

static enum verdict decide_external(const struct rules *rules, const struct flow *flow,
                                    bool name_is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    const enum scope scope = scope_of(&address);
    if (scope == SCOPE_LOOPBACK)
        return VERDICT_LOOPBACK;
    if (scope == SCOPE_UNROUTABLE || (scope == SCOPE_MULTICAST && flow->protocol != FLOW_UDP))
        return VERDICT_UNREACHABLE;
    if (!rules_restrict(rules) || (name_is_covered && scope == SCOPE_PUBLIC) ||
        rules_match_address(rules, &address, flow->protocol, flow->peer.port))
        return VERDICT_ALLOWED;
    return flow->name && scope == SCOPE_PRIVATE ? VERDICT_PRIVATE : VERDICT_NO_RULE;
}

/* Changes `target` where the guest used an alias. */
static enum verdict decide(const struct gateway *gateway, const struct flow *flow,
                           bool name_is_covered, struct sheaf_address *target)
{
    const struct gateway_settings *settings = &gateway->settings;
    const struct network *network = &settings->network;
    const struct sheaf_address *peer = &flow->peer.address;
    const enum family family = family_of(peer);
    const struct subnet *subnet = &network->subnets[family];
    if (!network_serves(network, family))
        return VERDICT_UNREACHABLE;
    if (address_is_set(peer) && address_equal(peer, &subnet->loopback_alias)) {
        *target = family_loopback(family);
        if (flow->protocol == FLOW_PING)
            return VERDICT_UNREACHABLE;
        return rules_match_host_port(settings->rules, flow->protocol, flow->peer.port)
                   ? VERDICT_ALLOWED
                   : VERDICT_CLOSED_HOST_PORT;
    }
    if (address_is_set(peer) && address_equal(peer, &subnet->host_alias))
        *target = subnet->host;
    if (!network->is_mirror && network_contains(network, peer) &&
        !host_network_overlaps_at(gateway, peer))
        return address_equal(peer, &subnet->resolver) ? VERDICT_LOOPBACK : VERDICT_UNREACHABLE;
    return decide_external(settings->rules, flow, name_is_covered);
}

static void start(const struct gateway *gateway, struct flow *flow)
{
    flow->started = gateway->log ? sheaf_now() : 0;
}

static void end(struct gateway *gateway, struct flow *flow, enum verdict verdict, int error)
{
    flow_log_flow(gateway->log, flow, verdict, error);
    name_release(&gateway->memory, flow->name);
    flow->name = NULL;
}

int flow_start_out(struct gateway *gateway, struct flow *flow, struct sheaf_endpoint *target)
{
    const struct gateway_settings *settings = &gateway->settings;
    bool name_is_covered;
    start(gateway, flow);
    struct dns_answers *dns_answers = &gateway->policy->dns_answers[flow->guest_number];
    flow->name = name_hold(dns_answers_find(dns_answers, flow, &name_is_covered));
    *target = (struct sheaf_endpoint){.address = flow->peer.address, .port = flow->peer.port};
    const enum verdict verdict = decide(gateway, flow, name_is_covered, &target->address);
    if (verdict == VERDICT_ALLOWED)
        return 0;
    if (!settings->omits_hints)
        hints_for_flow(&gateway->policy->hints, flow, verdict);
    end(gateway, flow, verdict, 0);
    return verdict == VERDICT_UNREACHABLE ? -EHOSTUNREACH : -ECONNREFUSED;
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
    if (!rules_restrict(rules) || rules_port_digest(rules, name))
        return true;
    hints_for_name(&gateway->policy->hints, name);
    flow_log_refused_name(gateway->log, guest, name, guest_port);
    return false;
}

bool policy_note_answer(struct gateway *gateway, uint8_t guest, const char *name,
                        const struct ip_address *addresses, size_t count)
{
    if (count == 0 || (!gateway->log && !rules_restrict(gateway->settings.rules)))
        return true;
    struct name *shared = name_new(&gateway->memory, name);
    bool is_noted = shared != NULL;
    for (size_t i = 0; i < count && is_noted; i++)
        is_noted = dns_answers_add(&gateway->policy->dns_answers[guest], &addresses[i], shared);
    name_release(&gateway->memory, shared);
    return is_noted;
}
