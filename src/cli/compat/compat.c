/* Picks the tool by the command's name, reads its flags, and serves. */
#include "cli/compat/compat.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "cli/compat/readers.h"
#include "gateway/rules/rules.h"

static bool is_called(const char *path, const char *name)
{
    return strcmp(basename(path), name) == 0;
}

bool compat_has(const char *path)
{
    return is_called(path, "slirp4netns") || is_called(path, "pasta");
}

/* The gateway closes all that it inherited, stdin and stdout too. */
static bool adopt(int *fd, struct sheaf_error *error)
{
    return *fd < 0 || (*fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0)) >= 0 ||
           fail_with(error, "cannot keep a descriptor: %s; check 'ulimit -n'", strerror(errno));
}

/* In both tools the host's loopback is open as a whole, if it has an alias. */
static bool make_rules(struct gateway_options *options, struct sheaf_error *error)
{
    struct sheaf_error failure;
    options->rules = rules_new();
    return (options->rules && rules_open_host_port(options->rules, "1-65535", &failure) == 0 &&
            rules_open_host_port(options->rules, "1-65535/udp", &failure) == 0) ||
           fail_with(error, "out of memory; check 'ulimit -v'");
}

static enum status serve(struct drop_in *drop_in, struct sheaf_error *error)
{
    drop_in->options.mtu = drop_in->target.device.mtu;
    return make_rules(&drop_in->options, error) && adopt(&drop_in->ready_fd, error) &&
                   adopt(&drop_in->exit_fd, error)
               ? drop_in_serve(drop_in)
               : STATUS_FAILED;
}

enum status compat_command(int count, char **words)
{
    struct sheaf_error error = {0};
    struct drop_in drop_in = {
        .options = {.is_drop_in = true, .guest_limit = 1}, .ready_fd = -1, .exit_fd = -1};
    words[0] = basename(words[0]);
    const enum reading reading = is_called(words[0], "pasta")
                                     ? pasta_read(count, words, &drop_in, &error)
                                     : slirp4netns_read(count, words, &drop_in, &error);
    enum status status = reading == READING_WRONG ? STATUS_USAGE : STATUS_DONE;
    if (reading == READING_COMPLETE)
        status = serve(&drop_in, &error);
    if (error_is_set(&error))
        log_message("%s", error.text);
    gateway_options_free(&drop_in.options);
    return status;
}
