#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/drain.h"
#include "process/process.h"
#include "sandbox/supervisor.h"

/* How long the guest's kernel may send nothing of its closed sockets, while the gateway drains. */
#define CONTAINER_TIMEOUT (5 * SECOND) /* a few retransmissions, as its engine waits for us */
#define COMMAND_TIMEOUT (130 * SECOND) /* longer than Linux's longest retransmission timeout */

struct daemon {
    struct gateway_process process;
    const struct daemon_options *options;
    int parent; /* the control channel on which it waits for our start, or -1 */
    bool is_supervised;
    struct target_watch target_watch;
    struct namespace_drain guest;
};

/* ---- What makes it stop ---- */

static void on_signal(int fd, unsigned events, void *context)
{
    (void)events;
    struct daemon *daemon = context;
    struct signalfd_siginfo signal;
    daemon->process.must_stop |= read(fd, &signal, sizeof signal) > 0;
}

static void on_exit_fd(int fd, unsigned events, void *context)
{
    (void)events;
    struct daemon *daemon = context;
    char ignored[4096];
    const ssize_t length = read(fd, ignored, sizeof ignored);
    daemon->process.must_stop |= length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR);
}

/* After CONTROL_FINISH, the supervisor closes the channel if the user interrupts the drain. */
static void on_supervisor(int channel, unsigned events, void *context)
{
    (void)events;
    struct daemon *daemon = context;
    daemon->process.must_stop = true;
    if (control_receive(channel).kind == CONTROL_FINISH)
        daemon->guest.has_no_processes = true;
    else
        daemon->guest.timeout = DRAIN_TIMEOUT;
}

static int watch(struct daemon *daemon, int fd, sheaf_watch_handler *handler,
                 struct sheaf_error *error)
{
    struct sheaf_watch *unused;
    const int result = fd < 0 ? -errno
                              : sheaf_watch_new(daemon->process.loop, fd, SHEAF_READABLE, handler,
                                                daemon, &unused);
    if (result == -EPERM)
        return error_set(error, result,
                         "the exit descriptor is a file, which never hangs up; pass a pipe");
    return result < 0 ? error_out_of_resources(error, result, "start the gateway") : 0;
}

static int catch_signals(struct daemon *daemon, struct sheaf_error *error)
{
    sigset_t set;
    struct sigaction hang_up; /* stays ignored under nohup */
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return watch(daemon, signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), on_signal, error);
}

/* ---- Starting ---- */

static int add_namespace(struct daemon *daemon, struct sheaf_error *error)
{
    const struct daemon_options *options = daemon->options;
    const struct interface_config *device = &options->target.device;
    struct control_message sent;
    const int result =
        daemon->is_supervised
            ? control_await_ready(daemon->parent, "sheaf", &sent, error)
            : target_attach(&options->target, &options->gateway.network, &sent, error);
    if (result < 0)
        return result;
    daemon->guest.tap = sent.descriptors.fds[0];
    for (size_t i = 0; i + 1 < sent.descriptors.count && i < FAMILY_COUNT; i++)
        daemon->guest.listings[i] = fdopen(sent.descriptors.fds[i + 1], "r");
    struct spec spec = {
        .kind = SPEC_TAP,
        .settings = {.mac = device->gateway_mac,
                     .scatter_gather = true,
                     .segmentation = true,
                     .checksum = true},
        .handed_over = true,
        .handover = {.fd = daemon->guest.tap, .queue_length = (uint32_t)sent.number}};
    snprintf(spec.name, sizeof spec.name, "%s", device->name);
    return gateway_process_add_link(&daemon->process, &spec, 0, error);
}

/* Writes the pid file, or with O_APPEND makes the file our stderr. */
static int use_file(const char *path, int mode, struct sheaf_error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC | mode, 0600);
    int result = 0;
    if (fd < 0 || (mode == O_APPEND ? dup2(fd, STDERR_FILENO) : dprintf(fd, "%d\n", getpid())) < 0)
        result = error_set(error, -EIO, "cannot write to %.300s: %s; choose another path", path,
                           strerror(errno));
    descriptor_close(&fd);
    return result;
}

