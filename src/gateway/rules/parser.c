#include "gateway/rules/parser.h"

#include <ctype.h>
#include <errno.h>

#include "config/number.h"
#include "config/text.h"
#include "wire/prefix.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define WITH_PORTS (1U << FLOW_TCP | 1U << FLOW_UDP)

/* Each step cuts its piece off `rest`, and returns false once it has set the cause. */
struct parser {
    char copy[RULE_TEXT_MAX + 1];
    char *rest;
    struct rule *rule;
    struct sheaf_error cause;
};

#define REJECT(parser, ...) (error_set(&(parser)->cause, 0, __VA_ARGS__), false)

const char *rule_protocol_name(enum flow_protocol protocol)
{
    static const char *const names[] = {
        [FLOW_TCP] = "tcp",
        [FLOW_UDP] = "udp",
        [FLOW_PING] = "ping",
    };
    return names[protocol];
}

/* Ends the text at `mark` and returns what follows. Accepts NULL. */
static char *cut(char *mark)
{
    if (!mark)
        return NULL;
    *mark = '\0';
    return text_trim(mark + 1);
}

static bool start(struct parser *parser, const char *text)
{
    const size_t length = strlen(text);
    if (length > RULE_TEXT_MAX)
        return REJECT(parser, "it is longer than %d bytes; split it", RULE_TEXT_MAX);
    memcpy(parser->copy, text, length + 1);
    for (char *at = text_clean(parser->copy); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    parser->rest = text_trim(parser->copy);
    *parser->rule = (struct rule){0};
    return true;
}

static bool read_protocol(struct parser *parser)
{
    char *slash = strrchr(parser->rest, '/');
    if (!slash || !strpbrk(slash, LETTERS) || strpbrk(slash, ":]"))
        return true;
    const char *word = cut(slash);
    if (strcmp(word, "icmp") == 0)
        word = rule_protocol_name(FLOW_PING);
    for (unsigned protocol = 0; protocol < FLOW_PROTOCOL_COUNT; protocol++) {
        if (strcmp(word, rule_protocol_name(protocol)) == 0) {
            parser->rule->protocols = 1U << protocol;
            return true;
        }
    }
    return REJECT(parser, "/%.40s is not /tcp, /udp or /ping; leave any path out", word);
}

static bool read_ports(struct parser *parser, char *list)
{
    struct rule *rule = parser->rule;
    while (list) {
        struct port_range range;
        if (!port_range_parse(strsep(&list, ","), &range.first, &range.last))
            return REJECT(parser, "ports are numbers from 1 to 65535; write them as 443, as "
                                  "80,443 or as 8000-8099");
        rule->ranges[rule->range_count++] = range;
    }
    return true;
}

static bool reject_loopback(struct parser *parser)
{
    return REJECT(parser, "no rule opens the host's loopback; use --host-port PORT, and connect "
                          "to the gateway's address");
}

static bool read_name(struct parser *parser, char *text)
{
    const size_t length = strlen(text);
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)text[i] >= 0x80)
            return REJECT(parser, "it is not ASCII; write an international name in its xn-- "
                                  "form, which `idn2 NAME` prints");
    }
    if (length > 1 && text[length - 1] == '.')
        text[length - 1] = '\0';
    const char *suffix = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
    if (strcmp(text, "localhost") == 0)
        return reject_loopback(parser);
    if (strcmp(text, "*") == 0 || name_is_plain(suffix)) {
        memcpy(parser->rule->name, text, strlen(text) + 1);
        return true;
    }
    if (strpbrk(text, " \t,;"))
        return REJECT(parser, "a rule has one destination; give each its own, as NAME:PORTS");
    if (isdigit((unsigned char)*text) && !strpbrk(text, LETTERS))
        return REJECT(parser, "it is not an address; write one as 192.0.2.1, or a network as "
                              "192.0.2.0/24");
    if (*text == '.' || strchr(suffix, '*'))
        return REJECT(parser, "a wildcard is a whole first label; write it as *.example.org");
    return REJECT(parser, "it is neither a name nor an address; write NAME, *.NAME, ADDRESS or "
                          "ADDRESS/LENGTH, then any :PORTS");
}

/*
 * Unroutable ranges are aligned, so one that holds the start of both halves holds the whole
 * network.
 */
static bool is_unroutable(const struct rule *rule)
{
    struct ip_address upper_half = rule->network;
    if (rule->prefix_length < IP_BITS)
        upper_half.bytes[rule->prefix_length / 8] |= (uint8_t)(0x80 >> rule->prefix_length % 8);
    return scope_of(&rule->network) == SCOPE_UNROUTABLE &&
           scope_of(&upper_half) == SCOPE_UNROUTABLE;
}

static bool check_reach(struct parser *parser)
{
    const struct rule *rule = parser->rule;
    const unsigned length = rule->prefix_length - ip_family_bits(&rule->network);
    /* A wider network, such as 0.0.0.0/0, only starts in the loopback range. */
    const unsigned loopback_length = ip_is_v4(&rule->network) ? 8 : IPV4_MAPPED_BITS;
    if (scope_of(&rule->network) == SCOPE_LOOPBACK && length >= loopback_length)
        return reject_loopback(parser);
    if (is_unroutable(rule))
        return REJECT(parser, "IPv6 link-local addresses, and IPv4 multicast addresses in an IPv6 "
                              "form, are never passed on; leave it out");
    return true;
}

