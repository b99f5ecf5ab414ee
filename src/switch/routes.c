/* Reads routes: PREFIX [via] GATEWAY[%LINK] [dev LINK], with spaces, = or commas between. */
#include "switch/routes.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "api/switch.h"
#include "config/address.h"
#include "config/text.h"
#include "wire/prefix.h"

#define SEPARATORS " =,"
#define FORM "write CIDR=GATEWAY, such as 10.1.0.0/16=192.0.2.7"

struct route_text {
    char *prefix;
    char *gateway;
    char *link; /* or NULL */
};

static bool is_word(const char *word, const char *wanted)
{
    return word != NULL && strcasecmp(word, wanted) == 0;
}

static bool split(char *text, struct route_text *route, struct sheaf_error *error)
{
    char *rest = NULL;
    route->prefix = strtok_r(text, SEPARATORS, &rest);
    route->gateway = strtok_r(NULL, SEPARATORS, &rest);
    if (is_word(route->gateway, "via"))
        route->gateway = strtok_r(NULL, SEPARATORS, &rest);
    if (route->gateway == NULL || is_word(route->gateway, "dev"))
        return fail_with(error, "the route has no gateway; " FORM);
    route->link = strchr(route->gateway, '%');
    if (route->link != NULL)
        *route->link++ = '\0';
    const char *extra = strtok_r(NULL, SEPARATORS, &rest);
    if (route->link == NULL && is_word(extra, "dev")) {
        route->link = strtok_r(NULL, SEPARATORS, &rest);
        extra = route->link != NULL ? strtok_r(NULL, SEPARATORS, &rest) : extra;
    }
    return extra == NULL || fail_with(error, "'%.48s' is a word too many; " FORM, extra);
}

static bool read_address(const char *text, struct ip_address *address, struct sheaf_error *error)
{
    struct sheaf_address parsed;
    if (sheaf_address_parse(text, &parsed) < 0)
        return fail_with(error, "'%.48s' is not an IP address; " FORM, text);
    *address = address_to_ip(&parsed);
    return true;
}

/* An address without a length is one host. `default` is of the gateway's family. */
static bool read_prefix(char *text, const struct ip_address *gateway, struct ip_address *prefix,
                        unsigned *length, struct sheaf_error *error)
{
    if (is_word(text, "default")) {
        *prefix = ip_prefix(gateway, ip_family_bits(gateway));
        *length = 0;
        return true;
    }
    char *digits = strchr(text, '/');
    if (digits != NULL)
        *digits++ = '\0';
    if (!read_address(text, prefix, error))
        return false;
    if (ip_is_v4(prefix) != ip_is_v4(gateway))
        return fail_with(error, "the prefix and the gateway are of different families; "
                                "give both in IPv4 or both in IPv6");
    const unsigned skipped = ip_family_bits(prefix);
    const struct number_rule rule = {"the prefix length", NUMBER_WHOLE, 0, IP_BITS - skipped,
                                     skipped ? "0 to 32" : "0 to 128"};
    uint64_t bits = rule.most;
    if (digits != NULL && !number_read(digits, &rule, &bits, error))
        return false;
    *length = (unsigned)bits;
    const struct ip_address network = ip_prefix(prefix, *length + skipped);
    if (ip_equal(&network, prefix))
        return true;
    const struct sheaf_address meant = address_from_ip(network);
    char meant_text[SHEAF_ADDRESS_TEXT_SIZE];
    return fail_with(error, "%s/%u has bits set past its length; write %s/%u for the network", text,
                     *length, sheaf_address_format(&meant, meant_text), *length);
}

static bool explain(int result, const struct route_text *route, struct sheaf_error *error)
{
    switch (result) {
    case -ENETUNREACH:
        return fail_with(error,
                         "the gateway %s is in no network of %s; add an addr= that covers it",
                         route->gateway, route->link != NULL ? route->link : "any link");
    case -EINVAL:
        return fail_with(error, "the gateway %s is not another host; give a neighbour's address",
                         route->gateway);
    case -EADDRINUSE:
        return fail_with(error, "this prefix has another route, or is a link's network; keep one");
    case -ENOSPC:
        return fail_with(error, "too many routes; give at most %zu", ROUTES_MAX);
    default:
        return fail_with(error, "out of memory; give fewer routes");
    }
}

/* The same route twice is no fault. */
static bool add_route(struct route_loader *loader, char *text, struct sheaf_error *error)
{
    struct route_text route = {0};
    struct ip_address prefix = {0};
    struct ip_address gateway = {0};
    unsigned length = 0;
    if (!split(text, &route, error) || !read_address(route.gateway, &gateway, error) ||
        !read_prefix(route.prefix, &gateway, &prefix, &length, error))
        return false;
    struct sheaf_link *link = route.link != NULL ? ports_find(loader->ports, route.link) : NULL;
    if (route.link != NULL && link == NULL)
        return fail_with(error, "no link is called '%.48s'; give the NAME of a --link", route.link);
    if (link == NULL && ip_is_link_local(&gateway))
        return fail_with(error, "%s could be on any link; write %s%%NAME, with the link's name",
                         route.gateway, route.gateway);
    const int result =
        stack_add_route(loader->ports->session->stack, link, &prefix, length, &gateway);
    loader->count += result == 0;
    return result == 0 || result == -EEXIST || explain(result, &route, error);
}

enum status routes_add_option(struct route_loader *loader, const char *text)
{
    char copy[TEXT_LINE_MAX + 1];
    struct sheaf_error cause = {0};
    if (snprintf(copy, sizeof copy, "%s", text) > TEXT_LINE_MAX)
        fail_with(&cause, "it is too long; " FORM);
    else if (add_route(loader, text_clean(copy), &cause))
        return STATUS_DONE;
    fail_with(&loader->ports->session->error, "--to %.64s: %s", text, cause.text);
    return STATUS_USAGE;
}

/* A spreadsheet saves an empty row as commas. */
static int add_line(char *line, void *loader, struct sheaf_error *cause)
{
    struct sheaf_error error = {0};
    if (line[strspn(line, SEPARATORS)] == '\0' || add_route(loader, line, &error))
        return 0;
    return error_set(cause, -EINVAL, "%s", error.text);
}

enum status routes_add_file(struct route_loader *loader, const char *path)
{
    struct sheaf_error *error = &loader->ports->session->error;
    struct sheaf_error cause;
    size_t number = 0;
    FILE *file = fopen(path, "re");
    const int result =
        file != NULL ? text_read_file(file, add_line, loader, &number, &cause) : -errno;
    if (file != NULL)
        fclose(file);
    if (result == 0)
        return STATUS_DONE;
    if (number == 0) {
        fail_with(error, "cannot read the routes in %.128s: %s", path, strerror(-result));
        return STATUS_FAILED;
    }
    fail_with(error, "%.80s, line %zu: %s", path, number, cause.text);
    return STATUS_USAGE;
}