/* The caller may read our output to its end, and unmount the folder that it started us in. */
static int release_caller(const struct daemon_options *options, struct sheaf_error *error)
{
    int result = options->pid_file ? use_file(options->pid_file, O_TRUNC, error) : 0;
    if (!result && (options->stderr_file || options->detaches))
        result =
            use_file(options->stderr_file ? options->stderr_file : "/dev/null", O_APPEND, error);
    if (!result && options->detaches && chdir("/") < 0)
        return error_set(error, -EIO, "cannot change to /: %s; use -f", strerror(errno));
    return result;
}

/* No frame is read before the process is confined. */
static int start(struct daemon *daemon, struct sheaf_error *error)
{
    const struct daemon_options *options = daemon->options;
    struct gateway_process *process = &daemon->process;
    int result = gateway_process_open(process, options, error);
    if (!result && options->exit_fd >= 0)
        result = watch(daemon, options->exit_fd, on_exit_fd, error);
    if (!result && options->exits_with_target)
        result =
            target_watch_start(&daemon->target_watch, process->loop, options->target.path, error);
    if (!result && !options->link_count)
        result = add_namespace(daemon, error);
    for (unsigned i = 0; i < options->link_count && !result; i++) {
        struct spec spec;
        result = spec_parse(options->links[i], &spec, error);
        if (!result)
            result = gateway_process_add_link(process, &spec, i, error);
    }
    if (!result)
        result = release_caller(options, error);
    if (result < 0)
        return result;
    /* Until here a signal, or the supervisor's death, ends a start that hangs, as on a FIFO. */
    if (daemon->is_supervised)
        prctl(PR_SET_PDEATHSIG, 0UL);
    result = daemon->is_supervised ? watch(daemon, daemon->parent, on_supervisor, error)
                                   : catch_signals(daemon, error);
    if (result < 0)
        return result;
    descriptors_drop_inherited();
    result = file_helper_start(&process->file_helper, error);
    return result < 0 ? result : confine(&process->confinement, error);
}

static int announce_ready(struct daemon *daemon, struct sheaf_error *error)
{
    const int ready_fd = daemon->options->ready_fd;
    if (daemon->parent >= 0)
        control_send_kind(daemon->parent, CONTROL_READY);
    if (!daemon->is_supervised)
        descriptor_close(&daemon->parent);
    if (ready_fd < 0)
        return 0;
    if (write(ready_fd, "1", 1) < 0)
        return error_set(error, -EIO,
                         "cannot write to the ready descriptor: %s; pass the writing end of a "
                         "pipe, and keep the other open",
                         strerror(errno));
    close(ready_fd);
    return 0;
}

/* ---- Serving and ending ---- */

static int serve(struct daemon *daemon, struct sheaf_error *error)
{
    struct gateway_process *process = &daemon->process;
    const int result = announce_ready(daemon, error);
    if (result < 0)
        return result;
    while (!process->must_stop && gateway_process_run(process, NEVER))
        continue;
    const bool has_links = daemon->options->link_count > 0;
    /* A command that was killed along with its supervisor has not ended its streams. */
    if (!has_links && (!daemon->is_supervised || daemon->guest.has_no_processes))
        drain_namespace(process, &daemon->guest);
    if (!daemon->is_supervised && !error_is_set(&process->failure))
        drain_to_guests(process, has_links);
    *error = process->failure;
    return error_is_set(error) ? -EIO : 0;
}

