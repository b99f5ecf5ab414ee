/*
 * This module runs the gateway as a confined process, from its start to its exit status. It is the
 * one life cycle of `sheaf gateway`, `pasta`, `slirp4netns` and the gateway of `sheaf run`:
 *
 *  1. Detach, if asked to.
 *  2. Open the log, the capture, the forwarded ports and the guests' links.
 *  3. Write the pid file, confine the process, and say that it is ready.
 *  4. Serve until a signal, the exit descriptor, the namespace's end or the supervisor says stop.
 *  5. Drain: deliver what was accepted, and report what could not be delivered.
 *
 * It takes over the calling process, and writes its errors to stderr.
 */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "gateway/gateway.h"
#include "netns/target.h"
#include "process/log.h"

/* Start from DAEMON_OPTIONS_INIT. Whatever is left zero or NULL is not used. */
struct daemon_options {
    struct gateway_settings gateway; /* the daemon fills in the log, `stat` and the callbacks */
    struct port_mapping *mappings;
    size_t mapping_count;
    const char *flow_log;
    const char *pcap;
    const char *api_socket;
    enum api_dialect api_dialect;
    unsigned threads;   /* for several guests: so many at all times, or with 0 as load calls for */
    const char **files; /* all that the options name; the log and the capture need their own */
    size_t file_count;

    /* The guests are on links, given as specs, or are a command, or are in another's namespace. */
    const char *const *links;
    size_t link_count;
    char **command;
    struct target target;
    bool exits_with_target;

    bool detaches;
    const char *pid_file;
    const char *stderr_file;
    int ready_fd; /* gets a "1" once the gateway serves, or is -1; it must close on exec */
    int exit_fd;  /* stops the gateway by hanging up, or is -1; it must close on exec */
};

#define DAEMON_OPTIONS_INIT                                     \
    {                                                           \
        .gateway.guest_limit = 1, .ready_fd = -1, .exit_fd = -1 \
    }

/*
 * Returns STATUS_USAGE if an option is to blame for a failure. A daemon that detaches returns
 * twice: in the parent once it serves, and in the child at its end.
 */
enum status daemon_main(const struct daemon_options *options);

/*
 * Runs `command` in a sandbox, with the daemon as a child that serves it. Returns the command's
 * exit status, or dies by its signal. It fills in the target's device, and an MTU that is zero.
 */
int daemon_run_command(struct daemon_options *options);

#endif
