#include "gateway/policy/policy.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/expiry_list.h"
#include "gateway/rules/parser.h"

/* Outside the suggested option a name is truncated, so that the option always fits the line. */
#define NAME_SHOWN_MAX 150
#define PLACE_SIZE (NAME_PLAIN_MAX + sizeof "'[]:65535/ping'")

/*
 * ---- The names that the gateway's DNS has answered with each address ----
 *
 * Thousands of names may share one address. Among the names that are allowed the same ports, only
 * the latest is kept. So a lookup stays short, and still nothing that was allowed is lost.
 */

struct dns_answers {
    struct gateway *gateway;
    struct table table;
    struct expiry_list records;
    uint64_t sequence; /* of the latest answer */
};

struct answer_record {
    struct table_node node;
    struct expiry_entry expiry;
    struct ip_address address;
    struct name *name;
    uint64_t port_digest;
    uint64_t sequence; /* higher is later */
};

static void name_release(struct memory *memory, struct name *name)
{
    if (name && --name->references == 0)
        memory_release(memory, name, sizeof *name + strlen(name->text) + 1);
}

static void forget(struct expiry_list *list, struct expiry_entry *entry)
{
    struct dns_answers *answers = CONTAINER_OF(list, struct dns_answers, records);
    struct answer_record *record = CONTAINER_OF(entry, struct answer_record, expiry);
    table_remove(&answers->table, &record->node);
    expiry_list_remove(list, entry);
    name_release(&answers->gateway->memory, record->name);
    gateway_release(answers->gateway, record, sizeof *record);
}

static void use(struct dns_answers *answers, struct answer_record *record)
{
    expiry_list_touch(&answers->records, &record->expiry, EVICTION_SHORT_LIVED,
                      loop_now(answers->gateway->loop));
}

static struct answer_record *find_or_add(struct dns_answers *answers,
                                         const struct ip_address *address, uint64_t port_digest)
{
    const uint32_t hash = gateway_hash_ip(answers->gateway, *address);
    TABLE_EACH_MATCH (node, &answers->table, hash) {
        struct answer_record *record = CONTAINER_OF(node, struct answer_record, node);
        if (record->port_digest == port_digest && ip_equal(&record->address, address))
            return record;
    }
    expiry_list_make_room(&answers->records, loop_now(answers->gateway->loop));
    struct answer_record *made = memory_allocate(&answers->gateway->memory, sizeof *made);
    if (made) {
        made->address = *address;
        made->port_digest = port_digest;
        table_insert(&answers->table, &made->node, hash);
    }
    return made;
}

/* A full table evicts the least recently used record. False without memory. */
static bool dns_answers_add(struct dns_answers *answers, const struct ip_address *address,
                            struct name *name)
{
    struct answer_record *record = find_or_add(
        answers, address, rules_port_digest(answers->gateway->settings.rules, name->text));
    if (!record)
        return false;
    name->references++;
    name_release(&answers->gateway->memory, record->name);
    record->name = name;
    record->sequence = ++answers->sequence;
    use(answers, record);
    return true;
}

/*
 * The latest name of the flow's peer whose rules cover the flow, or else just the latest, or NULL.
 * It is lent.
 */
static struct name *dns_answers_find(struct dns_answers *answers, const struct flow *flow,
                                     bool *is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    struct answer_record *best = NULL;
    *is_covered = false;
    if (!answers->table.count)
        return NULL;
    expiry_list_expire(&answers->records, loop_now(answers->gateway->loop));
    TABLE_EACH_MATCH (node, &answers->table, gateway_hash_ip(answers->gateway, address)) {
        struct answer_record *record = CONTAINER_OF(node, struct answer_record, node);
        if (!ip_equal(&record->address, &address))
            continue;
        const bool covers = record->port_digest &&
                            rules_match_name(answers->gateway->settings.rules, record->name->text,
                                             flow->protocol, flow->peer.port);
        if (!best || (covers == *is_covered ? record->sequence > best->sequence : covers)) {
            best = record;
            *is_covered = covers;
        }
    }
    if (!best)
        return NULL;
    use(answers, best);
    return best->name;
}

