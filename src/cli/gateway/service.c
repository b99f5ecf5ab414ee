/* Puts a gateway together, and takes it apart. */
#include "cli/gateway/service.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/capture.h"
#include "cli/gateway/ancestors.h"
#include "process/descriptors.h"
#include "process/sigbus.h"
#include "stat/server.h"

#define SILENT_WAIT SECOND /* a longer one is explained to the user */

static int explain(struct sheaf_error *error, int result)
{
    return error_set(error, result, "cannot start the gateway: %s; check the limits in 'ulimit -a'",
                     strerror(-result));
}

static void tell(void *context, const char *line)
{
    struct service *service = context;
    notices_add(&service->notices, service->loop, line);
}

static void report_link_error(void *context, const char *what, const char *cause, bool recurs)
{
    (void)context;
    if (recurs)
        log_once(what, cause);
    else
        log_rate_limited("%s: %s", what, cause);
}

static int start_linger_process(void *context)
{
    struct service *service = context;
    return service->ends_pid_namespace ? -1 : file_helper_start_lingering(&service->valet);
}

static int copy_resolv_conf(void *context)
{
    struct service *service = context;
    service->lost_valet |= !file_helper_copy_resolv_conf(&service->valet);
    return service->lost_valet ? -1 : service->valet.copy;
}

static int open_loop(struct service *service, struct sheaf_error *error)
{
    int result = sheaf_loop_new(&service->loop);
    if (!result) {
        log_redirect(tell, service);
        service->captures = captures_new(service->loop);
        result = service->captures ? stat_server_new(service->loop, &service->stat) : -ENOMEM;
    }
    return result < 0 ? explain(error, result) : 0;
}

static bool leads_to(const char *path, const struct stat *file)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

/* `path` is one of the options' files, or NULL. */
static int check_sole_use(const struct gateway_options *options, const char *path,
                          struct sheaf_error *error)
{
    struct stat file;
    if (!path || stat(path, &file) < 0)
        return 0;
    for (size_t i = 0; i < options->file_count; i++) {
        if (options->files[i] != path && leads_to(options->files[i], &file))
            return error_set(error, -EEXIST, "two options name %.300s; give each a file of its own",
                             path);
    }
    return 0;
}

/* A file that is also stdout or stderr shares their offset, or they would write over its lines. */
static int open_log(const char *path)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        struct stat file;
        if (fstat(stream, &file) == 0 && leads_to(path, &file))
            return fcntl(stream, F_DUPFD_CLOEXEC, 0);
    }
    const int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, DEFFILEMODE);
    if (fd >= 0)
        fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK); /* a full pipe must not stop traffic */
    return fd;
}

/* Neither the log nor the capture may be a file that has another use. */
static int open_output_files(struct service *service, struct sheaf_error *failure)
{
    const struct gateway_options *options = service->options;
    struct sheaf_error error = {0};
    if (options->log && strcmp(options->log, "-") == 0)
        return error_set(failure, -EINVAL, "the log goes to a file; give its name, or /dev/stdout");
    /* The log is first: it exists from then on, and opening it destroys nothing. */
    if (options->log && (service->log_fd = open_log(options->log)) < 0)
        return error_set(failure, -EIO, "cannot open the log %s: %s; choose another path",
                         options->log, strerror(errno));
    int result = check_sole_use(options, options->log, failure);
    if (!result)
        result = check_sole_use(options, options->pcap, failure);
    if (!result && options->pcap && !captures_record_all(service->captures, options->pcap, &error))
        result = error_set(failure, -EIO, "%s", error.text);
    return result;
}

static int open_gateway(struct service *service, struct sheaf_error *error)
{
    const struct gateway_options *options = service->options;
    const struct gateway_settings settings = {
        .network = options->network,
        .outbound = {options->outbound[FAMILY_IPV4], options->outbound[FAMILY_IPV6]},
        .omits_hints = options->is_drop_in,
        .guest_limit = options->guest_limit,
        .guest_to_guest = options->guest_to_guest,
        .rules = options->rules,
        .log_fd = service->log_fd,
        .mtu = options->mtu,
        .stat = service->stat,
        .callbacks = {.report = tell,
                      .report_link_error = report_link_error,
                      .copy_resolv_conf = copy_resolv_conf,
                      .start_linger_process = start_linger_process},
        .context = service,
    };
    return gateway_new(service->loop, &settings, &service->gateway, error);
}

static int open_ports(struct service *service, struct sheaf_error *error)
{
    const struct gateway_options *options = service->options;
    int result = 0;
    for (size_t i = 0; i < options->mapping_count && !result; i++)
        result = gateway_forward_ports(service->gateway, &options->mappings[i], error);
    if (result < 0 || !options->api_socket)
        return result;
    result =
        gateway_open_api(service->gateway, options->api_socket,
                         options->is_drop_in ? API_DIALECT_SLIRP4NETNS : API_DIALECT_SHEAF, error);
    if (!result)
        file_helper_remove_later(&service->valet, options->api_socket);
    return result;
}

