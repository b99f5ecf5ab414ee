#include "preload/launch/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "config/spec.h"

struct network {
    struct ip_address own;
    unsigned length; /* of the prefix, out of 128 bits */
};

static struct settings settings;
static struct network networks[SETTINGS_LINKS_MAX * SPEC_ADDRESSES_MAX];
static size_t network_count;
static bool has_address[2], has_gateway[2]; /* by ip_is_v4() */

/* A spec that is wrong is reported when the links are opened. */
static void learn_networks(const char *text)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(text, &spec, &error) < 0)
        return;
    for (size_t i = 0; i < spec.address_count; i++) {
        const struct ip_address own = address_to_ip(&spec.addresses[i].address);
        has_address[ip_is_v4(&own)] = true;
        networks[network_count++] =
            (struct network){own, ip_family_bits(&own) + spec.addresses[i].prefix_length};
    }
    for (size_t i = 0; i < spec.gateway_count; i++) {
        const struct ip_address gateway = address_to_ip(&spec.gateways[i]);
        has_gateway[ip_is_v4(&gateway)] = true;
    }
}

static void read_settings(void)
{
    const char *value = getenv(SETTINGS_VARIABLE);
    const char *preload = getenv("LD_PRELOAD");
    char *block = NULL;
    if (!value || !*value || !preload ||
        asprintf(&block, "%s=%s%c%s%c%s", SETTINGS_VARIABLE, value, 0, preload, 0, value) < 0)
        return;
    char *rest = block;
    settings.entry = rest;
    rest += strlen(rest) + 1;
    settings.preload = rest;
    rest += strlen(rest) + 1;
    char *secret = strsep(&rest, "\n");
    settings.secret[0] = strtoull(secret, &secret, 16);
    settings.secret[1] = strtoull(secret, NULL, 16);
    settings.stats_path = strsep(&rest, "\n");
    while (rest && settings.spec_count < SETTINGS_LINKS_MAX) {
        settings.specs[settings.spec_count] = strsep(&rest, "\n");
        learn_networks(settings.specs[settings.spec_count++]);
    }
}

/* Another library's constructor may use sockets before ours has run. */
const struct settings *settings_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &settings;
}

bool settings_have_neighbour(const struct ip_address *host)
{
    settings_get();
    for (size_t i = 0; i < network_count; i++) {
        if (ip_is_v4(host) == ip_is_v4(&networks[i].own) &&
            ip_common_bits(host, &networks[i].own) >= networks[i].length)
            return true;
    }
    return false;
}

bool settings_have_route(const struct ip_address *host)
{
    return settings_have_neighbour(host) ||
           (has_gateway[ip_is_v4(host)] && !ip_is_link_local(host));
}

bool settings_have_address(const struct ip_address *address)
{
    settings_get();
    for (size_t i = 0; i < network_count; i++) {
        if (ip_equal(address, &networks[i].own))
            return true;
    }
    return false;
}

bool settings_have_family(int family)
{
    settings_get();
    return has_address[family == AF_INET];
}
