#include "config/route.h"

#include <strings.h>

#include "base/util.h"
#include "config/address_text.h"
#include "wire/prefix.h"

#define SEPARATORS " =,"

bool route_is_blank(const char *text)
{
    return text[strspn(text, SEPARATORS)] == '\0';
}

static bool is_word(const char *word, const char *wanted)
{
    return word != NULL && strcasecmp(word, wanted) == 0;
}

static bool refuse_address(const char *text, struct sheaf_error *error)
{
    return fail_with(error, "'%.*s' is not an IP address; " ROUTE_SYNTAX,
                     (int)MIN(strcspn(text, "/"), 48), text);
}

/* An address without a length is one host. `default` is of the gateway's family. */
static bool read_prefix(const char *text, struct route_spec *route, struct sheaf_error *error)
{
    const unsigned skipped = ip_family_bits(&route->gateway);
    if (is_word(text, "default")) {
        route->prefix = ip_prefix(&route->gateway, skipped);
        return true;
    }
    struct sheaf_address address;
    const enum prefix_result result = prefix_parse(text, &address, &route->prefix_length);
    if (result == PREFIX_BAD_ADDRESS)
        return refuse_address(text, error);
    const struct ip_address given = address_to_ip(&address);
    if (ip_is_v4(&given) != ip_is_v4(&route->gateway))
        return fail_with(error, "the prefix and the gateway are of different families; "
                                "give both in IPv4 or both in IPv6");
    if (result == PREFIX_BAD_LENGTH)
        return fail_with(error, "'%.64s' has an invalid prefix length; give one from 0 to %u", text,
                         IP_BITS - skipped);
    route->prefix = ip_prefix(&given, route->prefix_length + skipped);
    if (ip_equal(&route->prefix, &given))
        return true;
    char network[SHEAF_ADDRESS_TEXT_SIZE];
    address = address_from_ip(route->prefix);
    return fail_with(error, "%.64s has host bits set; write %s/%u for the network", text,
                     sheaf_address_format(&address, network), route->prefix_length);
}

bool route_parse(char *text, struct route_spec *route, struct sheaf_error *error)
{
    char *rest = NULL;
    const char *prefix = strtok_r(text, SEPARATORS, &rest);
    char *gateway = strtok_r(NULL, SEPARATORS, &rest);
    if (is_word(gateway, "via"))
        gateway = strtok_r(NULL, SEPARATORS, &rest);
    if (gateway == NULL || is_word(gateway, "dev"))
        return fail_with(error, "the route has no gateway; " ROUTE_SYNTAX);
    char *link = strchr(gateway, '%');
    if (link != NULL)
        *link++ = '\0';
    const char *extra = strtok_r(NULL, SEPARATORS, &rest);
    if (link == NULL && is_word(extra, "dev") && (link = strtok_r(NULL, SEPARATORS, &rest)))
        extra = strtok_r(NULL, SEPARATORS, &rest);
    if (extra != NULL)
        return fail_with(error, "the route has the extra word '%.48s'; " ROUTE_SYNTAX, extra);
    struct sheaf_address address;
    if (sheaf_address_parse(gateway, &address) < 0)
        return refuse_address(gateway, error);
    *route = (struct route_spec){
        .gateway = address_to_ip(&address), .gateway_text = gateway, .link = link};
    return read_prefix(prefix, route, error);
}
