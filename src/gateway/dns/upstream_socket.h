/* Sends queries and receives answers on one UDP or TCP socket that is connected to a resolver. */
#ifndef GATEWAY_DNS_UPSTREAM_SOCKET_H
#define GATEWAY_DNS_UPSTREAM_SOCKET_H

#include "gateway/dns/tcp_framing.h"
#include "gateway/dns/upstream_pool.h"

struct upstream_socket {
    struct upstream_pool *pool;
    struct socket_group *group; /* NULL once it takes no more requests */
    struct list_node node;
    struct sheaf_watch *watch;
    int fd;
    bool over_tcp;
    bool is_held; /* by a caller further up, so that it is not freed */
    uint64_t opened;
    struct list sent;

    /* For TCP alone. */
    struct list unsent;
    size_t request_count; /* of all that it ever took */
    uint8_t output[DNS_LENGTH_SIZE + DNS_QUESTION_MESSAGE_MAX];
    size_t output_length;
    struct dns_framer input;
};

/* A new socket that is connected to the resolver, or about to be; or -errno. */
int upstream_connect(struct gateway *gateway, const struct nameserver *server, bool over_tcp);

/* It joins the resolver's pool, and lasts until its last request has ended. */
int upstream_socket_new(struct upstream_pool *pool, size_t server, bool over_tcp,
                        struct upstream_socket **upstream);

/* Gives the request an id of its own there. */
void upstream_socket_add(struct upstream_socket *upstream, struct dns_request *request);

/* Sends a datagram, or sees to it that what is unsent will be written. */
int upstream_socket_send(struct upstream_socket *upstream, const struct dns_request *request);

void upstream_socket_remove(struct upstream_socket *upstream, struct dns_request *request);

/* It gets no more requests, and lasts until upstream_socket_fail(). */
void upstream_socket_retire(struct upstream_socket *upstream);

/* Finishes all its requests with this error, and frees it. */
void upstream_socket_fail(struct upstream_socket *upstream, int error);

#endif
