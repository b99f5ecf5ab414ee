/* The life of a drop-in: it starts, says so in its tool's way, and serves until it is let go. */
#include "cli/compat/drop_in.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/compat/lifeline.h"
#include "cli/gateway/ancestors.h"
#include "cli/gateway/drain.h"
#include "process/control_channel.h"
#include "process/descriptors.h"
#include "wire/ethernet.h"

/* For a few retransmissions by the container's kernel. Its engine waits for our end. */
#define KERNEL_PATIENCE (5 * SECOND)

struct helper {
    const struct drop_in *drop_in;
    struct service service;
    struct lifeline lifeline;
    struct guest_namespace guest;
    int parent; /* the channel on which it waits for our start, or -1 */
};

static int add_tap(struct helper *helper, struct sheaf_error *error)
{
    const struct drop_in *drop_in = helper->drop_in;
    struct tap_handover tap;
    struct target target = drop_in->target;
    struct mac_address *mac = &target.device.gateway_mac;
    *mac = mac_is_zero(&drop_in->gateway_mac) ? network_gateway_mac(&drop_in->options.network)
                                              : drop_in->gateway_mac;
    const int result = target_fetch_tap(&target, &drop_in->options.network, &tap,
                                        &helper->guest.descriptors, error);
    return result < 0 ? result
                      : service_add_tap(&helper->service, target.device.name, &tap, mac, error);
}

static int explain_file(const char *path, struct sheaf_error *error)
{
    return error_set(error, -EIO, "cannot write to %.300s: %s; choose another path", path,
                     strerror(errno));
}

static int write_pid(const char *path, struct sheaf_error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0600);
    const int result = fd < 0 || dprintf(fd, "%d\n", getpid()) < 0 ? explain_file(path, error) : 0;
    if (fd >= 0)
        close(fd);
    return result;
}

static int replace_stderr(const char *path, struct sheaf_error *error)
{
    const int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, 0600);
    const int result = fd < 0 || dup2(fd, STDERR_FILENO) < 0 ? explain_file(path, error) : 0;
    if (fd >= 0)
        close(fd);
    return result;
}

/* A caller may read our output to its end, and unmount the folder that it started us in. */
static int let_go_of_caller(const struct drop_in *drop_in, struct sheaf_error *error)
{
    int result = drop_in->pid_file ? write_pid(drop_in->pid_file, error) : 0;
    if (!result && (drop_in->log_file || drop_in->detaches))
        result = replace_stderr(drop_in->log_file ? drop_in->log_file : "/dev/null", error);
    if (!result && drop_in->detaches && chdir("/") < 0)
        return error_set(error, -EIO, "cannot change to /: %s; use -f", strerror(errno));
    return result;
}

static int start(struct helper *helper, struct sheaf_error *error)
{
    const struct drop_in *drop_in = helper->drop_in;
    struct service *service = &helper->service;
    int result = service_open(service, &drop_in->options, error);
    if (!result && drop_in->exit_fd >= 0)
        result = lifeline_hold_descriptor(service, drop_in->exit_fd, error);
    if (!result && drop_in->ends_with_target)
        result = lifeline_hold_target(&helper->lifeline, service, &drop_in->target, error);
    if (!result)
        result = add_tap(helper, error);
    if (!result)
        result = let_go_of_caller(drop_in, error);
    if (!result)
        result = service_catch_signals(service, error);
    return result < 0 ? result : service_confine(service, error);
}

static int announce(struct helper *helper, struct sheaf_error *error)
{
    const int ready = helper->drop_in->ready_fd;
    if (helper->parent >= 0) {
        control_send_ready(helper->parent, NULL);
        close(helper->parent);
        helper->parent = -1;
    }
    if (ready < 0)
        return 0;
    if (write(ready, "1", 1) < 0)
        return error_set(error, -EIO,
                         "cannot write to the ready descriptor: %s; pass the writing end of a "
                         "pipe, and keep the other open",
                         strerror(errno));
    close(ready);
    return 0;
}

static enum status serve(const struct drop_in *drop_in, int parent)
{
    struct helper helper = {
        .drop_in = drop_in, .guest.patience = KERNEL_PATIENCE, .parent = parent};
    struct sheaf_error error;
    int result = start(&helper, &error);
    if (!result)
        result = announce(&helper, &error);
    if (!result)
        result = service_run_until_over(&helper.service, &error);
    if (!result)
        result = drain_from_namespace(&helper.service, &helper.guest, &error);
    if (!result)
        result = drain_to_guests(&helper.service, false, &error);
    descriptors_close(&helper.guest.descriptors);
    if (result < 0 && helper.parent < 0)
        log_message("%s", error.text);
    const bool is_whole = service_close(&helper.service);
    /* Only now, so that a caller who tries again finds the ports free. */
    if (helper.parent >= 0)
        control_send_error(helper.parent, &error);
    return is_whole && result == 0 ? STATUS_DONE : STATUS_FAILED;
}

/* It forks first, since a gateway's sockets and confinement go by its pid. */
static enum status serve_detached(const struct drop_in *drop_in)
{
    struct child child;
    struct sheaf_error error;
    int result = control_fork(&child, &error);
    if (result == 0) {
        setsid();
        return serve(drop_in, child.channel);
    }
    if (result > 0)
        result = control_await_ready(child.channel, "the gateway", NULL, &error);
    if (result < 0)
        log_message("%s", error.text);
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}

/*
 * RootlessKit ends its helper with SIGKILL as soon as its command exits. That then hits a process
 * which only waits, and whose end tells the gateway to finish.
 */
static enum status serve_in_child(const struct drop_in *drop_in)
{
    struct child child;
    struct sheaf_error error;
    const int result = control_fork(&child, &error);
    if (result == 0) {
        struct drop_in own = *drop_in;
        own.exit_fd = child.channel;
        return serve(&own, -1);
    }
    if (result > 0)
        descriptors_keep_only(STDERR_FILENO, child.channel);
    if (result < 0 || confine(&(struct confinement){.opens_no_sockets = true}, &error) < 0) {
        log_message("%s", error.text);
        return STATUS_FAILED;
    }
    int status;
    return waitpid(child.pid, &status, 0) > 0 && status == 0 ? STATUS_DONE : STATUS_FAILED;
}

enum status drop_in_serve(const struct drop_in *drop_in)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (drop_in->detaches)
        return serve_detached(drop_in);
    if (drop_in->exit_fd < 0 && process_find_ancestor("rootlesskit") == 1)
        return serve_in_child(drop_in);
    return serve(drop_in, -1);
}
