/* Collects the allowlist: the names, networks and host ports that the user lets guests reach. */
#ifndef GATEWAY_RULES_RULES_H
#define GATEWAY_RULES_RULES_H

#include <stdint.h>

#include "os/error.h"

struct rules;
struct subnet;

/* They start out allowing everything but the host's loopback. NULL without memory. */
struct rules *rules_new(void);

/* Accepts NULL. */
void rules_free(struct rules *rules);

/* From now on, a rule that lies wholly in this subnet of the guests' is an error. */
void rules_exclude(struct rules *rules, const struct subnet *subnet);

/* Each explains a failure in `error`. -EINVAL means that the text is wrong. */

/* NAME or CIDR, with optional ports. After the first, everything that no rule allows is refused. */
int rules_allow(struct rules *rules, const char *text, struct sheaf_error *error);

/* One rule a line. A file without a rule allows nothing. */
int rules_allow_file(struct rules *rules, const char *path, struct sheaf_error *error);

/* PORT[-LAST][/udp]: that port of the host's loopback, at the gateway's address. */
int rules_open_host_port(struct rules *rules, const char *text, struct sheaf_error *error);

#endif
