/*
 * This module holds a gateway and what its process keeps for it: the loop, the log and capture
 * files, the `sheaf stat` socket and the file helper. Open it, add links, and run it.
 */
#ifndef DAEMON_GATEWAY_PROCESS_H
#define DAEMON_GATEWAY_PROCESS_H

#include "daemon/daemon.h"
#include "sandbox/confine.h"
#include "sandbox/file_helper.h"

/* Zero it first, except for `ends_pid_namespace`. */
struct gateway_process {
    struct sheaf_loop *loop;
    struct workers *workers; /* or NULL, if there can be only one thread */
    struct gateway *gateway;
    struct captures *captures;
    struct stat_server *stat;
    int flow_log;
    struct confinement confinement;
    struct file_helper file_helper;
    struct sheaf_error failure; /* why it cannot go on serving, or empty */
    bool has_lost_bytes;        /* while it drained; that was reported */
    bool is_inside_run;         /* whose end kills the linger process, but spares closed sockets */
    bool ends_pid_namespace;    /* our exit kills the linger process, and often takes the network */
    bool must_stop;             /* set by a handler */
};

/* SIGPIPE and SIGXFSZ must be ignored or blocked. Close the process whatever this returns. */
int gateway_process_open(struct gateway_process *process, const struct daemon_options *options,
                         struct sheaf_error *error);

/* Like gateway_add_link(), and notes what the confinement must allow for the link. */
int gateway_process_add_link(struct gateway_process *process, const struct spec *spec,
                             unsigned number, struct sheaf_error *error);

/* Runs the loop until it has done some work, or until `deadline`. False once it has failed. */
bool gateway_process_run(struct gateway_process *process, uint64_t deadline);

/* Returns false if bytes were lost or a capture is incomplete, which has been reported. */
bool gateway_process_close(struct gateway_process *process);

#endif
