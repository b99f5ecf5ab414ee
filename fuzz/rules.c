/*
 * Fuzzes rules. Each line gives a rule that matches its own destination, or a printable error. As a
 * --cidr, it gives a network that holds its own hosts.
 */
#include <errno.h>
#include <stdlib.h>

#include "gateway/network.h"
#include "gateway/rules/parser.h"
#include "gateway/rules/rules.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void check_rule(const struct rules *rules, struct rule *rule)
{
    const enum flow_protocol protocol = __builtin_ctz(rule->protocols);
    if (rule->name[0] == '*')
        rule->name[0] = 'a';
    for (size_t i = 0; i < rule->range_count; i++) {
        const uint16_t port = rule->ranges[i].last;
        if (!rule->name[0])
            require(rules_match_address(rules, &rule->network, protocol, port));
        else if (strlen(rule->name) <= NAME_PLAIN_MAX)
            require(rules_match_name(rules, rule->name, protocol, port));
    }
}

static void check_failure(int result, const struct sheaf_error *error)
{
    require(result == -EINVAL && strstr(error->text, "; "));
    for (const char *at = error->text; *at; at++)
        require((unsigned char)*at >= ' ' && *at != 0x7f);
}

static void check_cidr(const char *line)
{
    struct network network = {0};
    struct sheaf_error error;
    const int result = cidr_parse(line, &network, &error);
    if (result)
        check_failure(result, &error);
    if (!network_serves(&network, FAMILY_IPV4))
        return;
    const unsigned last = network_capacity(&network) - 1;
    const struct subnet subnet = network_of_guest(&network, last).subnets[FAMILY_IPV4];
    require(network_contains(&network, &subnet.gateway));
    require(network_contains(&network, &subnet.guest));
    require(network_find_guest(&network, &subnet.guest) == (int)last);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    struct rules *rules = rules_new();
    for (char *rest = text; rest;) {
        const char *line = strsep(&rest, "\n");
        struct rule rule;
        struct sheaf_error error;
        int result = rules_allow(rules, line, &error);
        require(result == rule_parse(line, &rule, &error));
        if (result)
            check_failure(result, &error);
        else
            check_rule(rules, &rule);
        check_cidr(line);
        result = rules_open_host_port(rules, line, &error);
        if (result)
            check_failure(result, &error);
    }
    rules_free(rules);
    free(text);
    return 0;
}
