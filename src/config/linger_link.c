/*
 * Where a lingering process offers its links. Each has an abstract Unix socket, and one more for
 * each of its addresses: several processes may be on one path, as the frontends of a switch are.
 */
#include "config/linger_link.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "drivers/linger/client.h"
#include "drivers/linger_server/server.h"
#include "event/loop.h"
#include "os/internal_fd.h"
#include "os/peer_user.h"
#include "os/unix_socket.h"
#include "wire/prefix.h"

#define BACKLOG 64
#define REFUSAL_TIMEOUT_MS 200

struct listener {
    struct poller_watch watch;
    struct share *share;
};

struct share {
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct linger_server *server; /* NULL if the link is another process's in turn */
    size_t listed;
    size_t listener_count;
    struct listener listeners[1 + SPEC_ADDRESSES_MAX];
};

static bool has_path(const struct spec *spec)
{
    return spec->kind == SPEC_RING || spec->kind == SPEC_VHOST || spec->kind == SPEC_STREAM;
}

static bool can_be_shared(const struct spec *spec)
{
    return has_path(spec) ||
           ((spec->kind == SPEC_TAP || spec->kind == SPEC_TUN) && !spec->handed_over);
}

/* A path is known by its folder's inode, however it is spelt. `address` may be NULL. */
static struct sockaddr_un name_of(const struct spec *spec, const struct spec_address *address)
{
    struct {
        uint64_t kind, role, user, device, inode;
        struct sheaf_address address;
        char name[SPEC_NAME_MAX + 5];
    } identity = {.kind = spec->kind, .role = spec->listen || spec->connect, .user = geteuid()};
    const char *slash = has_path(spec) ? strrchr(spec->name, '/') : NULL;
    const char *base = slash ? slash + 1 : spec->name;
    char folder[sizeof identity.name];
    struct stat status;
    snprintf(folder, sizeof folder, "%.*s.", (int)(base - spec->name), spec->name);
    if (has_path(spec) && stat(folder, &status) == 0) {
        identity.device = status.st_dev;
        identity.inode = status.st_ino;
    }
    memcpy(identity.name, base, strlen(base));
    if (address)
        identity.address = address->address;

    uint64_t words[sizeof identity / sizeof(uint64_t)];
    memcpy(words, &identity, sizeof words);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "sheaf-link/%d/%016" PRIx64,
             LINGER_VERSION, hash_words(&(struct hash_key){{0}}, words, ARRAY_LENGTH(words)));
    return name;
}

/* Anybody can bind or call an abstract name. */
static bool is_trusted(int socket)
{
    return user_is_peer(geteuid(), socket) && !user_is_ambiguous(geteuid());
}

/* ---- Joining ---- */

static int call(const struct spec *spec, const struct spec_address *address)
{
    const struct sockaddr_un name = name_of(spec, address);
    const int socket = unix_connect(&name, SOCK_SEQPACKET);
    if (socket < 0 || is_trusted(socket))
        return socket;
    close(socket);
    return -EACCES;
}

/* A backend that serves one frontend hangs up on the second. */
static bool has_room_for_another_host(const struct spec *spec)
{
    struct sockaddr_un address;
    struct sheaf_error error;
    if (spec->kind != SPEC_RING || spec->listen ||
        unix_address_init(&address, spec->name, &error) < 0)
        return false;
    struct pollfd question = {.fd = unix_connect(&address, SOCK_SEQPACKET), .events = POLLRDHUP};
    if (question.fd < 0)
        return true;
    const bool hung_up = poll(&question, 1, REFUSAL_TIMEOUT_MS) != 0;
    close(question.fd);
    return !hung_up;
}

static int find_server(const struct spec *spec)
{
    for (size_t i = 0; i < spec->address_count; i++) {
        const int socket = call(spec, &spec->addresses[i]);
        if (socket >= 0)
            return socket;
    }
    const int socket = call(spec, NULL);
    if (socket < 0 || !has_room_for_another_host(spec))
        return socket;
    close(socket);
    return -EAGAIN;
}