static bool read_network(struct parser *parser, const char *text, const char *length_text)
{
    struct rule *rule = parser->rule;
    struct sheaf_address address;
    const unsigned skipped = strchr(text, ':') ? 0 : IPV4_MAPPED_BITS;
    uint64_t length = IP_BITS - skipped;
    if (sheaf_address_parse(text, &address) < 0)
        return REJECT(parser, "it is not an address; write 192.0.2.0/24:443 or, for IPv6 with "
                              "ports, [2001:db8::1]:443");
    if (length_text && !number_parse(length_text, 0, IP_BITS - skipped, &length))
        return REJECT(parser, "the prefix length is wrong; give 0 to %u", IP_BITS - skipped);

    const struct ip_address ip = address_to_ip(&address);
    rule->prefix_length = skipped + (unsigned)length;
    rule->network = ip_prefix(&ip, rule->prefix_length);
    if (!ip_equal(&ip, &rule->network)) {
        char network[SHEAF_ADDRESS_TEXT_SIZE];
        address = address_from_ip(rule->network);
        return REJECT(parser,
                      "it has host bits set; write %s/%u for the network or %s for one host",
                      sheaf_address_format(&address, network),
                      rule->prefix_length - ip_family_bits(&rule->network), text);
    }
    return check_reach(parser);
}

/* Cuts the ports off, and takes any brackets out. */
static bool split_ports(struct parser *parser, char **ports)
{
    char *text = parser->rest;
    char *after = strchr(text, '/');
    if (*text == '[') {
        after = strchr(text, ']');
        if (!after || !strchr(":/", *text_trim(after + 1)))
            return REJECT(parser, "the brackets are wrong; write [2001:db8::1]:443");
        memmove(after, after + 1, strlen(after));
        parser->rest++;
    } else if (!after) {
        const bool is_ipv6 = strchr(text, ':') != strrchr(text, ':');
        after = is_ipv6 ? text + strlen(text) : text;
    }
    *ports = cut(strchr(after, ':'));
    return true;
}

static bool read_destination(struct parser *parser)
{
    struct sheaf_address address;
    char *length = cut(strchr(parser->rest, '/'));
    char *text = text_trim(parser->rest);
    if (strchr(text, ':') || sheaf_address_parse(text, &address) == 0)
        return read_network(parser, text, length);
    if (!read_name(parser, text))
        return false;
    return !length || REJECT(parser, "a name takes no path or prefix length; write %s", text);
}

static bool reject_url(struct parser *parser, char *mark)
{
    char *host = mark + strlen("://");
    const char *port = "";
    *mark = '\0';
    host[strcspn(host, "/?#")] = '\0';
    if (strchr(host, '@'))
        host = strrchr(host, '@') + 1;
    if (!strchr(*host == '[' ? host + strcspn(host, "]") : host, ':')) {
        if (strcmp(parser->rest, "https") == 0)
            port = ":443";
        else if (strcmp(parser->rest, "http") == 0)
            port = ":80";
    }
    return REJECT(parser, "a rule is not a URL; write %.260s%s", host, port);
}

static bool read_rule(struct parser *parser)
{
    struct rule *rule = parser->rule;
    char *url_mark = strstr(parser->rest, "://");
    char *ports;
    if (url_mark)
        return reject_url(parser, url_mark);
    if (!read_protocol(parser) || !split_ports(parser, &ports) || !read_destination(parser))
        return false;
    if (!rule->protocols)
        rule->protocols = ports ? WITH_PORTS : WITH_PORTS | 1U << FLOW_PING;
    if (!ports) {
        rule->ranges[rule->range_count++] = (struct port_range){0, UINT16_MAX};
        return true;
    }
    if (!(rule->protocols & WITH_PORTS))
        return REJECT(parser, "ping has no ports; leave them out");
    return read_ports(parser, ports);
}

int rule_parse(const char *text, struct rule *rule, struct sheaf_error *error)
{
    struct parser parser = {.rule = rule};
    if (start(&parser, text) && read_rule(&parser))
        return 0;
    return error_set(error, -EINVAL, "bad rule '%.80s': %s", text, parser.cause.text);
}

int rule_parse_host_port(const char *text, struct rule *rule, struct sheaf_error *error)
{
    struct parser parser = {.rule = rule};
    if (!start(&parser, text) || !read_protocol(&parser) || rule->protocols & ~WITH_PORTS ||
        !read_ports(&parser, parser.rest))
        return error_set(error, -EINVAL,
                         "bad host port '%.80s'; write a number from 1 to 65535, as 5432, "
                         "8000-8099 or 53/udp",
                         text);
    if (!rule->protocols)
        rule->protocols = 1U << FLOW_TCP;
    return 0;
}
