/* Describes and parses port forwarding: which ports of the host map to which of a guest's. */
#ifndef GATEWAY_PORT_MAPPING_H
#define GATEWAY_PORT_MAPPING_H

#include "gateway/network.h"
#include "os/error.h"

struct port_mapping {
    struct sheaf_address address; /* the host's, unless `on_loopback` */
    bool on_loopback;             /* both 127.0.0.1 and ::1 */
    bool is_dual_stack;           /* `address` is ::, and stands for 0.0.0.0 too */
    unsigned device;              /* the index of the only one that it listens on, or 0 */
    char interface[IF_NAMESIZE];  /* its name */
    bool udp;
    uint8_t guest_number;
    uint16_t host_port;
    uint16_t guest_port;
    uint16_t count; /* of consecutive ports */
};

/* [ADDR:]HOSTPORT[-LAST]:[GUEST:]PORT[-LAST][/tcp|/udp]. -EINVAL, with the cause and the cure. */
int mapping_parse(const char *text, const struct network *network, struct port_mapping *mapping,
                  struct sheaf_error *error);

/* PORT[-LAST]. Returns how many ports that is; 0 if it is malformed. */
uint16_t mapping_read_range(const char *text, uint16_t *first);

/* A numeric address, in brackets or not; or the loopback, for "localhost" or nothing. */
bool mapping_set_address(struct port_mapping *mapping, const char *text);

/* Any guest's address, or nothing for the first. */
bool mapping_set_guest(struct port_mapping *mapping, const struct network *network,
                       const char *text);

/* "tcp" or "udp", in any letter case. */
bool mapping_set_protocol(struct port_mapping *mapping, const char *text);

#endif
