/* A switch's links: opening them, putting them in bridges, and telling the user how they fare. */
#ifndef SWITCH_PORTS_H
#define SWITCH_PORTS_H

#include "base/list.h"
#include "session/session.h"

struct switch_ports {
    struct session *session;
    bool routes;
    bool changed; /* a port came or went, and the MTUs were not looked at since */
    struct list networks;
    struct list listeners;
    struct list ports;
};

void ports_init(struct switch_ports *ports, struct session *session, bool routes);

/* A failure is in the session's error. */
enum status ports_open(struct switch_ports *ports, const char *const *specs, size_t count);

/* Closes whatever was opened. */
void ports_close(struct switch_ports *ports);

/* Prints the MTU of each bridge whose MTU has changed. */
void ports_tell_mtus(struct switch_ports *ports);

/* The link of a router that has this NAME or KIND:NAME, or NULL. */
struct sheaf_link *ports_find(const struct switch_ports *ports, const char *name);

#endif
