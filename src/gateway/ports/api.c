/*
 * Serves the API socket, through which the gateway's own user changes the published ports. Each
 * client is checked for its user and namespace, sends one request and gets one reply.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/expiry_list.h"
#include "gateway/host_socket.h"
#include "gateway/ports/port_table.h"
#include "os/unix_socket.h"

#ifndef SO_NETNS_COOKIE /* musl lacks it */
#define SO_NETNS_COOKIE 71
#endif

#define CLIENTS_MAX 64
#define CLIENT_TIMEOUT (10 * SECOND)

struct client {
    struct expiry_entry expiry;
    struct api *api;
    int fd;
    struct sheaf_watch *watch;
    char *reply;
    size_t length; /* of the request so far, and then of the reply */
    size_t sent;
    char request[REQUEST_SIZE_MAX + 1];
};

struct api {
    struct gateway *gateway;
    enum api_dialect dialect;
    struct sockaddr_un address;
    struct unix_listener listener;
    struct acceptor acceptor;
    uid_t user;
    uint64_t network; /* the cookie of our network namespace */
    struct expiry_list clients;
};

static void client_free(struct client *client)
{
    sheaf_watch_free(client->watch);
    close(client->fd);
    expiry_list_remove(&client->api->clients, &client->expiry);
    free(client->reply);
    free(client);
}

static void drop_client(struct expiry_list *list, struct expiry_entry *entry)
{
    (void)list;
    client_free(CONTAINER_OF(entry, struct client, expiry));
}

/* Each step returns whether the client stays. */
static bool send_reply(struct client *client)
{
    const ssize_t sent =
        send(client->fd, client->reply + client->sent, client->length - client->sent, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        return false;
    client->sent += (size_t)MAX(sent, 0);
    return client->sent < client->length && sheaf_watch_set(client->watch, SHEAF_WRITABLE) == 0;
}

static bool read_request(struct client *client)
{
    const struct api *api = client->api;
    const ssize_t got = recv(client->fd, client->request + client->length,
                             sizeof client->request - client->length, 0);
    if (got < 0)
        return errno == EAGAIN;
    client->length += (size_t)got;

    struct request request;
    struct sheaf_error error;
    const int result =
        client->length > REQUEST_SIZE_MAX
            ? error_set(&error, -E2BIG, "the request is too long; send at most %d bytes",
                        REQUEST_SIZE_MAX)
            : request_parse(client->request, client->length, &api->gateway->settings.network,
                            api->dialect, &request, &error);
    if (result == -EAGAIN && got > 0)
        return true;
    client->reply = result ? request_refuse(&error)
                           : request_execute(&request, api->dialect, api->gateway->ports);
    if (!client->reply)
        return false;
    client->length = strlen(client->reply);
    client->reply[client->length++] = '\n';
    return send_reply(client);
}

static void client_ready(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    struct client *client = context;
    if (!(client->reply ? send_reply(client) : read_request(client)))
        client_free(client);
}

static int network_of(int fd, uint64_t *cookie)
{
    socklen_t size = sizeof *cookie;
    return getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, cookie, &size) ? -errno : 0;
}

/*
 * A guest has our user and sees our files. But Linux makes the accepted end of a Unix socket in the
 * network namespace of the caller's end, and no guest can make a socket in ours.
 */
static bool is_authorized(const struct api *api, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    uint64_t network;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == api->user &&
           !network_of(fd, &network) && network == api->network;
}

static int accept_client(struct acceptor *acceptor)
{
    static const char refusal[] = "{\"error\":{\"desc\":\"not allowed; call as the gateway's user, "
                                  "from the gateway's network namespace\"}}\n";
    struct api *api = CONTAINER_OF(acceptor, struct api, acceptor);
    const int fd = host_socket_accept(api->gateway, api->listener.fd, &(union host_address){0});
    if (fd < 0)
        return fd;
    struct client *client = NULL;
    if (is_authorized(api, fd))
        client = calloc(1, sizeof *client);
    else
        send(fd, refusal, sizeof refusal - 1, MSG_NOSIGNAL);
    if (!client) {
        close(fd);
        return 0;
    }
    client->api = api;
    client->fd = fd;
    expiry_list_make_room(&api->clients, sheaf_now());
    expiry_list_touch(&api->clients, &client->expiry, EVICTION_SHORT_LIVED, sheaf_now());
    if (sheaf_watch_new(api->gateway->loop, fd, SHEAF_READABLE, client_ready, client,
                        &client->watch) < 0)
        client_free(client);
    return 0;
}

int gateway_open_api(struct gateway *gateway, const char *path, enum api_dialect dialect,
                     struct sheaf_error *error)
{
    struct api *made = gateway->api = malloc(sizeof *made);
    if (!made)
        return error_set(error, -ENOMEM, "cannot listen on %s: out of memory; check 'ulimit -v'",
                         path);
    *made =
        (struct api){.gateway = gateway, .dialect = dialect, .listener.fd = -1, .user = geteuid()};
    const struct expiry_limits limits = {.count = CLIENTS_MAX, .short_lifetime = CLIENT_TIMEOUT};
    expiry_list_init(&made->clients, &limits, drop_client, gateway->loop);
    int result = unix_address_init(&made->address, path, error);
    if (!result)
        result = unix_listen(&made->listener, &made->address, SOCK_STREAM, error);
    if (result < 0)
        return result;
    if (network_of(made->listener.fd, &made->network) < 0)
        return error_set(error, -ENOSYS,
                         "the API socket needs SO_NETNS_COOKIE to keep guests out, and this kernel "
                         "lacks it; use Linux 5.14 or later");
    result = acceptor_start(&made->acceptor, made->gateway, made->listener.fd, accept_client);
    if (result < 0)
        return error_set(error, result, "cannot watch %s: %s; check 'ulimit -a'", path,
                         strerror(-result));
    return 0;
}

void api_close(struct api *api)
{
    if (!api)
        return;
    expiry_list_clear(&api->clients);
    acceptor_stop(&api->acceptor);
    unix_listener_close(&api->listener, &api->address);
    free(api);
}
