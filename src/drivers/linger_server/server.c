#include "drivers/linger_server/server.h"

#include <errno.h>
#include <unistd.h>

#include "api/links.h"
#include "buf/copy_out.h"
#include "drivers/linger/channel.h"
#include "drivers/linger_server/demux.h"
#include "link/multipoint.h"
#include "os/internal_fd.h"
#include "os/unix_socket.h"

#define BATCH 64
#define FIRST_CHECK_DELAY (200 * MILLISECOND)

struct client {
    struct list_node node;
    struct linger_server *server;
    struct flow_owner flows;
    struct channel channel; /* open while the link is up */
    struct packet_queue queue;
    struct link_waiter waiter;
    struct poller_watch control_watch;
    int control; /* -1 once the client has left; its last frames are still passed on */
};

struct linger_server {
    struct sheaf_link *attached;
    struct link_queue *link;
    struct poller *poller;
    struct link_upcalls upcalls;
    const struct link_upcalls *stack; /* the upcalls that the link had before */
    bool was_up;
    struct demux demux;
    struct flow_owner own;
    struct list clients;
    size_t client_count;
    struct client *active;
    struct timer pause_check;
    bool is_active_silent; /* since the check was armed */
    bool reported_pause;
    struct channel_buffer buffer;
};

static struct client *client_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct client, node);
}

static struct linger_server *server_of(const struct sheaf_link *upper)
{
    return CONTAINER_OF(stack_link(upper)->upcalls, struct linger_server, upcalls);
}

static void close_channel(struct client *client)
{
    channel_close(&client->channel);
    list_remove(&client->waiter.node);
    packet_queue_drop(client->channel.pool, &client->queue, DROP_LINK_DOWN);
}

static void close_control(struct client *client)
{
    struct linger_server *server = client->server;
    if (client->control < 0)
        return;
    poller_remove(server->poller, &client->control_watch);
    close(client->control);
    client->control = -1;
    flow_owner_clear(&server->demux, &client->flows);
    if (server->active == client)
        server->active = NULL;
}

static void remove_client(struct client *client)
{
    close_channel(client);
    close_control(client);
    list_remove(&client->node);
    client->server->client_count--;
    memory_release(&client->channel.pool->runtime->memory, client, sizeof *client);
}

/* ---- Reporting the active client's pauses, which the link's peer cannot see ---- */

static void arm_pause_check(struct linger_server *server, uint64_t delay)
{
    struct runtime *runtime = server->link->pool->runtime;
    server->is_active_silent = true;
    timer_arm(&runtime->timers, &server->pause_check, runtime->now + delay);
}

