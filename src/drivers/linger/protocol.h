/*
 * Defines how a sheaf-linger process passes on a link that it still holds. That process is the
 * server (drivers/linger_server), and the programs that would have opened the link are its clients.
 * All use the link's one MAC address.
 *
 * A client connects to an abstract Unix socket, the control socket, and receives a hello and then
 * each change of the link's state. While the link is up, frames pass on a socket pair of their own,
 * the channel, which is closed when the link goes down.
 *
 * One client at a time is active, and gets every frame that belongs to no other stack. When its
 * program ends, it becomes a lingering client by listing its connections, and it lists them again
 * whenever they change.
 */
#ifndef DRIVERS_LINGER_PROTOCOL_H
#define DRIVERS_LINGER_PROTOCOL_H

#include "api/links.h"

/* The version is part of the socket's name, so different versions never meet. */
#define LINGER_VERSION 1
#define LINGER_KEYS_MAX 128
#define LINGER_PORT_BYTES (65536 / 8)

struct linger_hello {
    struct mac_address mac;
    uint8_t bare_ip;
    uint8_t is_impaired;
    uint8_t ports[LINGER_PORT_BYTES]; /* a bit for the local port of each lingering connection */
};

/* If the link is up, the channel's socket is attached. Otherwise `reason` is set. */
struct linger_link_state {
    uint32_t mtu;
    uint16_t peer; /* enum link_peer */
    uint16_t accepts_peer_status;
    char reason[LINK_REASON_SIZE];
};

/* One part of a list of connections. Each key is as in the segments that arrive. */
struct linger_flow_list {
    uint16_t count;
    uint16_t is_last;
    struct tcp_flow_key keys[LINGER_KEYS_MAX];
};

/* This precedes each frame. Without a frame, it says that the link's peer is paused. */
struct linger_frame_header {
    uint8_t checksum;
    uint8_t is_ipv6;
    uint16_t checksum_start;
    uint16_t checksum_offset;
    uint16_t segment_size;
};

#endif
