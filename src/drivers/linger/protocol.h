/*
 * Sharing a link that a lingering process holds. That process is the server, and the programs that
 * would have opened the link are its clients. All use the link's one MAC address.
 *
 * A client calls on an abstract Unix socket, and gets a greeting and then the link's states. While
 * the link is up, frames pass on a socket pair of their own, which ends when the link goes down.
 * One client at a time is active, and gets whatever belongs to no other stack. It becomes a
 * lingering one by listing its connections, as it does again whenever they change.
 */
#ifndef DRIVERS_LINGER_PROTOCOL_H
#define DRIVERS_LINGER_PROTOCOL_H

#include "link/link.h"
#include "link/tcp_flow.h"

/* It is part of the socket's name, so that versions which differ never meet. */
#define LINGER_VERSION 1
#define LINGER_KEYS_MAX 128
#define LINGER_PORT_BYTES (65536 / 8)

struct linger_hello {
    struct mac_address mac;
    uint8_t bare_ip;
    uint8_t is_impaired;
    uint8_t ports[LINGER_PORT_BYTES]; /* a bit for the local port of each lingering connection */
};

/* With the socket for frames if the link is up, and else with a reason. */
struct linger_link_state {
    uint32_t mtu;
    uint16_t peer; /* enum link_peer */
    uint16_t accepts_peer_status;
    char reason[LINK_REASON_SIZE];
};

/* A part of a list of connections, each as its arriving segments name it. */
struct linger_flow_list {
    uint16_t count;
    uint16_t is_last;
    struct tcp_flow_key keys[LINGER_KEYS_MAX];
};

/* Precedes each frame. Alone, it says that the link's peer is paused. */
struct linger_frame_header {
    uint8_t checksum;
    uint8_t is_ipv6;
    uint16_t checksum_start;
    uint16_t checksum_offset;
    uint16_t segment_size;
};

#endif