static void check_pause(struct timer *timer)
{
    struct linger_server *server = CONTAINER_OF(timer, struct linger_server, pause_check);
    const bool waits = server->active && channel_has_unread(&server->active->channel);
    const bool is_paused = waits && server->is_active_silent;
    if (is_paused || server->reported_pause)
        stack_send_own_status(server->attached,
                              is_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
    server->reported_pause = is_paused;
    if (waits)
        arm_pause_check(server, is_paused ? LINK_PAUSE_REPORT_INTERVAL : FIRST_CHECK_DELAY);
}

/* ---- From the link ---- */

static void pass_to(struct client *client, struct packet *packet)
{
    struct pool *pool = client->channel.pool;
    if (client->channel.socket < 0 || client->queue.bytes >= LINK_QUEUE_BYTES ||
        client->queue.count >= LINK_QUEUE_FRAMES) {
        packet_drop(pool, packet, DROP_LINK_FULL);
        return;
    }
    struct packet_queue fresh = {0};
    packet_queue_push(&fresh, packet);
    channel_send(&client->channel, &fresh);
    if (fresh.head && chain_copy_out(pool, &packet->chain))
        packet_queue_push(&client->queue, packet);
    else if (fresh.head)
        packet_drop(pool, packet, DROP_NO_MEMORY);
}

/* Our stack goes first, because a multipoint link may find the frame's claim to be false. */
static void pass_to_all(struct linger_server *server, void *upper, struct packet *packet)
{
    struct multipoint *multipoint = server->link->multipoint;
    struct packet *own = packet_clone(server->link->pool, packet);
    if (multipoint)
        multipoint->is_frame_spent = !own;
    if (own)
        server->stack->receive(upper, own);
    LIST_EACH (node, &server->clients) {
        if (multipoint && multipoint->is_frame_spent)
            break;
        struct packet *copy = packet_clone(server->link->pool, packet);
        if (copy)
            pass_to(client_at(node), copy);
    }
    packet_free(server->link->pool, packet);
}

static void link_received(void *upper, struct packet *packet)
{
    struct linger_server *server = server_of(upper);
    struct flow_owner *owner = NULL;
    const enum frame_recipient recipient =
        demux_classify(&server->demux, &packet->chain, server->link->device->bare_ip, &owner);
    if (server->active && !timer_is_armed(&server->pause_check))
        arm_pause_check(server, FIRST_CHECK_DELAY);
    if (recipient == FRAME_FOR_ALL)
        pass_to_all(server, upper, packet);
    else if (recipient == FRAME_FOR_OWNER && owner != &server->own)
        pass_to(CONTAINER_OF(owner, struct client, flows), packet);
    else if (recipient == FRAME_FOR_ACTIVE && server->active)
        pass_to(server->active, packet);
    else
        server->stack->receive(upper, packet);
}

/* Each peer of the link gets new channels, so that none receives frames meant for the last one. */
static bool send_state(struct client *client)
{
    const struct link_device *device = client->server->link->device;
    struct linger_link_state state = {.mtu = device->caps.mtu,
                                      .peer = (uint16_t)device->caps.peer,
                                      .accepts_peer_status = device->caps.accepts_peer_status};
    struct descriptors theirs = {0};
    int ends[2];
    int error = 0;
    memcpy(state.reason, device->down_reason, sizeof state.reason);
    if (device->up) {
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
            return false;
        theirs = (struct descriptors){1, {ends[1]}};
        error = channel_open(&client->channel, internal_fd(ends[0]));
    }
    if (!error)
        error = unix_send(client->control, &state, sizeof state, &theirs);
    descriptors_close(&theirs);
    if (!device->up)
        close_channel(client);
    return !error;
}

static void link_changed(void *upper)
{
    struct linger_server *server = server_of(upper);
    server->stack->changed(upper);
    if (server->was_up && server->link->device->up)
        return;
    server->was_up = server->link->device->up;
    LIST_EACH (node, &server->clients) {
        if (!send_state(client_at(node)))
            remove_client(client_at(node));
    }
}

static void link_paused(void *upper)
{
    struct linger_server *server = server_of(upper);
    server->stack->paused(upper);
    LIST_EACH (node, &server->clients) {
        if (server->link->peer_paused && client_at(node)->channel.socket >= 0)
            channel_report_pause(&client_at(node)->channel);
    }
}

/* To a client, a multipoint link looks like a link to a switch. */
static void host_changed(void *upper, enum peer_status_kind kind, const struct ip_address *address)
{
    struct linger_server *server = server_of(upper);
    struct pool *pool = server->link->pool;
    const struct peer_status message = {.kind = kind, .count = 1, .addresses = {*address}};
    uint8_t frame[PEER_STATUS_SIZE_MAX];
    const size_t length = peer_status_emit(&message, &server->link->device->mac, frame);
    server->stack->host_changed(upper, kind, address);
    LIST_EACH (node, &server->clients) {
        struct packet *packet = packet_new(pool);
        uint8_t *room = packet ? chain_prepend(pool, &packet->chain, length) : NULL;
        if (room) {
            memcpy(room, frame, length);
            pass_to(client_at(node), packet);
        } else {
            packet_drop(pool, packet, DROP_NO_MEMORY);
        }
    }
}

/* ---- From clients ---- */

static void resume(struct link_waiter *waiter)
{
    struct channel *channel = &CONTAINER_OF(waiter, struct client, waiter)->channel;
    channel->is_paused = false;
    channel_update_watch(channel);
}

static void channel_ready(struct poller_watch *watch, unsigned events)
{
    struct client *client = CONTAINER_OF(watch, struct client, channel.watch);
    /* With many peers this always has room, so that one which is slow delays no other. */
    struct link_queue *link = link_toward(client->server->link, NULL);
    if (events & POLLER_WRITABLE) {
        client->channel.is_full = false;
        channel_send(&client->channel, &client->queue);
    }
    if ((events & POLLER_READABLE) && client == client->server->active)
        client->server->is_active_silent = false;
    int error = 0;
    for (unsigned i = 0; i < BATCH && !error && link_has_room(link); i++) {
        struct packet *packet = NULL;
        error = channel_receive(&client->channel, &client->server->buffer, &packet);
        if (packet)
            link_send(client->server->link, packet);
    }
    if (error == -EPIPE) {
        /* If it was killed, the peer's probes of its connections are answered with resets. */
        stack_send_own_status(client->server->attached, PEER_STATUS_MOVED);
        remove_client(client);
    } else {
        client->channel.is_paused = !link_has_room(link);
        if (client->channel.is_paused)
            link_wait(link, &client->waiter);
        channel_update_watch(&client->channel);
    }
    link_flush(link);
}

/* It may remove the client. */
static void receive_flow_lists(struct client *client)
{
    struct linger_server *server = client->server;
    struct linger_flow_list list;
    ssize_t length = 0;
    while ((length = recv(client->control, &list, sizeof list, MSG_DONTWAIT)) ==
           (ssize_t)sizeof list) {
        flow_owner_add_list(&server->demux, &client->flows, &list);
        if (server->active == client && list.is_last)
            server->active = NULL;
    }
    if (length < 0 && errno == EAGAIN)
        return;
    close_control(client);
    if (client->channel.socket < 0)
        remove_client(client);
}

static void control_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    receive_flow_lists(CONTAINER_OF(watch, struct client, control_watch));
}