static enum status run(const struct daemon_options *options, int parent, bool is_supervised)
{
    struct daemon daemon = {
        /* A supervisor exits as soon as its gateway has. */
        .process.ends_pid_namespace = (is_supervised ? getppid() : getpid()) == 1,
        .options = options,
        .parent = parent,
        .is_supervised = is_supervised,
        .target_watch.is_gone = &daemon.process.must_stop,
        .guest = {.tap = -1, .timeout = is_supervised ? COMMAND_TIMEOUT : CONTAINER_TIMEOUT},
    };
    struct sheaf_error error = {0};
    int result = start(&daemon, &error);
    const bool has_started = result == 0;
    if (has_started)
        result = serve(&daemon, &error);
    if (result < 0 && daemon.parent < 0)
        log_message("%s", error.text);
    else if (result < 0 && has_started)
        control_send_error(daemon.parent, &error);
    descriptor_close(&daemon.guest.tap);
    for (size_t i = 0; i < FAMILY_COUNT && daemon.guest.listings[i]; i++)
        fclose(daemon.guest.listings[i]);
    drain_lingering(&daemon.process);
    const bool is_complete = gateway_process_close(&daemon.process);
    /* The parent hears of a failed start only now, so that a second try finds the ports free. */
    if (!has_started && daemon.parent >= 0)
        control_send_error(daemon.parent, &error);
    if (result == -EINVAL)
        return STATUS_USAGE;
    return result == 0 && is_complete ? STATUS_DONE : STATUS_FAILED;
}

/* It forks before anything else, since the gateway's sockets and seccomp filter go by its pid. */
static enum status run_detached(const struct daemon_options *options)
{
    struct child child;
    struct sheaf_error error;
    const int pid = control_fork(&child, &error);
    if (pid == 0) {
        setsid();
        return run(options, child.channel, false);
    }
    if (pid > 0 && control_await_ready(child.channel, "the gateway", NULL, &error) == 0)
        return STATUS_DONE;
    log_message("%s", error.text);
    return STATUS_FAILED;
}

/*
 * RootlessKit ends its helper with SIGKILL as soon as its command exits. So the gateway runs in a
 * child, the signal hits a parent that only waits, and the parent's death tells the child to drain.
 */
static enum status run_in_child(const struct daemon_options *options)
{
    struct child child;
    struct sheaf_error error;
    const int pid = control_fork(&child, &error);
    if (pid == 0) {
        struct daemon_options own = *options;
        own.exit_fd = child.channel;
        return run(&own, -1, false);
    }
    if (pid > 0)
        descriptors_keep_only(STDERR_FILENO, child.channel);
    int status = -1;
    if (pid > 0 && confine(&(struct confinement){.opens_no_sockets = true}, &error) == 0)
        waitpid(pid, &status, 0);
    else
        log_message("%s", error.text);
    return status == 0 ? STATUS_DONE : STATUS_FAILED;
}

enum status daemon_main(const struct daemon_options *options)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (options->detaches)
        return run_detached(options);
    if (!options->link_count && options->exit_fd < 0 && process_find_ancestor("rootlesskit") == 1)
        return run_in_child(options);
    return run(options, -1, false);
}

/* No signal but SIGKILL ends it, as it must outlast the command. */
static int run_supervised(int channel, const void *options)
{
    process_block_signals();
    prctl(PR_SET_NAME, "sheaf-gateway");
    setsid();
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    return (int)run(options, channel, true);
}

int daemon_run_command(struct daemon_options *options)
{
    struct gateway_settings *gateway = &options->gateway;
    if (!gateway->mtu)
        gateway->mtu = INTERFACE_DEFAULT_MTU;
    options->target.device =
        (struct interface_config){.name = INTERFACE_NAME,
                                  .mtu = gateway->mtu,
                                  .gateway_mac = network_gateway_mac(&gateway->network),
                                  .setup = SETUP_ALL,
                                  .persists = true};
    return supervisor_run(&(struct sandbox_options){.command = options->command,
                                                    .network = &gateway->network,
                                                    .device = &options->target.device,
                                                    .read_only_files = options->files,
                                                    .read_only_count = options->file_count},
                          run_supervised, options);
}
