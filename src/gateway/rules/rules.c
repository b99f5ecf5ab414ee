/*
 * The rules are hashed by destination. A name costs one lookup for each of its labels, and an
 * address one for each prefix length that is in use.
 */
#include "gateway/rules/rules.h"

#include <errno.h>
#include <stdlib.h>

#include "base/hash_table.h"
#include "config/text.h"
#include "gateway/network.h"
#include "gateway/rules/parser.h"
#include "os/heap.h"
#include "wire/prefix.h"

#define DESTINATIONS_MAX 1000000
#define MATCHES_MAX (NAME_PLAIN_MAX / 2 + 2)

/* All that the rules allow at one destination. */
struct destination {
    struct table_node node;
    struct port_set ports[FLOW_PROTOCOL_COUNT];
    uint64_t port_digest; /* a digest of what was added to `ports` */
    struct ip_address network;
    uint8_t prefix_length;
    char name[]; /* empty for a network */
};

struct prefix_lengths {
    uint8_t values[IP_BITS + 1];
    uint8_t count;
};

struct rules {
    struct memory memory;
    struct table destinations;
    struct prefix_lengths lengths[FAMILY_COUNT];
    struct port_set host_ports[FLOW_PROTOCOL_COUNT];
    struct network guests; /* only the subnets that no rule may lie in */
    bool restricting;
};

/* Only the user fills the table, so the key need not be secret. */
static const struct hash_key fixed_key;

struct rules *rules_new(void)
{
    const struct allocator heap = malloc_allocator();
    struct rules *rules = calloc(1, sizeof *rules);
    if (!rules)
        return NULL;
    memory_init(&rules->memory, &heap, SIZE_MAX, false);
    if (table_init(&rules->destinations, &rules->memory) < 0) {
        free(rules);
        return NULL;
    }
    return rules;
}

static void destroy_ports(struct port_set ports[FLOW_PROTOCOL_COUNT])
{
    for (size_t i = 0; i < FLOW_PROTOCOL_COUNT; i++)
        port_set_destroy(&ports[i]);
}

void rules_free(struct rules *rules)
{
    if (!rules)
        return;
    for (struct table_node *node = table_walk(&rules->destinations, NULL); node;) {
        struct destination *destination = CONTAINER_OF(node, struct destination, node);
        node = table_walk(&rules->destinations, node);
        destroy_ports(destination->ports);
        free(destination);
    }
    table_destroy(&rules->destinations);
    destroy_ports(rules->host_ports);
    free(rules);
}

static uint32_t hash_network(const struct ip_address *network, unsigned length)
{
    const uint64_t words[] = {network->words[0], network->words[1], length};
    return (uint32_t)hash_words(&fixed_key, words, ARRAY_LENGTH(words));
}

static struct destination *find_network(const struct rules *rules, const struct ip_address *network,
                                        unsigned length)
{
    TABLE_EACH_MATCH (node, &rules->destinations, hash_network(network, length)) {
        struct destination *found = CONTAINER_OF(node, struct destination, node);
        if (!found->name[0] && found->prefix_length == length && ip_equal(&found->network, network))
            return found;
    }
    return NULL;
}

static struct destination *find_name(const struct rules *rules, const char *name)
{
    TABLE_EACH_MATCH (node, &rules->destinations, (uint32_t)name_hash(&fixed_key, name)) {
        struct destination *found = CONTAINER_OF(node, struct destination, node);
        if (strcmp(found->name, name) == 0)
            return found;
    }
    return NULL;
}

static struct destination *add_destination(struct rules *rules, const struct rule *rule)
{
    const size_t name_size = strlen(rule->name) + 1;
    struct destination *made = calloc(1, sizeof *made + name_size);
    if (!made)
        return NULL;
    memcpy(made->name, rule->name, name_size);
    if (rule->name[0]) {
        table_insert(&rules->destinations, &made->node,
                     (uint32_t)name_hash(&fixed_key, rule->name));
        return made;
    }
    made->network = rule->network;
    made->prefix_length = (uint8_t)rule->prefix_length;
    table_insert(&rules->destinations, &made->node,
                 hash_network(&rule->network, rule->prefix_length));
    struct prefix_lengths *lengths =
        &rules->lengths[ip_is_v4(&rule->network) ? FAMILY_IPV4 : FAMILY_IPV6];
    if (!memchr(lengths->values, made->prefix_length, lengths->count))
        lengths->values[lengths->count++] = made->prefix_length;
    return made;
}

static int add_ports(struct port_set ports[FLOW_PROTOCOL_COUNT], const struct rule *rule)
{
    int result = 0;
    for (unsigned protocol = 0; protocol < FLOW_PROTOCOL_COUNT; protocol++) {
        for (size_t i = 0; rule->protocols >> protocol & 1 && i < rule->range_count && !result; i++)
            result = port_set_add(&ports[protocol], rule->ranges[i]);
    }
    return result;
}

static int lack_memory(struct sheaf_error *error)
{
    return error_set(error, -ENOMEM, "out of memory for rules; give fewer rules");
}

void rules_exclude(struct rules *rules, const struct subnet *subnet)
{
    rules->guests.subnets[family_of(&subnet->guest)] = *subnet;
}

