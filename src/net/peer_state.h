/* Passes on to the transports what a link knows of its peer. */
#ifndef NET_PEER_STATE_H
#define NET_PEER_STATE_H

#include "net/net.h"

/* How long connections outlive a switch that they pass through, so that it can be restarted. */
#define SWITCH_RESTART_WAIT (5 * SECOND)

/* Zeroed, it knows nothing. */
struct peers {
    struct timer restart_timer;
    bool was_late;                     /* the timer, when it last fired */
    bool is_waited_for;                /* the link is down, and its connections were kept */
    struct paused_hosts *paused_hosts; /* or NULL; see remote_peers.h */
    struct port_hosts *port_hosts;     /* or NULL; see port_hosts.h */
};

/* For the connections that lead to or through `address`, or for NULL through the interface. */
void peers_tell(struct interface *interface, const struct ip_address *address,
                enum peer_event event);

/* For interface_link_changed(): before anything is sent, and after neighbours were asked anew. */
void peers_note_loss(struct interface *interface);
void peers_note_return(struct interface *interface);

/* The link is being closed. */
void peers_close(struct interface *interface);

#endif
