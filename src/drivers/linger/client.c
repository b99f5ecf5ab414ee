#include "drivers/linger/client.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "drivers/linger/channel.h"
#include "os/unix_socket.h"

/* A server answers at once, unless it was stopped. */
#define SERVER_TIMEOUT_MS 5000

struct client {
    struct link_device device;
    struct link_queue link;
    struct link_settings settings;
    struct channel channel;
    struct poller_watch control_watch; /* only while the channel is closed, to keep the order */
    int control;
    uint64_t paused_until; /* unless the server says so again */
    bool may_be_readable;
    bool became_writable; /* and no poll has reported it yet */
    bool control_is_ready;
    bool lost_server;
    struct linger_hello hello;
    struct channel_buffer buffer;
};

static struct client *client_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct client, link);
}

static void channel_ready(struct poller_watch *watch, unsigned events)
{
    struct client *client = CONTAINER_OF(watch, struct client, channel.watch);
    client->may_be_readable |= (events & (POLLER_READABLE | POLLER_FAILED)) != 0;
    if (events & POLLER_WRITABLE) {
        client->channel.is_full = false;
        client->became_writable = true;
        channel_update_watch(&client->channel);
    }
}

static void control_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    CONTAINER_OF(watch, struct client, control_watch)->control_is_ready = true;
}

static void bring_up(struct client *client, const struct linger_link_state *state)
{
    const struct link_settings *settings = &client->settings;
    const struct link_capabilities caps = {
        .mtu = MAX(MIN(state->mtu, settings->mtu ? settings->mtu : LINK_MTU_MAX), LINK_MTU_MIN),
        .offloads = link_offloads_for(settings),
        .dma = {.segments = settings->scatter_gather ? CHANNEL_SEGMENTS_MAX : 1,
                .segment_size = LINK_FRAME_MAX,
                .total = LINK_FRAME_MAX},
        .peer = MIN(state->peer, LINK_PEER_HOST),
        .accepts_peer_status = state->accepts_peer_status != 0,
    };
    link_set_up(&client->device, &caps);
}

/* Receives the link's next state. The channel must be closed. */
static void receive_state(struct client *client)
{
    struct poller *poller = client->channel.poller;
    struct linger_link_state state;
    struct descriptors descriptors;
    const ssize_t length = unix_receive(client->control, &state, sizeof state, &descriptors);
    const bool is_state = length == (ssize_t)sizeof state;
    client->control_is_ready = false;
    poller_remove(poller, &client->control_watch);
    if (is_state && descriptors.count == 1) {
        descriptors.count = 0;
        if (channel_open(&client->channel, descriptors.fds[0]) == 0) {
            bring_up(client, &state);
            return;
        }
    }
    descriptors_close(&descriptors);
    if (is_state || length == -EAGAIN)
        (void)poller_set(poller, &client->control_watch, client->control, POLLER_READABLE);
    if (is_state && state.peer != LINK_PEER_UNKNOWN) {
        link_set_down(&client->device, state.reason);
    } else if (is_state) {
        link_lose_peer(&client->device, state.reason);
    } else if (length != -EAGAIN || client->device.up) {
        /* Whatever the real link led to, the way there is gone for good. */
        client->device.caps.peer = LINK_PEER_HOST;
        client->lost_server = true;
        link_lose_peer(&client->device, "the sheaf-linger process that held it was ended; start "
                                        "the program again");
    }
}

static unsigned client_poll(struct link_queue *link, unsigned budget)
{
    struct client *client = client_of(link);
    unsigned work = 0;
    while (client->may_be_readable && work < budget) {
        struct packet *packet = NULL;
        const int error = channel_receive(&client->channel, &client->buffer, &packet);
        client->may_be_readable = error >= 0;
        work += error != -EAGAIN;
        if (error == CHANNEL_PAUSE) {
            client->paused_until = link->pool->runtime->now + 2 * LINK_PAUSE_REPORT_INTERVAL;
            link_await_peer(link);
        }
        if (packet) {
            client->paused_until = 0;
            link_deliver(link, packet);
        }
        if (error == -EPIPE) {
            channel_close(&client->channel);
            client->control_is_ready = true;
        }
    }
    link->has_more = client->may_be_readable;
    work += (unsigned)client->became_writable + client->control_is_ready;
    client->became_writable = false;
    if (client->control_is_ready && link->lost_peer == LINK_PEER_UNKNOWN)
        receive_state(client);
    return work;
}

static void client_transmit(struct link_queue *link, struct packet_queue *queue)
{
    channel_send(&client_of(link)->channel, queue);
}

static bool client_prepare_sleep(struct link_queue *link)
{
    const struct client *client = client_of(link);
    return !client->may_be_readable && !client->became_writable && !client->control_is_ready;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the server says when there is no progress */
static bool client_waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    (void)progress;
    const struct client *client = client_of(link);
    if (client->channel.socket < 0)
        return link->device->caps.peer != LINK_PEER_UNKNOWN;
    return link->pool->runtime->now < client->paused_until || channel_has_unread(&client->channel);
}

static void client_destroy(struct link_queue *link)
{
    struct client *client = client_of(link);
    channel_close(&client->channel);
    poller_remove(client->channel.poller, &client->control_watch);
    close(client->control);
    memory_release(&link->pool->runtime->memory, client, sizeof *client);
}

static const struct link_driver driver = {
    .transmit = client_transmit,
    .poll = client_poll,
    .prepare_sleep = client_prepare_sleep,
    .destroy = client_destroy,
    .waits_for_peer = client_waits_for_peer,
};

static bool wait_for_server(int socket, short events)
{
    struct pollfd polled = {.fd = socket, .events = events};
    int count = 0;
    while ((count = poll(&polled, 1, SERVER_TIMEOUT_MS)) < 0 && errno == EINTR)
        continue;
    return count > 0;
}

int linger_client_open(struct pool *pool, struct poller *poller, int socket,
                       const struct link_settings *settings, struct link_queue **link,
                       bool *is_impaired)
{
    struct client *client = memory_allocate(&pool->runtime->memory, sizeof *client);
    if (!client) {
        close(socket);
        return -ENOMEM;
    }
    link_init(&client->link, &client->device, &driver, pool, settings);
    client->settings = *settings;
    client->channel = (struct channel){
        .watch.ready = channel_ready, .poller = poller, .pool = pool, .socket = -1};
    client->control_watch.ready = control_ready;
    client->control = socket;
    const struct linger_hello *hello = &client->hello;
    if (!wait_for_server(socket, POLLIN) ||
        recv(socket, &client->hello, sizeof *hello, 0) != (ssize_t)sizeof *hello ||
        !wait_for_server(socket, POLLIN)) {
        link_destroy(&client->link);
        return -EAGAIN;
    }
    client->device.mac = hello->mac;
    client->device.bare_ip = hello->bare_ip != 0;
    client->device.foreign_ports = hello->ports;
    receive_state(client);
    *is_impaired = hello->is_impaired != 0;
    *link = &client->link;
    return 0;
}

bool link_is_linger_client(const struct link_queue *link)
{
    return link->device->driver == &driver;
}

bool linger_client_lost_server(struct link_queue *link)
{
    return link_is_linger_client(link) && client_of(link)->lost_server;
}

void linger_client_send_flows(struct link_queue *link, const struct linger_flow_list *list)
{
    const int control = client_of(link)->control;
    while (unix_send(control, list, sizeof *list, NULL) == -EAGAIN &&
           wait_for_server(control, POLLOUT))
        continue;
}
