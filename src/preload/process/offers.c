#include "preload/process/offers.h"

#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/linger_link.h"
#include "drivers/linger/client.h"
#include "drivers/linger_server/server.h"
#include "os/internal_fd.h"
#include "os/unix_socket.h"
#include "preload/launch/settings.h"
#include "preload/sockets/links.h"
#include "preload/thread/drive.h"

#define BACKLOG 64

/* A link that itself leads through another sheaf-linger process has no server here. */
static struct linger_server *servers[SETTINGS_LINKS_MAX];
static size_t listed_count = SIZE_MAX;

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

static struct tcp_flow_key key_of(const struct sheaf_socket *socket)
{
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, &local, &remote);
    return (struct tcp_flow_key){address_to_ip(&remote.address), address_to_ip(&local.address),
                                 remote.port, local.port};
}

static void list_connections(void)
{
    uint32_t cursor = 0;
    do {
        const struct sheaf_socket *sockets[LINGER_KEYS_MAX];
        const size_t count =
            stack_list_connections(process_stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        struct linger_flow_list list = {.count = (uint16_t)count, .is_last = cursor == 0};
        for (size_t i = 0; i < count; i++)
            list.keys[i] = key_of(sockets[i]);
        for (size_t i = 0; i < settings_get()->spec_count; i++) {
            if (servers[i])
                linger_server_set_own_flows(servers[i], &list);
            else if (link_is_linger_client(stack_link(links_at(i))))
                linger_client_send_flows(stack_link(links_at(i)), &list);
        }
    } while (cursor);
}

/* No connection begins here, so their number shows a change. */
bool offers_update(void)
{
    const size_t count = stack_connection_count(process_stack);
    if (listed_count != count)
        list_connections();
    listed_count = count;
    bool in_use = false;
    for (size_t i = 0; i < SETTINGS_LINKS_MAX; i++)
        in_use |= servers[i] && linger_server_has_clients(servers[i]);
    return in_use;
}

void offers_start(void)
{
    for (size_t i = 0; i < settings_get()->spec_count; i++) {
        struct spec spec;
        struct sheaf_error error;
        if (spec_parse(settings_get()->specs[i], &spec, &error) < 0 ||
            !linger_link_is_possible(&spec) || link_is_linger_client(stack_link(links_at(i))) ||
            !(servers[i] = linger_server_new(links_at(i), process_loop->poller)))
            continue;
        /* A program with other addresses needs this link only if it cannot have its own. */
        if (!stack_link_status(links_at(i)).peer_serves_many)
            listen_at(servers[i], linger_link_socket_name(&spec, NULL));
        for (size_t j = 0; j < spec.address_count; j++)
            listen_at(servers[i], linger_link_socket_name(&spec, &spec.addresses[j]));
    }
    offers_update();
}