struct policy {
    struct gateway *gateway;
    size_t hint_count;
    uint64_t hints[2 * HINTS_MAX];    /* hashes of those shown, open-addressed; 0 is free */
    struct dns_answers dns_answers[]; /* one for each guest, so none evicts another's */
};

int policy_start(struct gateway *gateway)
{
    const size_t count = gateway->settings.guest_limit;
    struct policy *made = gateway->policy =
        calloc(1, sizeof *made + count * sizeof made->dns_answers[0]);
    if (!made)
        return -ENOMEM;
    made->gateway = gateway;
    const struct expiry_limits limits = {.count = ANSWER_RECORDS_MAX,
                                         .short_lifetime = ANSWER_RECORD_LIFETIME};
    int result = 0;
    for (struct dns_answers *answers = made->dns_answers; answers < made->dns_answers + count;
         answers++) {
        answers->gateway = gateway;
        expiry_list_init(&answers->records, &limits, forget, NULL);
        result = result ? result : table_init(&answers->table, &gateway->memory);
    }
    return result;
}

void policy_free(struct policy *policy)
{
    for (size_t i = 0; policy && i < policy->gateway->settings.guest_limit; i++) {
        policy_forget_guest(policy, (unsigned)i);
        table_destroy(&policy->dns_answers[i].table);
    }
    free(policy);
}

void policy_forget_guest(struct policy *policy, unsigned number)
{
    expiry_list_clear(&policy->dns_answers[number].records);
}

/*
 * ---- Hints ----
 *
 * A hint names the option that would allow a refused flow, once for each destination. The option
 * holds only plain names, addresses and numbers, so it is safe to paste.
 */

static bool is_new(struct policy *policy, const char *line)
{
    const uint64_t hash = name_hash(&policy->gateway->secret, line) | UINT64_C(1) << 63;
    size_t slot = hash % ARRAY_LENGTH(policy->hints);
    while (policy->hints[slot] && policy->hints[slot] != hash)
        slot = (slot + 1) % ARRAY_LENGTH(policy->hints);
    if (policy->hints[slot])
        return false;
    policy->hints[slot] = hash;
    return true;
}

__attribute__((format(printf, 2, 3))) static void show_once(struct policy *policy,
                                                            const char *format, ...)
{
    char line[NAME_TEXT_SIZE];
    va_list arguments;
    if (policy->hint_count > HINTS_MAX)
        return;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!is_new(policy, line))
        return;
    if (policy->hint_count++ < HINTS_MAX)
        gateway_report(policy->gateway, "%s", line);
    else
        gateway_report(policy->gateway, "further refusals are not shown; --log records them all");
}

/* The narrowest rule for the flow, with `host` as its destination. */
static const char *format_rule(char place[PLACE_SIZE], const char *host, const struct flow *flow,
                               const char *quote)
{
    const char *suffix = flow->protocol == FLOW_UDP ? "/udp" : "";
    if (flow->protocol == FLOW_PING)
        (void)snprintf(place, PLACE_SIZE, "%s/ping", host);
    else if (strchr(host, ':'))
        (void)snprintf(place, PLACE_SIZE, "%s[%s]:%u%s%s", quote, host, flow->peer.port, suffix,
                       quote);
    else
        (void)snprintf(place, PLACE_SIZE, "%s:%u%s", host, flow->peer.port, suffix);
    return place;
}

