/* Stores a set of ports as sorted ranges. */
#ifndef GATEWAY_RULES_PORT_SET_H
#define GATEWAY_RULES_PORT_SET_H

#include <stdbool.h>
#include <stdint.h>

struct port_range {
    uint16_t first;
    uint16_t last;
};

/* Zeroed, it is empty. No two ranges overlap or touch. */
struct port_set {
    struct port_range *ranges;
    uint32_t count;
};

/* -ENOMEM leaves the set as it was. */
int port_set_add(struct port_set *set, struct port_range range);
bool port_set_contains(const struct port_set *set, uint16_t port);
void port_set_destroy(struct port_set *set);

#endif
