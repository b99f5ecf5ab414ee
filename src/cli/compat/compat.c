/* Called by the name `pasta` or `slirp4netns`, the command is a drop-in for that tool. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/compat/drop_in_options.h"
#include "wire/ethernet.h"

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

/* In both tools, an address that is mapped to the host's loopback reaches every port there. */
static bool open_loopback(struct rules *rules, struct sheaf_error *error)
{
    return (rules && rules_open_host_port(rules, "1-65535", error) == 0 &&
            rules_open_host_port(rules, "1-65535/udp", error) == 0) ||
           fail_with(error, "out of memory; check 'ulimit -v'");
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
    const bool has_served = open_loopback(rules, error) && duplicate(&options->ready_fd, error) &&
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
