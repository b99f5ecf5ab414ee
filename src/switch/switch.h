/*
 * Runs `sheaf switch`: it opens the links as ports, loads the routes, and forwards until a signal.
 * The forwarding itself is in forward/.
 */
#ifndef SWITCH_SWITCH_H
#define SWITCH_SWITCH_H

#include "session/session.h"

#define SWITCH_LINKS_MAX 256

struct route_source {
    const char *text; /* a route, or the path of a file of routes */
    bool is_file;
};

struct switch_settings {
    bool is_router;
    unsigned threads; /* or 0 for as many as the load calls for */
    size_t link_count;
    const char *links[SWITCH_LINKS_MAX];
    size_t route_source_count;
    struct route_source *route_sources;
};

/* After a failure the cause is in the session's error. */
enum status switch_run(struct session *session, const struct switch_settings *settings);

/*
 * ports.c opens the links as ports, and reports on stderr when they go up or down. Ports belong to
 * networks, which have the addresses. A bridge has one network with every port. On a router each
 * link is a network, and a listening ring is a bridge of its frontends.
 */
struct switch_ports;

/* Close them after a failure too. Its cause is in the session's error, and -EINVAL is misuse. */
int switch_ports_open(struct session *session, const struct switch_settings *settings,
                      struct switch_ports **ports);

/* Accepts NULL. The bridges are freed with the stack. */
void switch_ports_close(struct switch_ports *ports);

/* Prints the MTU of each bridge whose MTU has changed. */
void switch_ports_report_mtus(struct switch_ports *ports);

/* Returns the router's link that has this NAME or KIND:NAME, or NULL. */
struct sheaf_link *switch_ports_find(const struct switch_ports *ports, const char *name);

#endif