static bool send_hello(const struct client *client)
{
    const struct link_queue *link = client->server->link;
    struct linger_hello hello = {.mac = link->device->mac,
                                 .bare_ip = link->device->bare_ip,
                                 .is_impaired = link->impairment != NULL};
    demux_mark_ports(&client->server->demux, hello.ports);
    return unix_send(client->control, &hello, sizeof hello, NULL) == 0;
}

void linger_server_accept(struct linger_server *server, int socket)
{
    struct pool *pool = server->link->pool;
    /* The active client may have just ended. */
    if (server->active)
        receive_flow_lists(server->active);
    const bool has_room = !server->active && server->client_count < LINGER_CLIENTS_MAX;
    struct client *client =
        has_room ? memory_allocate(&pool->runtime->memory, sizeof *client) : NULL;
    if (!client) {
        close(socket);
        return;
    }
    *client = (struct client){
        .server = server,
        .channel = {{.ready = channel_ready}, server->poller, pool, .socket = -1},
        .waiter.resume = resume,
        .control_watch.ready = control_ready,
        .control = socket,
    };
    flow_owner_init(&client->flows);
    list_append(&server->clients, &client->node);
    server->client_count++;
    server->active = client;
    if (poller_set(server->poller, &client->control_watch, socket, POLLER_READABLE) < 0 ||
        !send_hello(client) || !send_state(client))
        remove_client(client);
}

/* ---- The server ---- */

struct linger_server *linger_server_new(struct sheaf_link *attached, struct poller *poller)
{
    struct link_queue *link = stack_link(attached);
    struct runtime *runtime = link->pool->runtime;
    struct linger_server *server = memory_allocate(&runtime->memory, sizeof *server);
    if (!server || demux_init(&server->demux, runtime) < 0) {
        memory_release(&runtime->memory, server, sizeof *server);
        return NULL;
    }
    server->attached = attached;
    server->pause_check.fire = check_pause;
    server->link = link;
    server->poller = poller;
    server->stack = link->upcalls;
    server->upcalls = (struct link_upcalls){.receive = link_received,
                                            .changed = link_changed,
                                            .paused = link_paused,
                                            .host_changed = host_changed};
    server->was_up = link->device->up;
    flow_owner_init(&server->own);
    list_init(&server->clients);
    link_set_upcalls(link, &server->upcalls, NULL);
    return server;
}

void linger_server_set_own_flows(struct linger_server *server, const struct linger_flow_list *list)
{
    flow_owner_add_list(&server->demux, &server->own, list);
}

bool linger_server_has_clients(const struct linger_server *server)
{
    return server->client_count > 0;
}
