/* Reads the values that both tools' flags take. */
#include "cli/compat/flags.h"

#include <getopt.h>
#include <net/if.h>
#include <stdio.h>
#include <strings.h>

#include "config/address_text.h"
#include "drivers/tap/attach.h"
#include "wire/prefix.h"

bool flags_pid(const char *text, struct target *target, struct sheaf_error *error)
{
    static const struct number_rule rule = {"the PID", NUMBER_WHOLE, 1, INT_MAX,
                                            "the number of a process in the namespace"};
    uint64_t pid;
    if (!number_read(text, &rule, &pid, error))
        return false;
    snprintf(target->path, sizeof target->path, "/proc/%d/ns/net", (int)pid);
    return true;
}

bool flags_device_name(const char *text, struct target *target, struct sheaf_error *error)
{
    struct sheaf_error failure;
    snprintf(target->device.name, sizeof target->device.name, "%s", text);
    return tap_device_check_name(text, &failure) == 0 || fail_with(error, "%s", failure.text);
}

bool flags_namespace_path(const char *folder, const char *path, struct target *target,
                          struct sheaf_error *error)
{
    const int length = snprintf(target->path, sizeof target->path, "%s%s", folder, path);
    return (*path && length < (int)sizeof target->path) ||
           fail_with(error, "the namespace's path is empty or too long; give its real one");
}

bool flags_value_is(const char *word)
{
    return strcasecmp(text_word(optarg).text, word) == 0;
}

bool flags_mtu(struct target *target, struct sheaf_error *error)
{
    static const struct number_rule rule = {"--mtu", NUMBER_WHOLE, LINK_MTU_MIN, LINK_MTU_MAX,
                                            "576 to 65521"};
    uint64_t mtu;
    if (!number_read(optarg, &rule, &mtu, error))
        return false;
    target->device.mtu = (uint32_t)mtu;
    return true;
}

bool flags_mac(const char *flag, struct mac_address *mac, struct sheaf_error *error)
{
    const char *fault = mac_parse(text_word(optarg).text, mac);
    return !fault || fail_with(error, "%s cannot be '%.64s': %s; give one like 02:00:00:00:00:01",
                               flag, optarg, fault);
}

bool flags_address(const char *flag, struct sheaf_address *address, unsigned *length,
                   struct sheaf_error *error)
{
    struct word word = text_word(optarg);
    char *rest = word.text;
    const char *text = length ? strsep(&rest, "/") : word.text;
    const bool is_numeric = sheaf_address_parse(text, address) == 0;
    const struct ip_address ip = is_numeric ? address_to_ip(address) : (struct ip_address){0};
    if (!ip_is_host(&ip))
        return fail_with(error, "%s cannot be '%.64s'; give the numeric address of a host", flag,
                         optarg);
    if (!length)
        return true;
    const struct number_rule rule = {"the prefix length", NUMBER_WHOLE, 1,
                                     IP_BITS - ip_family_bits(&ip),
                                     "1 to 32, or for IPv6 up to 128"};
    uint64_t bits = 0;
    const bool is_right = !rest || number_read(rest, &rule, &bits, error);
    *length = (unsigned)bits;
    return is_right;
}

bool flags_host_device(const char *text, unsigned *device, struct sheaf_error *error)
{
    *device = if_nametoindex(text_word(text).text);
    return *device ||
           fail_with(error, "the host has no interface '%.64s'; give one that 'ip link' lists",
                     text);
}
