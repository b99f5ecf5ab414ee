/* Passes on to the transports what a link knows of its peer. */
#ifndef NET_PEERS_H
#define NET_PEERS_H

#include "net/net.h"

/* How long connections outlive a switch that they pass through, so that it can be restarted. */
#define SWITCH_RESTART_WAIT (5 * SECOND)

/* Zeroed, it knows nothing. */
struct peers {
    struct timer restart_timer;
    bool is_waited_for; /* the link is down, and its connections were kept */
};

/* For interface_link_changed(): before anything is sent, and after neighbours were asked anew. */
void peers_note_loss(struct interface *interface);
void peers_note_return(struct interface *interface);

/* The link is being closed. */
void peers_close(struct interface *interface);

#endif
