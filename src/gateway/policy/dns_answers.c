/*
 * Thousands of names may share one address. Among the names that are allowed the same ports, only
 * the latest is kept. So a lookup stays short, and still nothing that was allowed is lost.
 */
#include "gateway/policy/dns_answers.h"

struct answer_record {
    struct table_node node;
    struct expiry_entry expiry;
    struct ip_address address;
    struct name *name;
    uint64_t port_digest;
    uint64_t sequence; /* higher is later */
};

static void forget(struct expiry_list *list, struct expiry_entry *entry)
{
    struct dns_answers *answers = CONTAINER_OF(list, struct dns_answers, records);
    struct answer_record *record = CONTAINER_OF(entry, struct answer_record, expiry);
    table_remove(&answers->table, &record->node);
    expiry_list_remove(list, entry);
    name_release(&answers->gateway->memory, record->name);
    gateway_release(answers->gateway, record, sizeof *record);
}

int dns_answers_init(struct dns_answers *answers, struct gateway *gateway)
{
    static const struct expiry_limits limits = {.count = ANSWER_RECORDS_MAX,
                                                .short_lifetime = ANSWER_RECORD_LIFETIME};
    *answers = (struct dns_answers){.gateway = gateway};
    expiry_list_init(&answers->records, &limits, forget, NULL);
    return table_init(&answers->table, &gateway->memory);
}

static void use(struct dns_answers *answers, struct answer_record *record)
{
    expiry_list_touch(&answers->records, &record->expiry, EVICTION_SHORT_LIVED,
                      loop_now(answers->gateway->loop));
}

static uint32_t hash_address(const struct dns_answers *answers, const struct ip_address *address)
{
    return (uint32_t)hash_words(&answers->gateway->secret, address->words,
                                ARRAY_LENGTH(address->words));
}

static struct answer_record *find_or_add(struct dns_answers *answers,
                                         const struct ip_address *address, uint64_t port_digest)
{
    const uint32_t hash = hash_address(answers, address);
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

bool dns_answers_add(struct dns_answers *answers, const struct ip_address *address,
                     struct name *name)
{
    struct answer_record *record = find_or_add(
        answers, address, rules_port_digest(answers->gateway->settings.rules, name->text));
    if (!record)
        return false;
    name_hold(name);
    name_release(&answers->gateway->memory, record->name);
    record->name = name;
    record->sequence = ++answers->sequence;
    use(answers, record);
    return true;
}

struct name *dns_answers_find(struct dns_answers *answers, const struct flow *flow,
                              bool *is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    struct answer_record *best = NULL;
    *is_covered = false;
    if (!answers->table.count)
        return NULL;
    expiry_list_expire(&answers->records, loop_now(answers->gateway->loop));
    TABLE_EACH_MATCH (node, &answers->table, hash_address(answers, &address)) {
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