static void hints_for_flow(struct policy *policy, const struct flow *flow, enum verdict verdict)
{
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    char place[PLACE_SIZE];
    char rule[PLACE_SIZE];
    sheaf_address_format(&flow->peer.address, address);
    format_rule(place, address, flow, "");
    switch (verdict) {
    case VERDICT_NO_RULE:
        /* A name has many addresses, and one name rule allows them all. */
        if (flow->name)
            format_rule(place, flow->name->text, flow, "");
        show_once(policy, "refused %.*s; to let it through, add --allow %s", NAME_SHOWN_MAX, place,
                  format_rule(rule, flow->name ? flow->name->text : address, flow, "'"));
        break;
    case VERDICT_PRIVATE:
        show_once(policy,
                  "refused %s: %.*s resolves to it, but no name opens a private address; to let it "
                  "through, add --allow %s",
                  place, NAME_SHOWN_MAX, flow->name->text, format_rule(rule, address, flow, "'"));
        break;
    case VERDICT_CLOSED_HOST_PORT:
        show_once(policy,
                  "refused %s: the host's loopback is closed; to let it through, add "
                  "--host-port %u%s",
                  place, flow->peer.port, flow->protocol == FLOW_UDP ? "/udp" : "");
        break;
    case VERDICT_LOOPBACK:
        show_once(policy,
                  "refused %s: the host's loopback is closed; use --host-port, and connect to "
                  "the gateway's address",
                  place);
        break;
    case VERDICT_ALLOWED:
    case VERDICT_UNREACHABLE:
        break;
    }
}

static void hints_for_name(struct policy *policy, const char *name)
{
    struct rule rule;
    struct sheaf_error error;
    if (name_is_plain(name) && rule_parse(name, &rule, &error) == 0)
        show_once(policy, "refused to resolve %.*s; to let it through, add --allow %s",
                  NAME_SHOWN_MAX, name, name);
    else
        show_once(
            policy,
            "refused to resolve %.*s, because no rule can name it (it is not a plain host name)",
            NAME_SHOWN_MAX, name);
}

/* ---- Verdicts ---- */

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

static void end(struct gateway *gateway, struct flow *flow, enum verdict verdict, int error)
{
    flow_log_flow(gateway->log, flow, verdict, error);
    if (!flow->name)
        return;
    loop_lock(gateway->loop);
    name_release(&gateway->memory, flow->name);
    loop_unlock(gateway->loop);
    flow->name = NULL;
}

void flow_start_in(struct gateway *gateway, struct flow *flow)
{
    flow->started = gateway->log ? sheaf_now() : 0;
}

int flow_start_out(struct gateway *gateway, struct flow *flow, struct sheaf_endpoint *target)
{
    const struct gateway_settings *settings = &gateway->settings;
    bool name_is_covered;
    flow_start_in(gateway, flow);
    struct dns_answers *dns_answers = &gateway->policy->dns_answers[flow->guest_number];
    loop_lock(gateway->loop);
    flow->name = dns_answers_find(dns_answers, flow, &name_is_covered);
    if (flow->name)
        flow->name->references++;
    *target = (struct sheaf_endpoint){.address = flow->peer.address, .port = flow->peer.port};
    const enum verdict verdict = decide(gateway, flow, name_is_covered, &target->address);
    if (verdict != VERDICT_ALLOWED && !settings->omits_hints)
        hints_for_flow(gateway->policy, flow, verdict);
    loop_unlock(gateway->loop);
    if (verdict == VERDICT_ALLOWED)
        return 0;
    end(gateway, flow, verdict, 0);
    return verdict == VERDICT_UNREACHABLE ? -EHOSTUNREACH : -ECONNREFUSED;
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
    hints_for_name(gateway->policy, name);
    flow_log_refused_name(gateway->log, guest, name, guest_port);
    return false;
}

bool policy_note_answer(struct gateway *gateway, uint8_t guest, const char *name,
                        const struct ip_address *addresses, size_t count)
{
    if (count == 0 || (!gateway->log && !rules_restrict(gateway->settings.rules)))
        return true;
    const size_t size = strlen(name) + 1;
    struct name *shared = memory_allocate(&gateway->memory, sizeof *shared + size);
    if (!shared)
        return false;
    shared->references = 1;
    memcpy(shared->text, name, size);
    bool is_noted = true;
    for (size_t i = 0; i < count && is_noted; i++)
        is_noted = dns_answers_add(&gateway->policy->dns_answers[guest], &addresses[i], shared);
    name_release(&gateway->memory, shared);
    return is_noted;
}
