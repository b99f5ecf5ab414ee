/* A gateway as a process: its loop, files, ports and guests. Open it, add links, confine it, run.
 */
#ifndef CLI_GATEWAY_SERVICE_H
#define CLI_GATEWAY_SERVICE_H

#include "cli/gateway/options.h"
#include "gateway/gateway.h"
#include "process/log_queue.h"
#include "sandbox/confine.h"
#include "sandbox/file_helper.h"

struct service {
    const struct gateway_options *options;
    struct sheaf_loop *loop;
    struct captures *captures;
    struct stat_server *stat;
    int log_fd;
    struct notices notices;
    struct gateway *gateway;
    struct confinement confinement;
    struct valet valet;
    bool lost_valet;
    bool has_lost_bytes;     /* while it drained; the user was told */
    bool is_in_run;          /* whose end kills what we leave, but not our closed sockets */
    bool ends_pid_namespace; /* our end kills what we leave, and often takes the network too */
    bool is_over;            /* a handler may set it */
};

/* SIGPIPE and SIGXFSZ must be ignored or blocked. service_close() follows, whatever this returns.
 */
int service_open(struct service *service, const struct gateway_options *options,
                 struct sheaf_error *error);

/* False if bytes were lost or a record is incomplete, which the user was told. */
bool service_close(struct service *service);

/* Like gateway_add_link(), and notes what the link needs of the confinement. */
int service_add_link(struct service *service, const struct spec *spec, unsigned number,
                     struct sheaf_error *error);

/* The first guest, on a device that was attached elsewhere. A zero `mac` leaves the gateway's. */
int service_add_tap(struct service *service, const char *name, const struct tap_handover *handover,
                    const struct mac_address *mac, struct sheaf_error *error);

/* Watches `fd` for input, until the service is closed. */
int service_watch(struct service *service, int fd, sheaf_watch_handler *handler, void *context,
                  struct sheaf_error *error);

/*
 * From now on SIGINT, SIGTERM and SIGHUP set `is_over`. Call it last: until then they end a start
 * that hangs, as on a FIFO without a reader.
 */
int service_catch_signals(struct service *service, struct sheaf_error *error);

/* No frame has been read before this, and no link can be added after it. */
int service_confine(struct service *service, struct sheaf_error *error);

/* Like sheaf_loop_run(). */
int service_run(struct service *service, uint64_t deadline, struct sheaf_error *error);
int service_run_until_over(struct service *service, struct sheaf_error *error);

#endif
