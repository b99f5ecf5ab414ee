#include "cli/compat/drop_in_options.h"

#include <stdio.h>
#include <strings.h>

#include "config/address_text.h"
#include "drivers/tap/attach.h"
#include "wire/prefix.h"

bool drop_in_value_is(const struct given_option *given, const char *word)
{
    return strcasecmp(text_word(given->value).text, word) == 0;
}

bool drop_in_read_mtu(const struct given_option *given)
{
    static const struct number_rule rule = {"--mtu", NUMBER_WHOLE, LINK_MTU_MIN, LINK_MTU_MAX,
                                            "576 to 65521"};
    uint64_t number = 0;
    const bool is_valid = number_read(given->value, &rule, &number, given->error);
    *(uint32_t *)given->option->into = (uint32_t)number;
    return is_valid;
}

bool drop_in_read_mac(const struct given_option *given)
{
    const char *fault = mac_parse(text_word(given->value).text, given->option->into);
    return !fault ||
           fail_with(given->error, "--%s cannot be '%.64s': %s; give one like 02:00:00:00:00:01",
                     given->option->name, given->value, fault);
}

bool drop_in_read_address(const struct given_option *given, struct sheaf_address *address,
                          unsigned *length)
{
    unsigned bits = 0;
    const enum prefix_result form = prefix_parse(text_word(given->value).text, address, &bits);
    const bool is_address = length ? form != PREFIX_BAD_ADDRESS : form == PREFIX_NO_LENGTH;
    const struct ip_address ip = is_address ? address_to_ip(address) : (struct ip_address){0};
    if (!ip_is_host(&ip))
        return fail_with(given->error, "--%s cannot be '%.64s'; give the numeric address of a host",
                         given->option->name, given->value);
    if (form == PREFIX_BAD_LENGTH || !bits)
        return fail_with(
            given->error,
            "the prefix length of '%.64s' is wrong; give 1 to 32, or for IPv6 up to 128",
            given->value);
    if (length)
        *length = form == PREFIX_VALID ? bits : 0;
    return true;
}

bool drop_in_find_interface(const char *name, unsigned *index, struct sheaf_error *error)
{
    *index = if_nametoindex(text_word(name).text);
    return *index ||
           fail_with(error, "the host has no interface '%.64s'; give one that 'ip link' lists",
                     name);
}

bool drop_in_set_pid(struct target *target, const char *text, struct sheaf_error *error)
{
    static const struct number_rule rule = {"the PID", NUMBER_WHOLE, 1, INT_MAX,
                                            "the number of a process in the namespace"};
    uint64_t pid;
    if (!number_read(text, &rule, &pid, error))
        return false;
    snprintf(target->path, sizeof target->path, "/proc/%d/ns/net", (int)pid);
    return true;
}

bool drop_in_set_device_name(struct target *target, const char *name, struct sheaf_error *error)
{
    snprintf(target->device.name, sizeof target->device.name, "%s", name);
    return tap_device_check_name(name, error) == 0;
}

bool drop_in_set_path(struct target *target, const char *folder, const char *path,
                      struct sheaf_error *error)
{
    const int length = snprintf(target->path, sizeof target->path, "%s%s", folder, path);
    return (*path && length < (int)sizeof target->path) ||
           fail_with(error,
                     "the namespace's path is empty or too long; give one like /run/netns/NAME");
}
