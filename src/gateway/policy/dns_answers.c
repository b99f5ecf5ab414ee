/*
 * Thousands of names may share one address. Of those that the rules allow the same ports it keeps
 * only the latest, so that a lookup stays short and still nothing that was admitted is lost.
 */
#include "gateway/policy/dns_answers.h"

#include "gateway/policy/match.h"

struct answer_record {
    struct table_node node;
    struct list_node use_node;
    struct ip_address address;
    struct name *name;
    uint64_t grant;
    uint64_t answer; /* higher is later */
    uint64_t used;
};

int dns_answers_init(struct dns_answers *dns_answers, struct runtime *runtime,
                     const struct rules *rules)
{
    *dns_answers = (struct dns_answers){.runtime = runtime, .rules = rules};
    list_init(&dns_answers->by_use);
    return table_init(&dns_answers->table, &runtime->memory);
}

static struct answer_record *longest_unused(const struct dns_answers *dns_answers)
{
    struct list_node *node = list_first(&dns_answers->by_use);
    return node ? CONTAINER_OF(node, struct answer_record, use_node) : NULL;
}

static void forget(struct dns_answers *dns_answers, struct answer_record *answer_record)
{
    struct memory *memory = &dns_answers->runtime->memory;
    table_remove(&dns_answers->table, &answer_record->node);
    list_remove(&answer_record->use_node);
    name_release(memory, answer_record->name);
    memory_release(memory, answer_record, sizeof *answer_record);
}

void dns_answers_clear(struct dns_answers *dns_answers)
{
    for (struct answer_record *answer_record; (answer_record = longest_unused(dns_answers));)
        forget(dns_answers, answer_record);
}

void dns_answers_destroy(struct dns_answers *dns_answers)
{
    dns_answers_clear(dns_answers);
    table_destroy(&dns_answers->table);
}

static void expire(struct dns_answers *dns_answers)
{
    for (struct answer_record *answer_record; (answer_record = longest_unused(dns_answers));) {
        if (answer_record->used + ANSWER_RECORD_LIFETIME > dns_answers->runtime->now)
            return;
        forget(dns_answers, answer_record);
    }
}

static void use(struct dns_answers *dns_answers, struct answer_record *answer_record)
{
    answer_record->used = dns_answers->runtime->now;
    list_remove(&answer_record->use_node);
    list_append(&dns_answers->by_use, &answer_record->use_node);
}

static uint32_t hash_address(const struct dns_answers *dns_answers,
                             const struct ip_address *address)
{
    return (uint32_t)hash_words(&dns_answers->runtime->secret, address->words,
                                ARRAY_LENGTH(address->words));
}

static struct answer_record *find_or_add(struct dns_answers *dns_answers,
                                         const struct ip_address *address, uint64_t grant)
{
    const uint32_t hash = hash_address(dns_answers, address);
    for (struct table_node *node = table_find(&dns_answers->table, hash); node;
         node = table_find_next(node)) {
        struct answer_record *answer_record = CONTAINER_OF(node, struct answer_record, node);
        if (answer_record->grant == grant && ip_equal(&answer_record->address, address))
            return answer_record;
    }
    if (dns_answers->table.count == ANSWER_RECORDS_MAX)
        forget(dns_answers, longest_unused(dns_answers));
    struct answer_record *made = memory_allocate(&dns_answers->runtime->memory, sizeof *made);
    if (made) {
        made->address = *address;
        made->grant = grant;
        table_insert(&dns_answers->table, &made->node, hash);
    }
    return made;
}

bool dns_answers_add(struct dns_answers *dns_answers, const struct ip_address *address,
                     struct name *name)
{
    struct answer_record *answer_record =
        find_or_add(dns_answers, address, rules_port_digest(dns_answers->rules, name->text));
    if (!answer_record)
        return false;
    name_hold(name);
    name_release(&dns_answers->runtime->memory, answer_record->name);
    answer_record->name = name;
    answer_record->answer = ++dns_answers->answers;
    use(dns_answers, answer_record);
    return true;
}

struct name *dns_answers_find(struct dns_answers *dns_answers, const struct flow *flow,
                              bool *is_covered)
{
    const struct ip_address address = address_to_ip(&flow->peer.address);
    struct answer_record *best = NULL;
    *is_covered = false;
    expire(dns_answers);
    if (!dns_answers->table.count)
        return NULL;
    for (struct table_node *node =
             table_find(&dns_answers->table, hash_address(dns_answers, &address));
         node; node = table_find_next(node)) {
        struct answer_record *answer_record = CONTAINER_OF(node, struct answer_record, node);
        if (!ip_equal(&answer_record->address, &address))
            continue;
        const bool covers =
            answer_record->grant && rules_match_name(dns_answers->rules, answer_record->name->text,
                                                     flow->protocol, flow->peer.port);
        if (!best || (covers == *is_covered ? answer_record->answer > best->answer : covers)) {
            best = answer_record;
            *is_covered = covers;
        }
    }
    if (!best)
        return NULL;
    use(dns_answers, best);
    return best->name;
}
