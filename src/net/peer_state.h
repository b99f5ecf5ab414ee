/*
 * Tells TCP when a peer is paused, has resumed or is gone. A link knows that of its own peer. Of
 * hosts further away, a switch or a gateway tells it in peer status messages (wire/peer_status.h).
 */
#ifndef NET_PEER_STATE_H
#define NET_PEER_STATE_H

#include "net/net.h"
#include "wire/peer_status.h"

#define PAUSED_HOSTS_MAX 1024 /* for each interface */

/* Each interface has one. */
struct peer_state {
    bool is_awaited; /* the link is down, and its connections were kept */
    struct timer restart_timer;
    bool restart_timer_was_late;

    struct list paused_hosts;
    size_t paused_count;
};

/* For interface_link_changed(): before anything is sent, and after neighbours were asked anew. */
void peer_state_handle_loss(struct interface *interface);
void peer_state_handle_return(struct interface *interface);

/* The link is being closed. */
void peer_state_destroy(struct interface *interface);

/* Whether the link's own peer is paused, or a status message has said so of this host. */
bool peer_is_paused(const struct interface *interface, const struct ip_address *address);

/* Tells the link's peer about these hosts, if it takes status messages. */
void peer_status_send(struct interface *interface, enum peer_status_kind kind,
                      const struct ip_address *addresses, size_t count);

/* The same about the interface's own addresses. */
void peer_status_send_own(struct interface *interface, enum peer_status_kind kind);

/* Returns false unless the frame is a status message, on a link that carries them. */
bool peer_status_read(const struct interface *interface, const struct chain *frame,
                      struct peer_status *message);

/* Acts on the status of a host that is reached through the interface. */
void peer_status_apply(struct interface *interface, enum peer_status_kind kind,
                       const struct ip_address *address);

/* Takes a frame that has the Ethernet type of status messages. */
void peer_status_input(struct interface *interface, struct packet *packet);

#endif