static bool is_excluded(const struct rules *rules, const struct rule *rule)
{
    const struct sheaf_address address = address_from_ip(rule->network);
    const enum family family = family_of(&address);
    return !rule->name[0] && network_serves(&rules->guests, family) &&
           network_contains(&rules->guests, &address) &&
           rule->prefix_length - ip_family_bits(&rule->network) >=
               rules->guests.subnets[family].prefix_length;
}

int rules_allow(struct rules *rules, const char *text, struct sheaf_error *error)
{
    struct rule rule;
    const int result = rule_parse(text, &rule, error);
    if (result < 0)
        return result;
    if (is_excluded(rules, &rule))
        return error_set(error, -EINVAL,
                         "bad rule '%.80s': no rule applies in the guest's own network; use "
                         "--host-port PORT to reach the host, or move the guest with --cidr",
                         text);
    rules->restricting = true;
    struct destination *destination = rule.name[0]
                                          ? find_name(rules, rule.name)
                                          : find_network(rules, &rule.network, rule.prefix_length);
    if (!destination && rules->destinations.count == DESTINATIONS_MAX)
        return error_set(error, -ENOSPC,
                         "the rules name over %d destinations; use wildcards or wider networks",
                         DESTINATIONS_MAX);
    if (!destination)
        destination = add_destination(rules, &rule);
    if (!destination || add_ports(destination->ports, &rule) < 0)
        return lack_memory(error);
    for (size_t i = 0; i < rule.range_count; i++) {
        const uint64_t words[] = {destination->port_digest, rule.protocols, rule.ranges[i].first,
                                  rule.ranges[i].last};
        destination->port_digest = hash_words(&fixed_key, words, ARRAY_LENGTH(words));
    }
    return 0;
}

static int allow_line(char *line, void *rules, struct sheaf_error *cause)
{
    return rules_allow(rules, line, cause);
}

static int explain_unreadable(struct sheaf_error *error, const char *path, int result)
{
    return error_set(error, -result, "cannot read rules from %.300s: %s; check the path", path,
                     strerror(result));
}

int rules_allow_file(struct rules *rules, const char *path, struct sheaf_error *error)
{
    struct sheaf_error cause;
    size_t number;
    FILE *file = fopen(path, "re");
    if (!file)
        return explain_unreadable(error, path, errno);
    rules->restricting = true;
    const int result = text_read_file(file, allow_line, rules, &number, &cause);
    (void)fclose(file);
    if (result < 0 && !number)
        return explain_unreadable(error, path, -result);
    return result < 0 ? error_set(error, result, "%.200s:%zu: %s", path, number, cause.text) : 0;
}

int rules_open_host_port(struct rules *rules, const char *text, struct sheaf_error *error)
{
    struct rule rule;
    const int result = rule_parse_host_port(text, &rule, error);
    if (result < 0)
        return result;
    return add_ports(rules->host_ports, &rule) < 0 ? lack_memory(error) : 0;
}

bool rules_restrict(const struct rules *rules)
{
    return rules->restricting;
}

bool rules_match_host_port(const struct rules *rules, enum flow_protocol protocol, uint16_t port)
{
    return port_set_contains(&rules->host_ports[protocol], port);
}

bool rules_match_address(const struct rules *rules, const struct ip_address *address,
                         enum flow_protocol protocol, uint16_t port)
{
    const struct prefix_lengths *lengths =
        &rules->lengths[ip_is_v4(address) ? FAMILY_IPV4 : FAMILY_IPV6];
    for (size_t i = 0; i < lengths->count; i++) {
        const struct ip_address network = ip_prefix(address, lengths->values[i]);
        const struct destination *found = find_network(rules, &network, lengths->values[i]);
        /* A rule such as 0.0.0.0/0 means hosts, and not multicast groups. */
        if (found && port_set_contains(&found->ports[protocol], port) &&
            (scope_of(address) != SCOPE_MULTICAST || scope_of(&network) == SCOPE_MULTICAST))
            return true;
    }
    return false;
}

/* Tries a.b.c, *.b.c, *.c and *. Returns how many of them the rules name. */
static size_t find_covering(const struct rules *rules, const char *name,
                            const struct destination *matches[MATCHES_MAX])
{
    char copy[NAME_PLAIN_MAX + 1];
    size_t count = 0;
    if (!name_is_plain(name))
        return 0;
    memcpy(copy, name, strlen(name) + 1);
    matches[count] = find_name(rules, name);
    count += matches[count] != NULL;
    for (char *at = copy; *at; at++) {
        if (at[1] == '.' || at[1] == '\0') {
            *at = '*';
            matches[count] = find_name(rules, at);
            count += matches[count] != NULL;
        }
    }
    return count;
}

bool rules_match_name(const struct rules *rules, const char *name, enum flow_protocol protocol,
                      uint16_t port)
{
    const struct destination *matches[MATCHES_MAX];
    const size_t count = find_covering(rules, name, matches);
    for (size_t i = 0; i < count; i++) {
        if (port_set_contains(&matches[i]->ports[protocol], port))
            return true;
    }
    return false;
}

uint64_t rules_port_digest(const struct rules *rules, const char *name)
{
    const struct destination *matches[MATCHES_MAX];
    const size_t count = find_covering(rules, name, matches);
    uint64_t port_digest = 0;
    for (size_t i = 0; i < count; i++)
        port_digest += matches[i]->port_digest;
    return count ? port_digest | 1 : 0;
}
