/*
 * Opens a switch's links as its ports, and reports on stderr when they go up or down.
 *
 * Ports belong to networks, which have the addresses. A bridge has one network with every port. On
 * a router each link is a network, and a listening ring is a bridge of its frontends.
 */
#ifndef SWITCH_PORTS_H
#define SWITCH_PORTS_H

#include "switch/switch.h"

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