int service_open(struct service *service, const struct gateway_options *options,
                 struct sheaf_error *error)
{
    *service = (struct service){.options = options, .log_fd = -1};
    service->is_in_run = process_find_ancestor(SUBREAPER_NAME) > 0;
    service->ends_pid_namespace = getpid() == 1;
    descriptors_raise_limit();
    int result = open_loop(service, error);
    if (!result)
        result = open_output_files(service, error);
    if (!result)
        result = open_gateway(service, error);
    if (!result)
        result = open_ports(service, error);
    return result;
}

int service_add_link(struct service *service, const struct spec *spec, unsigned number,
                     struct sheaf_error *error)
{
    struct confinement *confinement = &service->confinement;
    if (spec->kind == SPEC_VHOST && !confinement->maps_guest_memory) {
        confinement->maps_guest_memory = true;
        sigbus_protect_links(service->loop);
    }
    /* The links of a listening ring come when files can no longer be opened. */
    int result = spec->listen && spec->capture[0]
                     ? captures_open(service->captures, spec->capture, error)
                     : 0;
    if (!result)
        result = gateway_add_link(service->gateway, spec, number, error);
    if (result < 0)
        return result;
    confinement->uses_xen |= spec_is_xen(spec);
    if (spec->kind == SPEC_RING && !spec->listen)
        confinement->connects_seqpacket = true;
    else if (spec->connect)
        confinement->connects_stream = true;
    else if (spec->listen || spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM)
        file_helper_remove_later(&service->valet, spec->name);
    return 0;
}

int service_add_tap(struct service *service, const char *name, const struct tap_handover *handover,
                    const struct mac_address *mac, struct sheaf_error *error)
{
    struct spec spec = {
        .kind = SPEC_TAP,
        .settings = {.mac = *mac, .scatter_gather = true, .segmentation = true, .checksum = true},
        .handed_over = true,
        .handover = *handover,
    };
    snprintf(spec.name, sizeof spec.name, "%s", name);
    return service_add_link(service, &spec, 0, error);
}

static bool must_deliver_itself(const struct service *service)
{
    const enum gateway_lingering lingering = gateway_lingering(service->gateway);
    return service->ends_pid_namespace
               ? lingering != GATEWAY_LINGERING_NONE
               : service->is_in_run && lingering == GATEWAY_LINGERING_IN_PROCESS;
}

/* Where the valet would be killed, only waiting delivers. Another order to end gives that up. */
static void wait_for_peers(struct service *service)
{
    uint64_t tell_at = sheaf_now() + SILENT_WAIT;
    for (int work = 0; must_deliver_itself(service) && (work >= 0 || work == -EINTR);) {
        if (sheaf_now() >= tell_at) {
            log_message(
                "waiting for a peer to take its last bytes, since no process can stay behind "
                "here; SIGINT or SIGTERM gives up");
            tell_at = NEVER;
        }
        service->is_over = false;
        work = sheaf_loop_run(service->loop, tell_at);
        if (service->is_over)
            return;
    }
}

bool service_close(struct service *service)
{
    if (service->gateway) {
        gateway_stop(service->gateway);
        wait_for_peers(service);
    }
    bool is_whole = gateway_free(service->gateway) && !service->has_lost_bytes;
    file_helper_dismiss(&service->valet);
    stat_server_free(service->stat);
    is_whole &= captures_free(service->captures);
    log_redirect(NULL, NULL);
    notices_close(&service->notices);
    sheaf_loop_free(service->loop);
    if (service->log_fd >= 0)
        close(service->log_fd);
    return is_whole;
}

int service_watch(struct service *service, int fd, sheaf_watch_handler *handler, void *context,
                  struct sheaf_error *error)
{
    struct sheaf_watch *watch;
    const int result = sheaf_watch_new(service->loop, fd, SHEAF_READABLE, handler, context, &watch);
    return result < 0 ? explain(error, result) : 0;
}

static void signalled(int fd, unsigned events, void *context)
{
    (void)events;
    struct signalfd_siginfo signal;
    ((struct service *)context)->is_over |= read(fd, &signal, sizeof signal) > 0;
}

int service_catch_signals(struct service *service, struct sheaf_error *error)
{
    sigset_t set;
    struct sigaction hang_up;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    const int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return error_set(error, -errno, "cannot catch signals: %s; check 'ulimit -n'",
                         strerror(errno));
    return service_watch(service, fd, signalled, service, error);
}

int service_confine(struct service *service, struct sheaf_error *error)
{
    descriptors_drop_inherited();
    const int result = file_helper_start(&service->valet, error);
    return result < 0 ? result : confine(&service->confinement, error);
}

int service_run(struct service *service, uint64_t deadline, struct sheaf_error *error)
{
    const int work = sheaf_loop_run(service->loop, deadline);
    if (service->lost_valet)
        return error_set(error, -ECHILD,
                         "its helper sheaf-valet was killed; send signals to sheaf itself");
    if (work < 0 && work != -EINTR)
        return error_set(error, work, "cannot wait for events: %s", strerror(-work));
    return work < 0 ? 1 : work;
}

int service_run_until_over(struct service *service, struct sheaf_error *error)
{
    int result = 0;
    while (result >= 0 && !service->is_over)
        result = service_run(service, NEVER, error);
    return MIN(result, 0);
}
