/*
 * The gateway is a library that carries its guests' TCP, UDP and ping over the host's ordinary
 * sockets, and serves them DHCP and DNS. This header is its whole interface; the ones that it
 * includes describe the guests' network, the rules and forwarded ports.
 *
 * A gateway lives in its caller's loop and never runs that loop. It keeps no state outside its own
 * object, starts no process, handles no signal and writes nothing to stderr, so a process
 * may have several. SIGPIPE and SIGXFSZ must be ignored or blocked while it has a log. Before
 * it confines itself, a process with a log or an API calls tzset() and json_object_seed(), since
 * their first implicit calls would open files.
 *
 * It has no thread unless the caller gives it `workers`, and runs the loop with workers_run().
 * Callbacks may then come on a worker thread, but one at a time, and only while the caller sleeps.
 */
#ifndef GATEWAY_GATEWAY_H
#define GATEWAY_GATEWAY_H

#include <net/if.h>

#include <sheaf/host.h>

#include "config/spec.h"
#include "gateway/port_mapping.h"
#include "gateway/rules/rules.h"

struct gateway;
struct stat_server;
struct workers;

/* What the host's sockets of one family are bound to. If it is zeroed, the host's routes decide. */
struct outbound_binding {
    struct sheaf_address source;
    unsigned device;             /* an interface index */
    char interface[IF_NAMESIZE]; /* if not empty, `device` or else `source` follows its changes */
};

/* What the gateway needs from the process. Each gets the settings' `context`, and may be NULL. */
struct gateway_callbacks {
    /* Shows the user one printable line. */
    void (*report)(void *context, const char *line);
    /*
     * Says that a link went down or a guest was refused. A peer can cause this at will, so limit
     * the rate. `recurs` is set for an error that every retry repeats.
     */
    void (*report_link_error)(void *context, const char *what, const char *cause, bool recurs);
    /*
     * Lends a descriptor of a fresh copy of /etc/resolv.conf, or returns -1. It is for a process
     * that cannot open files. Without it the gateway opens the file itself.
     */
    int (*copy_resolv_conf)(void *context);
    /*
     * Called by gateway_free() if peers have not yet taken all of their bytes. Lends a blocking
     * Unix stream socket whose other end is in gateway_serve_lingering(), or returns -1.
     */
    int (*start_linger_process)(void *context);
    /* Says that flows have ended, so that malloc() may have free memory to return. */
    void (*trim_malloc)(void *context);
};

struct gateway_settings {
    struct network network;
    struct outbound_binding outbound[FAMILY_COUNT];
    unsigned guest_limit;      /* 1 to GUESTS_MAX */
    bool guest_to_guest;       /* guests may reach each other */
    bool omits_hints;          /* a refusal does not name the option that would allow the flow */
    uint32_t mtu;              /* of links whose spec has none, or 0 */
    const struct rules *rules; /* they outlive the gateway */
    int log_fd;                /* for the flow log, or -1; it stays the caller's */
    struct stat_server *stat;  /* shows the guests' stacks, or NULL; it outlives the gateway */
    struct workers *workers;   /* run the guests, or NULL; they are for it alone, and outlive it */
    struct gateway_callbacks callbacks;
    void *context;
};

/* ---- Starting. A call returns 0 or a negated errno; -EINVAL means a bad argument. ---- */

/* Copies the settings. It reads files and the process's limits, so call it before confinement. */
int gateway_new(struct sheaf_loop *loop, const struct gateway_settings *settings,
                struct gateway **gateway, struct sheaf_error *error);

/*
 * Serves the guest with this `number` on a new link. A listening ring has a guest for each
 * frontend, which takes the lowest number that is free.
 */
int gateway_add_link(struct gateway *gateway, const struct spec *spec, unsigned number,
                     struct sheaf_error *error);

/* Forwards all of the mapping's ports, or none. */
int gateway_forward_ports(struct gateway *gateway, const struct port_mapping *mapping,
                          struct sheaf_error *error);

enum api_dialect {
    API_DIALECT_SHEAF,
    API_DIALECT_SLIRP4NETNS, /* no host_addr means 0.0.0.0, and a list comes without "return" */
};

/* Listens at `path` for requests that add, list and remove forwarded ports. Call it once. */
int gateway_open_api(struct gateway *gateway, const char *path, enum api_dialect dialect,
                     struct sheaf_error *error);

/* NULL if there is no such guest. */
struct sheaf_link *gateway_guest_link(const struct gateway *gateway, unsigned number);

/* ---- Draining at exit. It is optional; the caller runs the loop and decides how long. ---- */

/*
 * Asks, for each stream from a guest that has not ended, whether the guest's socket is closed and
 * only its kernel still sends. Those connections then take everything, however slow their peers.
 * It is for a gateway without `workers`.
 */
typedef bool gateway_closing_test(void *context, uint16_t guest_port, uint16_t peer_port);
void gateway_drain_closing(struct gateway *gateway, gateway_closing_test *is_closing,
                           void *context);

/*
 * Marks the bytes that the host's sockets have received by now: all, or only those of streams whose
 * end has come too. Both calls return how many marked bytes the guests have not acknowledged.
 */
uint64_t gateway_mark_received(struct gateway *gateway, bool only_ended);
uint64_t gateway_marked_bytes_left(struct gateway *gateway);

/*
 * Resets as many connections as the guests' links have room for. Returns 0 once every reset has
 * been sent, and until then a number that changes with progress.
 */
uint64_t gateway_reset_connections(struct gateway *gateway);

/* ---- Ending. Neither gateway_stop() nor gateway_free() may be called from a handler. ---- */

/* Closes the guests, ports and API. What their peers have not taken yet is still delivered. */
void gateway_stop(struct gateway *gateway);

enum gateway_lingering {
    GATEWAY_LINGERING_NONE,
    GATEWAY_LINGERING_IN_KERNEL,  /* the host's kernel holds every stream whole, with its end */
    GATEWAY_LINGERING_IN_PROCESS, /* the process's end would lose bytes */
};

/* Where the bytes are that peers have yet to take from connections whose guests are done. */
enum gateway_lingering gateway_lingering(const struct gateway *gateway);

/*
 * Stops the gateway, passes its lingering sockets to the linger process or closes them, and frees
 * it. Returns false if it ever lost bytes that their sender takes for delivered, which it has
 * reported. Accepts NULL.
 */
bool gateway_free(struct gateway *gateway);

/*
 * The linger process: takes sockets from `channel` until its end, closes it, and runs `loop` until
 * their peers have everything or are gone.
 */
void gateway_serve_lingering(struct sheaf_loop *loop, int channel);

#endif
