/* One connected socket of the host's, UDP or TCP, that carries DNS messages. */
#ifndef GATEWAY_DNS_UPSTREAM_SOCKET_H
#define GATEWAY_DNS_UPSTREAM_SOCKET_H

#include "gateway/dns/tcp_framing.h"
#include "gateway/dns/upstream_pool.h"

struct dns_connection {
    struct dns_transport *transport;
    struct dns_pool *pool; /* NULL once it takes no more requests */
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
    uint8_t output[DNS_LENGTH_SIZE + DNS_BARE_MAX];
    size_t output_length;
    struct dns_framer input;
};

/* A new socket that is connected to the resolver, or about to be; or -errno. */
int dns_socket_open(struct gateway *gateway, const struct nameserver *server, bool over_tcp);

/* It joins the resolver's pool, and lasts until its last request has ended. */
int dns_connection_new(struct dns_transport *transport, size_t server, bool over_tcp,
                       struct dns_connection **connection);

/* Gives the request an id of its own there. */
void dns_connection_add(struct dns_connection *connection, struct dns_request *request);

/* Sends a datagram, or sees to it that what is unsent will be written. */
int dns_connection_send(struct dns_connection *connection, const struct dns_request *request);

void dns_connection_remove(struct dns_connection *connection, struct dns_request *request);

/* It gets no more requests, and lasts until dns_connection_fail(). */
void dns_connection_retire(struct dns_connection *connection);

/* Finishes all its requests with this error, and frees it. */
void dns_connection_fail(struct dns_connection *connection, int error);

#endif
