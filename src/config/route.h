/*
 * Parses a route as it is written after --to or in a routes file:
 * PREFIX [via] GATEWAY[%LINK] [dev LINK], with spaces, equals signs or commas between the words.
 */
#ifndef CONFIG_ROUTE_H
#define CONFIG_ROUTE_H

#include "base/address.h"
#include "os/error.h"

#define ROUTE_SYNTAX "write CIDR=GATEWAY, such as 10.1.0.0/16=192.0.2.7"

/* The strings point into the text that was parsed. */
struct route_spec {
    struct ip_address prefix;
    unsigned prefix_length; /* in the prefix's own family */
    struct ip_address gateway;
    const char *gateway_text;
    const char *link; /* or NULL */
};

/* Whether a line has only separators, which is how a spreadsheet saves an empty row. */
bool route_is_blank(const char *text);

/* It cuts the text up. */
bool route_parse(char *text, struct route_spec *route, struct sheaf_error *error);

#endif
