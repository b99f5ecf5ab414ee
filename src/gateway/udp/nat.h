/* Forwards UDP and ping between guests and the host's sockets, as a NAT does (RFC 4787). */
#ifndef GATEWAY_UDP_NAT_H
#define GATEWAY_UDP_NAT_H

#include "gateway/guest.h"

/* Every function that frees accepts NULL. */

/* For all guests together: Linux has 28,232 ephemeral ports, and the host needs some itself. */
#define NAT_HOST_PORTS_MAX 16384

/* The buffers that the guests of one thread share. NULL without memory. */
struct nat_batches *nat_batches_new(struct sheaf_loop *loop);
void nat_batches_free(struct nat_batches *batches);

/* Call it before a guest leaves the thread. Its link keeps a batch that it still refers to. */
void nat_batches_flush(struct nat_batches *batches);

/* Frees a descriptor by evicting a binding of the guest with the most. False if none can go. */
bool nat_table_reclaim(struct gateway *gateway);

/* Ends the guests' flows from this UDP port of the host's, so that it can be published. */
bool nat_table_vacate(const struct gateway *gateway, uint16_t port);

/* Intercepts the guest's pings, and the datagrams that no socket of its stack is bound for. */
int nat_start(struct guest *guest);
void nat_free(struct nat *nat);

/* Makes room for a socket in the guest's share of the descriptors, by evicting its own bindings. */
bool nat_reserve_descriptor(struct nat *nat);

/* Ends all of the guest's flows. Published ports stay open. */
void nat_end_all(struct nat *nat);

struct nat_binding;

/* Serves the caller's socket, which is bound to `address`. Free the port before the guest. */
int nat_published_port_new(struct guest *guest, const struct port_mapping *mapping, int fd,
                           const struct sheaf_address *address, struct nat_binding **made);
void nat_published_port_free(struct nat_binding *port);

#endif
