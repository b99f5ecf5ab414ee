/* This header is UDP's interface to the stack. Its calls implement their sheaf_ namesakes. */
#ifndef UDP_UDP_H
#define UDP_UDP_H

#include "api/transparent.h"
#include "sockbuf/bind_table.h"

struct udp {
    struct completion_queue *cq;
    struct net *net;
    struct bind_table bind_table;
    struct list sockets;
    struct slab datagrams;
    struct datagram_handler *transparent; /* or NULL */
    struct sheaf_socket *interceptor;     /* or NULL */
};

struct datagram {
    struct list_node node;
    struct chain data;
    struct datagram_info info;
};

struct udp_socket {
    struct sheaf_socket socket; /* its path holds the bound address and the connected peer */
    struct udp *udp;
    struct list_node node;
    struct net_path last_path; /* to the latest destination */
    struct link_waiter waiter;
    struct timer retry;
    struct list queue;               /* of received datagrams */
    struct datagram *first_borrowed; /* it and the newer ones are as the link delivered them */
    struct delayed_work copy_out;
    size_t queued_cost;    /* each datagram counts as its length, and a small cluster at least */
    size_t receive_buffer; /* 0 for the default */
    struct list errors;    /* the error queue */
    uint32_t error_count;
    uint32_t drops;
    uint64_t max_pacing_rate; /* 0 for none */
    uint64_t paced_until;
    uint16_t ipv6_mtu; /* 0 for the path's */
};

static inline struct udp_socket *udp_socket_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket, struct udp_socket, socket);
}

/* Returns the socket that takes datagrams from this peer, or NULL. */
static inline struct udp_socket *udp_find(const struct udp *udp, const struct endpoint *local,
                                          const struct ip_address *remote, uint16_t remote_port)
{
    const struct sheaf_socket *socket =
        bind_table_find(&udp->bind_table, local, &(struct endpoint){*remote, remote_port, 0});
    return socket ? udp_socket_of(socket) : NULL;
}

/* udp_destroy() is safe after a failure of udp_init(), and on a zeroed struct. */
int udp_init(struct udp *udp, struct completion_queue *cq, struct net *net);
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
int udp_recv(struct sheaf_socket *socket, struct sheaf_datagram *to);
int udp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value);
int udp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value);

/* These implement their counterparts in api/. */
int udp_set_stack_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value);
int udp_send(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing);
size_t udp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length);

/* input.c. The IP layer calls the first. */
void udp_input(void *context, const struct ip_info *ip_info, struct packet *packet);
void udp_clear_queue(struct udp_socket *own);

/* errors.c. The IP layer calls the first. */
void udp_icmp_error(void *context, const struct net_error *error);
void udp_report_too_big(struct udp_socket *sender, const struct net_path *path, uint16_t port,
                        uint32_t mtu);
void udp_report_sending(struct udp_socket *sender, const struct net_path *path, uint16_t port,
                        const struct outgoing_datagram *outgoing, const struct chain *payload);

/* output.c: implements stack_send_udp(). Without memory it is false, and leaves the packet. */
bool udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet);

#endif
