/* Hosts beyond a link's own peer: notices of their state, and which of them are paused. */
#ifndef NET_REMOTE_PEERS_H
#define NET_REMOTE_PEERS_H

#include "net/net.h"
#include "wire/peer_status.h"

#define PAUSED_HOSTS_MAX 1024 /* for each interface */

/* Tells the link's peer about these hosts, if it takes notices. */
void peer_status_send(struct interface *interface, enum peer_status_kind kind,
                      const struct ip_address *addresses, size_t count);

/* The same about the interface's own addresses. */
void peer_status_send_own(struct interface *interface, enum peer_status_kind kind);

/* False unless the frame is a notice, on a link that carries them. */
bool remote_peers_read(const struct interface *interface, const struct chain *frame,
                       struct peer_status *notice);

/* Takes a frame of the notices' type. */
void remote_peers_input(struct interface *interface, struct packet *packet);

/* Acts on what is now known of a host that is reached through the interface. */
void remote_peers_note(struct interface *interface, enum peer_status_kind kind,
                       const struct ip_address *address);

bool remote_peers_is_paused(const struct interface *interface, const struct ip_address *address);
void remote_peers_free(struct interface *interface);

#endif
