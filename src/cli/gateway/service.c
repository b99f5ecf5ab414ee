/* Puts a gateway together, and takes it apart. */
#include "cli/gateway/service.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "capture/capture.h"
#include "cli/gateway/ancestors.h"
#include "cli/gateway/lodgers.h"
#include "cli/gateway/records.h"
#include "gateway/policy/log.h"
#include "gateway/ports/api.h"
#include "process/descriptors.h"
#include "stat/server.h"

#define SILENT_WAIT SECOND /* a longer one is explained to the user */

static int explain(struct failure *failure, int error)
{
    return error_set(failure, error,
                     "cannot start the gateway: %s; check the limits in 'ulimit -a'",
                     strerror(-error));
}

static void tell(void *context, const char *line)
{
    struct service *service = context;
    notices_add(&service->notices, service->loop, line);
}

static int copy_resolv_conf(void *context)
{
    struct service *service = context;
    service->lost_valet |= !valet_copy_resolv_conf(&service->valet);
    return service->lost_valet ? -1 : service->valet.copy;
}

static int open_loop(struct service *service, struct failure *failure)
{
    int result = sheaf_loop_new(&service->loop);
    if (!result) {
        log_redirect(tell, service);
        service->captures = captures_new(service->loop);
        result = service->captures ? stat_server_new(service->loop, &service->stat) : -ENOMEM;
    }
    return result < 0 ? explain(failure, result) : 0;
}

static int open_gateway(struct service *service, struct failure *failure)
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
        .copy_resolv_conf = copy_resolv_conf,
        .tell = tell,
        .context = service,
    };
    return gateway_new(service->loop, &settings, &service->gateway, failure);
}

static int open_ports(struct service *service, struct failure *failure)
{
    const struct gateway_options *options = service->options;
    int result = ports_new(service->gateway, &service->ports);
    if (result < 0)
        return explain(failure, result);
    for (size_t i = 0; i < options->mapping_count; i++) {
        if (ports_add(service->ports, &options->mappings[i], failure) < 0)
            return -EIO;
    }
    if (!options->api_socket)
        return 0;
    const enum dialect dialect = options->is_drop_in ? API_DIALECT_SLIRP4NETNS : API_DIALECT_SHEAF;
    result = api_open(service->gateway, service->ports, options->api_socket, dialect, &service->api,
                      failure);
    if (!result)
        valet_remove_later(&service->valet, options->api_socket);
    return result;
}

int service_open(struct service *service, const struct gateway_options *options,
                 struct failure *failure)
{
    *service = (struct service){.options = options, .log_fd = -1};
    service->is_in_run = ancestors_find(KEEPER_NAME) > 0;
    service->ends_pid_namespace = getpid() == 1;
    list_init(&service->doors);
    list_init(&service->lodgers);
    descriptors_raise_limit();
    int result = open_loop(service, failure);
    if (!result)
        result = records_open(service, failure);
    if (!result)
        result = open_gateway(service, failure);
    if (!result)
        result = open_ports(service, failure);
    return result;
}

static bool must_deliver_itself(const struct service *service)
{
    const struct lingers *lingers = &service->gateway->lingers;
    return service->ends_pid_namespace ? !list_is_empty(&lingers->all)
                                       : service->is_in_run && !lingers_are_in_kernel(lingers);
}

/* Where the valet would be killed, only waiting delivers. Another order to end gives that up. */
static void wait_for_peers(struct service *service)
{
    const uint64_t tell_at = sheaf_now() + SILENT_WAIT;
    for (int work = 0; must_deliver_itself(service) && (work >= 0 || work == -EINTR);) {
        const bool is_early = sheaf_now() < tell_at;
        if (!is_early)
            gateway_report_once(service->gateway,
                                "waiting for a peer to take its last bytes, since no process can "
                                "stay behind here; SIGINT or SIGTERM gives up");
        service->is_over = false;
        work = gateway_run(service->gateway, is_early ? tell_at : NEVER);
        if (service->is_over)
            return;
    }
}

/* After the guests are gone. Returns whether nothing was lost. */
static bool dismiss_valet(struct service *service)
{
    struct gateway *gateway = service->gateway;
    if (!gateway)
        return true;
    wait_for_peers(service);
    if (service->ends_pid_namespace)
        lingers_close(&gateway->lingers);
    valet_dismiss(&service->valet, &gateway->lingers);
    lingers_close(&gateway->lingers);
    return !gateway->has_lost_bytes;
}

bool service_close(struct service *service)
{
    if (service->gateway)
        flow_log_wait_for_reader(service->gateway->log);
    api_close(service->api);
    lodgers_close(service);
    ports_free(service->ports);
    bool is_whole = dismiss_valet(service);
    gateway_free(service->gateway);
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
                  struct failure *failure)
{
    struct sheaf_watch *watch;
    const int result = sheaf_watch_new(service->loop, fd, SHEAF_READABLE, handler, context, &watch);
    return result < 0 ? explain(failure, result) : 0;
}

static void signalled(int fd, unsigned events, void *context)
{
    (void)events;
    struct signalfd_siginfo signal;
    ((struct service *)context)->is_over |= read(fd, &signal, sizeof signal) > 0;
}

int service_catch_signals(struct service *service, struct failure *failure)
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
        return error_set(failure, -errno, "cannot catch signals: %s; check 'ulimit -n'",
                         strerror(errno));
    return service_watch(service, fd, signalled, service, failure);
}

int service_confine(struct service *service, struct failure *failure)
{
    descriptors_drop_inherited();
    const int result = valet_start(&service->valet, failure);
    return result < 0 ? result : confine(&service->confinement, failure);
}

int service_run(struct service *service, uint64_t deadline, struct failure *failure)
{
    const int work = gateway_run(service->gateway, deadline);
    if (service->lost_valet)
        return error_set(failure, -ECHILD,
                         "its helper sheaf-valet was killed; send signals to sheaf itself");
    if (work < 0 && work != -EINTR)
        return error_set(failure, work, "cannot wait for events: %s", strerror(-work));
    return work < 0 ? 1 : work;
}

int service_run_until_over(struct service *service, struct failure *failure)
{
    int result = 0;
    while (result >= 0 && !service->is_over)
        result = service_run(service, NEVER, failure);
    return MIN(result, 0);
}
