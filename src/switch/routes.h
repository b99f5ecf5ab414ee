/* Routes as the user writes them, after --to or in a file. */
#ifndef SWITCH_ROUTES_H
#define SWITCH_ROUTES_H

#include "switch/ports.h"

struct route_loader {
    struct switch_ports *ports;
    size_t count; /* of the routes that it added */
};

/* Both leave a failure in the session's error. */
enum status routes_add_option(struct route_loader *loader, const char *text);
enum status routes_add_file(struct route_loader *loader, const char *path);

#endif
