/* This file parses the port specs of pasta's -t and -u into forwarded ports. */
#include <stdlib.h>
#include <strings.h>

#include "cli/compat/drop_in_options.h"

#define SPEC_SIZE 4096

struct expansion {
    struct daemon_options *options;
    struct port_mapping pattern;
    bool has_address;
    bool has_ports;
    uint16_t targets[UINT16_MAX + 1]; /* the guest's port for each of the host's, or 0 */
    bool is_excluded[UINT16_MAX + 1];
};

/* Reads PORTS[:PORTS] or ~PORTS. Each of these functions returns what is wrong, or NULL. */
static const char *read_item(struct expansion *expansion, char *item)
{
    uint16_t first;
    uint16_t target;
    item += strspn(item, " ");
    const bool excludes = *item == '~';
    const uint16_t count = mapping_read_range(excludes ? item + 1 : strsep(&item, ":"), &first);
    const bool has_target = item && !excludes;
    const uint16_t target_count = has_target ? mapping_read_range(item, &target) : count;
    if (!count || !target_count)
        return "a port is wrong; give 1 to 65535, or a rising range like 8000-8009";
    if (count != target_count)
        return "its ranges differ in length; write both in full, like 8000-8009:80-89";
    for (unsigned i = 0; i < count; i++) {
        if (excludes)
            expansion->is_excluded[first + i] = true;
        else if (expansion->targets[first + i])
            return "it names a port twice; give each once";
        else
            expansion->targets[first + i] = (uint16_t)((has_target ? target : first) + i);
    }
    expansion->has_ports |= !excludes;
    return NULL;
}

/* Adds one mapping for each run of ports that are in a row on both sides. */
static const char *add_ranges(const struct expansion *expansion)
{
    struct daemon_options *options = expansion->options;
    struct port_mapping mapping = expansion->pattern;
    if (!expansion->has_address) {
        const bool has_ipv6 = network_serves(&options->gateway.network, FAMILY_IPV6);
        mapping.address = family_any(has_ipv6 ? FAMILY_IPV6 : FAMILY_IPV4);
        mapping.is_dual_stack = has_ipv6 && network_serves(&options->gateway.network, FAMILY_IPV4);
    }
    const uint16_t *targets = expansion->targets;
    for (unsigned port = 1, count; port <= UINT16_MAX; port += count) {
        count = 1;
        if (!targets[port] || expansion->is_excluded[port])
            continue;
        while (port + count <= UINT16_MAX && targets[port + count] == targets[port] + count &&
               !expansion->is_excluded[port + count])
            count++;
        struct port_mapping *grown =
            reallocarray(options->mappings, options->mapping_count + 1, sizeof *grown);
        if (!grown)
            return "out of memory; check 'ulimit -v'";
        mapping.host_port = (uint16_t)port;
        mapping.guest_port = targets[port];
        mapping.count = (uint16_t)count;
        grown[options->mapping_count++] = mapping;
        options->mappings = grown;
    }
    return NULL;
}

static const char *expand(struct expansion *expansion, const char *spec, struct sheaf_error *error)
{
    char copy[SPEC_SIZE];
    if (strlen(spec) >= sizeof copy)
        return "it is too long; split it among several flags";
    memcpy(copy, spec, strlen(spec) + 1);
    char *list = copy;
    char *device = strchr(copy, '/') ? strsep(&list, "/") : NULL;
    const struct word address = text_word(device ? strsep(&device, "%") : "");
    if (device && !drop_in_find_interface(device, &expansion->pattern.device, error))
        return error->text;
    if (device)
        if_indextoname(expansion->pattern.device, expansion->pattern.interface);
    expansion->has_address = address.text[0];
    if (expansion->has_address ? !mapping_set_address(&expansion->pattern, address.text)
                               : list != copy && !device)
        return "its address is not numeric; give one like 127.0.0.1/8080, or none for all";
    const char *fault = NULL;
    while (list && !fault)
        fault = read_item(expansion, strsep(&list, ","));
    if (!fault && !expansion->has_ports)
        return "Sheaf forwards only the ports that are named; list them";
    return fault ? fault : add_ranges(expansion);
}

bool pasta_ports_add(const char *spec, bool udp, struct daemon_options *options,
                     struct sheaf_error *error)
{
    const char flag = udp ? 'u' : 't';
    const struct word word = text_word(spec);
    if (strcasecmp(word.text, "auto") == 0 || strcasecmp(word.text, "all") == 0)
        return fail_with(error, "Sheaf cannot honour -%c %s; list the ports, like -%c 8080:80",
                         flag, word.text, flag);
    struct expansion expansion = {.options = options, .pattern.udp = udp};
    const char *fault = expand(&expansion, spec, error);
    return !fault || fail_with(error, "cannot publish -%c '%.64s': %s", flag, spec, fault);
}
