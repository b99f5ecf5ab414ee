/* A suggested option holds only plain names, addresses and numbers, so it is safe to paste. */
#include "gateway/policy/hints.h"

#include <stdarg.h>
#include <stdio.h>

#include "gateway/rules/parser.h"

/* Outside the suggested option a name is truncated, so that the option always fits the line. */
#define NAME_SHOWN_MAX 150
#define PLACE_SIZE (NAME_PLAIN_MAX + sizeof "'[]:65535/ping'")

static bool is_new(struct hints *hints, const char *line)
{
    const uint64_t hash = name_hash(&hints->gateway->secret, line) | UINT64_C(1) << 63;
    size_t slot = hash % ARRAY_LENGTH(hints->shown);
    while (hints->shown[slot] && hints->shown[slot] != hash)
        slot = (slot + 1) % ARRAY_LENGTH(hints->shown);
    if (hints->shown[slot])
        return false;
    hints->shown[slot] = hash;
    return true;
}

__attribute__((format(printf, 2, 3))) static void show_once(struct hints *hints, const char *format,
                                                            ...)
{
    char line[NAME_TEXT_SIZE];
    va_list arguments;
    if (hints->count > HINTS_MAX)
        return;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!is_new(hints, line))
        return;
    if (hints->count++ < HINTS_MAX)
        gateway_report(hints->gateway, "%s", line);
    else
        gateway_report(hints->gateway, "further refusals are not shown; --log records them all");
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

void hints_for_flow(struct hints *hints, const struct flow *flow, enum verdict verdict)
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
        show_once(hints, "refused %.*s; to let it through, add --allow %s", NAME_SHOWN_MAX, place,
                  format_rule(rule, flow->name ? flow->name->text : address, flow, "'"));
        break;
    case VERDICT_PRIVATE:
        show_once(hints,
                  "refused %s: %.*s resolves to it, but no name opens a private address; to let it "
                  "through, add --allow %s",
                  place, NAME_SHOWN_MAX, flow->name->text, format_rule(rule, address, flow, "'"));
        break;
    case VERDICT_CLOSED_HOST_PORT:
        show_once(hints,
                  "refused %s: the host's loopback is closed; to let it through, add "
                  "--host-port %u%s",
                  place, flow->peer.port, flow->protocol == FLOW_UDP ? "/udp" : "");
        break;
    case VERDICT_LOOPBACK:
        show_once(hints,
                  "refused %s: the host's loopback is closed; use --host-port, and connect to "
                  "the gateway's address",
                  place);
        break;
    case VERDICT_ALLOWED:
    case VERDICT_UNREACHABLE:
        break;
    }
}

void hints_for_name(struct hints *hints, const char *name)
{
    struct rule rule;
    struct sheaf_error error;
    if (name_is_plain(name) && rule_parse(name, &rule, &error) == 0)
        show_once(hints, "refused to resolve %.*s; to let it through, add --allow %s",
                  NAME_SHOWN_MAX, name, name);
    else
        show_once(
            hints,
            "refused to resolve %.*s, because no rule can name it (it is not a plain host name)",
            NAME_SHOWN_MAX, name);
}
