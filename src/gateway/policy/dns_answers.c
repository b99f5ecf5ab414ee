/*
 * Thousands of names may share one address. Of those that the rules allow the same ports it keeps
 * only the latest, so that a lookup stays short and still nothing that was admitted is lost.
 */
#include "gateway/policy/dns_answers.h"

#include "gateway/rules/match.h"

struct answer_record {
    struct table_node node;
    struct list_node use_node;
    struct ip_address address;
    struct name *name;
    uint64_t port_digest;
    uint64_t sequence; /* higher is later */
    uint64_t used;
};

int dns_answers_init(struct dns_answers *answers, struct gateway *gateway)
{
    *answers = (struct dns_answers){.gateway = gateway};
    list_init(&answers->by_use);
    return table_init(&answers->table, &gateway->memory);
}

static struct answer_record *longest_unused(const struct dns_answers *answers)
{
    struct list_node *node = list_first(&answers->by_use);
    return node ? CONTAINER_OF(node, struct answer_record, use_node) : NULL;
}

static void forget(struct dns_answers *answers, struct answer_record *record)
{
    table_remove(&answers->table, &record->node);
    list_remove(&record->use_node);
    name_release(&answers->gateway->memory, record->name);
    gateway_release(answers->gateway, record, sizeof *record);
}

void dns_answers_clear(struct dns_answers *answers)
{
    for (struct answer_record *record; (record = longest_unused(answers));)
        forget(answers, record);
}

void dns_answers_destroy(struct dns_answers *answers)
{
    dns_answers_clear(answers);
    table_destroy(&answers->table);
}

static void expire(struct dns_answers *answers)
{
    for (struct answer_record *record; (record = longest_unused(answers));) {
        if (record->used + ANSWER_RECORD_LIFETIME > loop_now(answers->gateway->loop))
            return;
        forget(answers, record);
    }
}

static void use(struct dns_answers *answers, struct answer_record *record)
{
    record->used = loop_now(answers->gateway->loop);
    list_remove(&record->use_node);
    list_append(&answers->by_use, &record->use_node);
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
    if (answers->table.count == ANSWER_RECORDS_MAX)
        forget(answers, longest_unused(answers));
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
    expire(answers);
    if (!answers->table.count)
        return NULL;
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
