/* Called by the name `pasta` or `slirp4netns`, the command is a drop-in for that tool. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/commands.h"
#include "cli/compat/drop_in_options.h"
#include "config/address_text.h"
#include "drivers/tap/attach.h"
#include "wire/ethernet.h"
#include "wire/prefix.h"

/* ---- Values that both tools take ---- */

bool drop_in_show_version(const struct given_option *given)
{
    puts(given->option->into);
    return false;
}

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

/* ---- The command ---- */

static size_t name_offset(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

bool compat_has(const char *path)
{
    const char *name = path + name_offset(path);
    return strcmp(name, "slirp4netns") == 0 || strcmp(name, "pasta") == 0;
}

/* The gateway closes all that it inherited, stdin and stdout too, but keeps a duplicate. */
static bool duplicate(int *fd, struct sheaf_error *error)
{
    return *fd < 0 || (*fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0)) >= 0 ||
           fail_with(error, "cannot keep a descriptor: %s; check 'ulimit -n'", strerror(errno));
}

static bool serve(struct daemon_options *options, struct sheaf_error *error)
{
    struct interface_config *device = &options->target.device;
    struct rules *rules = rules_new();
    options->gateway.rules = rules;
    options->gateway.mtu = device->mtu;
    options->gateway.omits_hints = true; /* they name options that these tools lack */
    options->api_dialect = API_DIALECT_SLIRP4NETNS;
    if (mac_is_zero(&device->gateway_mac))
        device->gateway_mac = network_gateway_mac(&options->gateway.network);
    /* In both tools, an address that is mapped to the host's loopback reaches every port there. */
    const bool has_rules = (rules && rules_open_host_port(rules, "1-65535", error) == 0 &&
                            rules_open_host_port(rules, "1-65535/udp", error) == 0) ||
                           fail_with(error, "out of memory; check 'ulimit -v'");
    const bool has_served = has_rules && duplicate(&options->ready_fd, error) &&
                            duplicate(&options->exit_fd, error) &&
                            daemon_main(options) == STATUS_DONE;
    rules_free(rules);
    return has_served;
}

enum status compat_command(int count, char **words)
{
    struct sheaf_error error = {0};
    struct daemon_options options = DAEMON_OPTIONS_INIT;
    words[0] += name_offset(words[0]);
    const bool is_parsed = strcmp(words[0], "pasta") == 0
                               ? pasta_parse(count, words, &options, &error)
                               : slirp4netns_parse(count, words, &options, &error);
    const bool has_failed = is_parsed && !serve(&options, &error);
    const enum status status = options_exit_status(&error);
    free(options.mappings);
    return has_failed ? STATUS_FAILED : status;
}
