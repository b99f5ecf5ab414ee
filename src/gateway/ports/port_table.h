/* Keeps the table of published ports, which forward the host's clients to a guest. */
#ifndef GATEWAY_PORTS_PORT_TABLE_H
#define GATEWAY_PORTS_PORT_TABLE_H

#include "gateway/guest.h"

#define PORTS_MAX 262144 /* enough for every port of both protocols and families */

/* acceptor.c: accepts clients, and backs off while accept() fails. Embed it, zeroed. */
struct acceptor {
    struct gateway *gateway;
    struct sheaf_loop *loop; /* NULL unless it has started */
    int fd;
    struct sheaf_watch *watch;
    struct timer retry;
    int (*accept_one)(struct acceptor *acceptor); /* returns 0, or the error of accept() */
};

int acceptor_start(struct acceptor *acceptor, struct gateway *gateway, int listener,
                   int (*accept_one)(struct acceptor *acceptor));

/* Goes on in another loop. Only the gateway's own thread may change that. */
void acceptor_move(struct acceptor *acceptor, struct sheaf_loop *loop);

/* Call it before the socket is closed. Accepts one that never started. */
void acceptor_stop(struct acceptor *acceptor);

/* A port's socket of one family, or of both. */
struct port_socket {
    struct port *port;
    int fd; /* or -1 */
    struct sheaf_address address;
    struct acceptor acceptor;
    struct nat_binding *nat;
};

struct port {
    struct list_node node;
    struct ports *ports;
    int64_t id;
    struct port_mapping mapping;
    struct port_socket listeners[FAMILY_COUNT];
};

struct ports {
    struct gateway *gateway;
    struct list all; /* the oldest first */
    size_t count;
    size_t sockets;
    int64_t last_id;
    int spare; /* a descriptor to give up for a moment, so that a client can be refused; or -1 */
};

int ports_start(struct gateway *gateway);

/* Call it after the guests are freed. Accepts NULL. */
void ports_free(struct ports *ports);

/* Call it when the guest with this number has come, or is about to be freed. */
void ports_follow_guest(struct ports *ports, unsigned number);

/* Call it when the host's network has changed. */
void ports_follow_interfaces(struct ports *ports);

/* Publishes all of the ports or none. Each gets an id; the first is returned, or -errno. */
int64_t ports_add(struct ports *ports, const struct port_mapping *mapping,
                  struct sheaf_error *error);

/* False if no port has such an id. Connections that were accepted go on. */
bool ports_remove(struct ports *ports, int64_t first_id, int64_t last_id);

/* ---- api_request.c ---- */

#define REQUEST_SIZE_MAX 4096

enum request_verb {
    REQUEST_ADD,
    REQUEST_LIST,
    REQUEST_REMOVE,
};

struct request {
    enum request_verb verb;
    struct port_mapping mapping; /* to add */
    int64_t id;                  /* to remove */
};

/* -EINVAL if it is invalid, or -EAGAIN if it may only be incomplete. Both fill `error`. */
int request_parse(const char *text, size_t length, const struct network *network,
                  enum api_dialect dialect, struct request *request, struct sheaf_error *error);

/* Each returns a reply of one line, without its end, for the caller to free; or NULL. */
char *request_execute(const struct request *request, enum api_dialect dialect, struct ports *ports);
char *request_refuse(const struct sheaf_error *error);

/* api.c serves the socket. Call this before the ports are freed. Accepts NULL. */
void api_close(struct api *api);

#endif