struct link_queue *linger_link_open(struct sheaf_stack *stack, struct spec *spec)
{
    const struct sheaf_loop *loop = loop_of_stack(stack);
    const int socket = loop && can_be_shared(spec) ? find_server(spec) : -1;
    struct link_queue *link = NULL;
    bool is_impaired = false;
    if (socket >= 0)
        linger_client_open(stack_pool(stack), loop->poller, socket, &spec->settings, &link,
                           &is_impaired);
    if (is_impaired)
        spec->impairment = (struct impair_settings){0};
    return link;
}

bool linger_link_is_gone(const struct sheaf_link *link)
{
    return strcmp(stack_link_status(link).down_reason, LINGER_SERVER_GONE) == 0;
}

/* ---- Offering ---- */

static void on_callers(struct poller_watch *watch, unsigned events)
{
    (void)events;
    const struct share *share = CONTAINER_OF(watch, struct listener, watch)->share;
    const struct unix_listener listener = {.fd = watch->fd};
    for (int socket; (socket = unix_accept(&listener)) >= 0;) {
        if (is_trusted(socket))
            linger_server_accept(share->server, socket);
        else
            close(socket);
    }
}

/* If the name is taken, another process serves the same purpose. */
static void listen_at(struct share *share, struct sockaddr_un name)
{
    struct listener *listener = &share->listeners[share->listener_count];
    *listener = (struct listener){.watch.ready = on_callers, .share = share};
    const int fd = internal_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return;
    if (bind(fd, (const struct sockaddr *)&name, sizeof name) == 0 && listen(fd, BACKLOG) == 0 &&
        poller_set(loop_of_stack(share->stack)->poller, &listener->watch, fd,
                   POLLER_READABLE | POLLER_EDGE) == 0)
        share->listener_count++;
    else
        close(fd);
}

struct share *share_new(struct sheaf_stack *stack, struct sheaf_link *link, const struct spec *spec)
{
    struct share *share = can_be_shared(spec) ? calloc(1, sizeof *share) : NULL;
    if (!share)
        return NULL;
    *share = (struct share){.stack = stack, .link = link, .listed = SIZE_MAX};
    if (!link_is_linger_client(stack_link(link))) {
        share->server = linger_server_new(link, loop_of_stack(stack)->poller);
        if (!share->server) {
            free(share);
            return NULL;
        }
        listen_at(share, name_of(spec, NULL));
        for (size_t i = 0; i < spec->address_count; i++)
            listen_at(share, name_of(spec, &spec->addresses[i]));
    }
    share_update(share);
    return share;
}

static struct tcp_flow_key key_of(const struct sheaf_socket *socket)
{
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, &local, &remote);
    return (struct tcp_flow_key){ip_load(remote.address.bytes), ip_load(local.address.bytes),
                                 remote.port, local.port};
}

/* Connections only end, so their number tells of a change. */
void share_update(struct share *share)
{
    if (!share || share->listed == stack_connection_count(share->stack))
        return;
    share->listed = stack_connection_count(share->stack);
    uint32_t cursor = 0;
    do {
        const struct sheaf_socket *sockets[LINGER_KEYS_MAX];
        const size_t count =
            stack_list_connections(share->stack, &cursor, sockets, ARRAY_LENGTH(sockets));
        struct linger_flow_list list = {.count = (uint16_t)count, .is_last = cursor == 0};
        for (size_t i = 0; i < count; i++)
            list.keys[i] = key_of(sockets[i]);
        if (share->server)
            linger_server_set_own_flows(share->server, &list);
        else
            linger_client_send_flows(stack_link(share->link), &list);
    } while (cursor);
}

bool share_is_in_use(const struct share *share)
{
    return share && share->server && linger_server_has_clients(share->server);
}
