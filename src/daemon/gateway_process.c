#include "daemon/gateway_process.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <malloc.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "capture/capture.h"
#include "config/link_open.h"
#include "drivers/xen/xen.h"
#include "process/process.h"
#include "sandbox/supervisor.h"
#include "stat/server.h"
#include "workers/workers.h"

/* ---- The gateway's callbacks ---- */

static void report(void *context, const char *line)
{
    (void)context;
    log_message("%s", line);
}

static void report_link_error(void *context, const char *what, const char *cause, bool recurs)
{
    (void)context;
    if (recurs)
        log_once(what, cause);
    else
        log_rate_limited("%s: %s", what, cause);
}

static int copy_resolv_conf(void *context)
{
    struct gateway_process *process = context;
    const int copy = file_helper_copy_resolv_conf(&process->file_helper);
    if (copy < 0)
        fail_with(&process->failure,
                  "its helper " FILE_HELPER_NAME " was killed; send signals to sheaf itself");
    return copy;
}

static int start_linger_process(void *context)
{
    struct gateway_process *process = context;
    return process->ends_pid_namespace ? -1 : file_helper_start_lingering(&process->file_helper);
}

/* Unlike musl, glibc returns free memory only when asked. */
static void trim_malloc(void *context)
{
    (void)context;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* ---- The flow log and the capture ---- */

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

/* Checks that no other option names the file. `path` is one of the options' files, or NULL. */
static int check_sole_use(const struct daemon_options *options, const char *path,
                          struct sheaf_error *error)
{
    struct stat file;
    if (!path || stat(path, &file) < 0)
        return 0;
    for (size_t i = 0; i < options->file_count; i++) {
        if (options->files[i] != path && is_same_file(options->files[i], &file))
            return error_set(error, -EEXIST, "two options name %.300s; give each a file of its own",
                             path);
    }
    return 0;
}

/* A file that is also stdout or stderr shares their offset, or they would write over its lines. */
static int open_flow_log(const char *path)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        struct stat file;
        if (fstat(stream, &file) == 0 && is_same_file(path, &file))
            return fcntl(stream, F_DUPFD_CLOEXEC, 0);
    }
    const int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd >= 0)
        fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK); /* a full pipe must not stop traffic */
    return fd;
}

static int open_output_files(struct gateway_process *process, const struct daemon_options *options,
                             struct sheaf_error *error)
{
    const char *log = options->flow_log;
    if (log && strcmp(log, "-") == 0)
        return error_set(error, -EINVAL, "the log goes to a file; give its name, or /dev/stdout");
    /* The log is first: it exists from then on, and opening it destroys nothing. */
    if (log && (process->flow_log = open_flow_log(log)) < 0)
        return error_set(error, -EIO, "cannot open the log %s: %s; choose another path", log,
                         strerror(errno));
    int result = check_sole_use(options, log, error);
    if (!result)
        result = check_sole_use(options, options->pcap, error);
    if (!result && options->pcap && !captures_record_all(process->captures, options->pcap, error))
        result = -EIO;
    return result;
}

/* ---- The process ---- */

static bool open_workers(struct gateway_process *process, const struct daemon_options *options)
{
    /* A TAP device may turn out to have several queues. */
    const bool has_several_stacks =
        options->gateway.guest_limit > 1 ||
        (options->link_count && strncasecmp(options->links[0], "tap:", strlen("tap:")) == 0);
    if (options->threads == 1 || (!options->threads && !has_several_stacks))
        return true;
#ifdef __GLIBC__
    /* An arena for each thread would take 64 MiB of `ulimit -v`, and keep its free memory. */
    mallopt(M_ARENA_MAX, 1);
#endif
    process->confinement.starts_threads = true;
    process->workers = workers_new(process->loop, options->threads);
    return process->workers != NULL;
}

static int open_gateway(struct gateway_process *process, const struct daemon_options *options,
                        struct sheaf_error *error)
{
    struct gateway_settings settings = options->gateway;
    settings.log_fd = process->flow_log;
    settings.stat = process->stat;
    settings.workers = process->workers;
    settings.callbacks = (struct gateway_callbacks){.report = report,
                                                    .report_link_error = report_link_error,
                                                    .copy_resolv_conf = copy_resolv_conf,
                                                    .start_linger_process = start_linger_process,
                                                    .trim_malloc = trim_malloc};
    settings.context = process;
    /* Both open a file, which is no longer possible after confinement. */
    if (settings.log_fd >= 0 || options->api_socket) {
        json_object_seed(0);
        tzset();
    }
    int result = gateway_new(process->loop, &settings, &process->gateway, error);
    for (size_t i = 0; i < options->mapping_count && !result; i++)
        result = gateway_forward_ports(process->gateway, &options->mappings[i], error);
    if (result < 0 || !options->api_socket)
        return result;
    result = gateway_open_api(process->gateway, options->api_socket, options->api_dialect, error);
    if (!result)
        file_helper_unlink_at_exit(&process->file_helper, options->api_socket);
    return result;
}

int gateway_process_open(struct gateway_process *process, const struct daemon_options *options,
                         struct sheaf_error *error)
{
    process->flow_log = -1;
    process->is_inside_run = process_find_ancestor(SUBREAPER_NAME) > 0;
    descriptors_raise_limit();
    int result = sheaf_loop_new(&process->loop);
    if (!result) {
        log_queue_start(process->loop);
        process->captures = captures_new(process->loop);
        result = process->captures && open_workers(process, options)
                     ? stat_server_new(process->loop, &process->stat)
                     : -ENOMEM;
    }
    if (result < 0)
        return error_out_of_resources(error, result, "start the gateway");
    link_environment_of(process->loop)->open_xen = xen_link_open;
    result = open_output_files(process, options, error);
    return result < 0 ? result : open_gateway(process, options, error);
}

int gateway_process_add_link(struct gateway_process *process, const struct spec *spec,
                             unsigned number, struct sheaf_error *error)
{
    struct confinement *confinement = &process->confinement;
    if (spec->kind == SPEC_VHOST && !confinement->maps_guest_memory) {
        confinement->maps_guest_memory = true;
        sigbus_protect_links(process->loop);
    }
    /* The links of a listening ring come when files can no longer be opened. */
    int result = spec->listen && spec->capture[0]
                     ? captures_open(process->captures, spec->capture, error)
                     : 0;
    if (!result)
        result = gateway_add_link(process->gateway, spec, number, error);
    if (result < 0)
        return result;
    confinement->uses_xen |= spec_is_xen(spec);
    if (spec->kind == SPEC_RING && !spec->listen)
        confinement->connects_seqpacket = true;
    else if (spec->connect)
        confinement->connects_stream = true;
    else if (spec->listen || spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM)
        file_helper_unlink_at_exit(&process->file_helper, spec->name);
    return 0;
}

bool gateway_process_run(struct gateway_process *process, uint64_t deadline)
{
    if (error_is_set(&process->failure))
        return false;
    const int work = process->workers ? workers_run(process->workers, deadline)
                                      : sheaf_loop_run(process->loop, deadline);
    if (work < 0 && work != -EINTR)
        fail_with(&process->failure, "cannot wait for events: %s", strerror(-work));
    return !error_is_set(&process->failure);
}

bool gateway_process_close(struct gateway_process *process)
{
    bool is_complete = gateway_free(process->gateway) && !process->has_lost_bytes;
    workers_free(process->workers);
    file_helper_stop(&process->file_helper);
    stat_server_free(process->stat);
    is_complete &= captures_free(process->captures);
    log_queue_finish();
    sheaf_loop_free(process->loop);
    descriptor_close(&process->flow_log);
    return is_complete;
}
