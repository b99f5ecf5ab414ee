/* Keeps the table of published ports, which forward the host's clients to a guest. */
#ifndef GATEWAY_PORTS_PORT_TABLE_H
#define GATEWAY_PORTS_PORT_TABLE_H

#include "gateway/guest.h"
#include "gateway/port_mapping.h"

#define PORTS_MAX 262144 /* enough for every port of both protocols and families */

struct ports;

int ports_new(struct gateway *gateway, struct ports **ports);

/* Call it after the guests are freed. Accepts NULL. */
void ports_free(struct ports *ports);

/* Call it when the guest with this number has come, or is about to be freed. */
void ports_follow_guest(struct ports *ports, unsigned number);

/* Publishes all of the ports or none. Each gets an id; the first is returned, or -errno. */
int64_t ports_add(struct ports *ports, const struct port_mapping *mapping,
                  struct sheaf_error *error);

/* False for an unknown id. Connections that were accepted go on. */
bool ports_remove(struct ports *ports, int64_t id);

#endif
