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
    size_t link_count;
    const char *links[SWITCH_LINKS_MAX];
    size_t route_source_count;
    struct route_source *route_sources;
};

/* After a failure the cause is in the session's error. */
enum status switch_run(struct session *session, const struct switch_settings *settings);

#endif
