/* A gateway as a process: its loop, files, ports and guests. Open it, add links, confine it, run.
 */
#ifndef CLI_GATEWAY_SERVICE_H
#define CLI_GATEWAY_SERVICE_H

#include "cli/gateway/notices.h"
#include "cli/gateway/options.h"
#include "config/spec.h"
#include "gateway/guest.h"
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
    struct ports *ports;
    struct api *api;
    struct list doors;   /* listening rings */
    struct list lodgers; /* one for each guest */
    struct confinement confinement;
    struct valet valet;
    bool lost_valet;
    bool is_in_run;          /* whose end kills what we leave, but not our closed sockets */
    bool ends_pid_namespace; /* our end kills what we leave, and often takes the network too */
    bool is_over;            /* a handler may set it */
};

/* SIGPIPE and SIGXFSZ must be ignored or blocked. service_close() follows, whatever this returns.
 */
int service_open(struct service *service, const struct gateway_options *options,
                 struct failure *failure);

/* False if bytes were lost or a record is incomplete, which the user was told. */
bool service_close(struct service *service);

/* Watches `fd` for input, until the service is closed. */
int service_watch(struct service *service, int fd, sheaf_watch_handler *handler, void *context,
                  struct failure *failure);

/*
 * From now on SIGINT, SIGTERM and SIGHUP set `is_over`. Call it last: until then they end a start
 * that hangs, as on a FIFO without a reader.
 */
int service_catch_signals(struct service *service, struct failure *failure);

/* No frame has been read before this, and no link can be added after it. */
int service_confine(struct service *service, struct failure *failure);

/* Like gateway_run(). */
int service_run(struct service *service, uint64_t deadline, struct failure *failure);
int service_run_until_over(struct service *service, struct failure *failure);

#endif
