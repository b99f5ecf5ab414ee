/* UDP as the stack sees it. Calls on sockets mean what their sheaf_ namesakes do. */
#ifndef UDP_UDP_H
#define UDP_UDP_H

#include "sockbuf/bind_table.h"
#include "udp/output.h"

struct udp {
    struct completion_queue *completion_queue;
    struct net *net;
    struct bind_table bind_table;
    struct list sockets;
    struct slab datagrams;
    struct datagram_handler *transparent; /* or NULL */
    struct sheaf_socket *interceptor;     /* likewise */
};

/* udp_destroy() copes with a failure of this, and with a zeroed struct. */
int udp_init(struct udp *udp, struct completion_queue *completion_queue, struct net *net);
void udp_destroy(struct udp *udp);

/* No handler is called from now on. */
void udp_stop(struct udp *udp);

/* For the self-check: the first fault in any socket, or NULL. */
const char *udp_audit(const struct udp *udp);

int udp_open(struct udp *udp, struct sheaf_socket **socket);
unsigned udp_events(const struct sheaf_socket *socket);
int udp_bind(struct sheaf_socket *socket, const struct endpoint *local);
int udp_intercept(struct sheaf_socket *socket, unsigned backlog);
int udp_connect(struct sheaf_socket *socket, const struct endpoint *remote);
void udp_close(struct sheaf_socket *socket);
int udp_recv(struct sheaf_socket *socket, struct sheaf_datagram *datagram);
int udp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value);
int udp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value);

/* These mean what their kin in api/sockets.h do. */
int udp_send(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing);
ptrdiff_t udp_peek(const struct sheaf_socket *socket, struct datagram_info *info);
size_t udp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length);
void udp_consume(struct sheaf_socket *socket);
void udp_unbind(struct sheaf_socket *socket);

#endif
