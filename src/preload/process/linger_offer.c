#include "preload/process/linger_offer.h"

#include <stdlib.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/linger_link.h"
#include "drivers/linger/client.h"
#include "drivers/linger_server/server.h"
#include "os/internal_fd.h"
#include "os/unix_socket.h"
#include "preload/thread/drive.h"

#define BACKLOG 64

struct linger_offer {
    struct sheaf_link *link;
    struct linger_server *server; /* NULL if the link itself leads through another such process */
    size_t listed_count;
};

static void accept_clients(int fd, unsigned events, void *server)
{
    (void)events;
    const struct unix_listener listener = {.fd = fd};
    for (int socket; (socket = unix_accept(&listener)) >= 0;) {
        if (linger_link_trusts(socket))
            linger_server_accept(server, socket);
        else
            close(socket);
    }
}

/* If the name is taken, another process serves the same purpose. */
static void listen_at(struct linger_server *server, struct sockaddr_un name)
{
    struct sheaf_watch *watch = NULL;
    const int fd = internal_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd >= 0 &&
        (bind(fd, (const struct sockaddr *)&name, sizeof name) < 0 || listen(fd, BACKLOG) < 0 ||
         sheaf_watch_new(process_loop, fd, SHEAF_READABLE | SHEAF_EDGE, accept_clients, server,
                         &watch) < 0))
        close(fd);
}

struct linger_offer *linger_offer_new(struct sheaf_link *link, const char *spec_text)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(spec_text, &spec, &error) < 0 || !linger_link_is_possible(&spec))
        return NULL;
    struct linger_offer *offer = malloc(sizeof *offer);
    if (!offer)
        return NULL;
    *offer = (struct linger_offer){.link = link, .listed_count = SIZE_MAX};
    if (!link_is_linger_client(stack_link(link))) {
        offer->server = linger_server_new(link, process_loop->poller);
        if (!offer->server) {
            free(offer);
            return NULL;
        }
        listen_at(offer->server, linger_link_socket_name(&spec, NULL));
        for (size_t i = 0; i < spec.address_count; i++)
            listen_at(offer->server, linger_link_socket_name(&spec, &spec.addresses[i]));
    }
    linger_offer_update(offer);
    return offer;
}

static struct tcp_flow_key key_of(const struct sheaf_socket *socket)
{
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, &local, &remote);
    return (struct tcp_flow_key){address_to_ip(&remote.address), address_to_ip(&local.address),
                                 remote.port, local.port};
}

static void list_connections(const struct linger_offer *offer)
{
    uint32_t cursor = 0;
    do {
        const struct sheaf_socket *sockets[LINGER_KEYS_MAX];
        const size_t count =
            stack_list_connections(process_stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        struct linger_flow_list list = {.count = (uint16_t)count, .is_last = cursor == 0};
        for (size_t i = 0; i < count; i++)
            list.keys[i] = key_of(sockets[i]);
        if (offer->server)
            linger_server_set_own_flows(offer->server, &list);
        else
            linger_client_send_flows(stack_link(offer->link), &list);
    } while (cursor);
}

/* Connections can only end here, so their number shows whether they have changed. */
bool linger_offer_update(struct linger_offer *offer)
{
    const size_t count = stack_connection_count(process_stack);
    if (offer->listed_count != count)
        list_connections(offer);
    offer->listed_count = count;
    return offer->server && linger_server_has_clients(offer->server);
}
