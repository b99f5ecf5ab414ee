/* Implements listeners, which hand each accepted socket to the app that expects it. */
#include <errno.h>
#include <string.h>

#include "sim/conversation.h"

static struct conversation *find_caller(const struct service *service,
                                        const struct sheaf_endpoint *remote)
{
    LIST_EACH (entry, &service->conversations) {
        struct conversation *conversation = CONTAINER_OF(entry, struct conversation, entry);
        if (!conversation->server.started && conversation->client_end.port == remote->port &&
            memcmp(&conversation->client_end.address, &remote->address, sizeof remote->address) ==
                0)
            return conversation;
    }
    return NULL;
}

static void assign_to_app(struct service *service, struct sheaf_socket *socket)
{
    struct world *world = service->node->world;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, NULL, &remote);
    struct conversation *conversation = find_caller(service, &remote);
    if (conversation) {
        conversation->server.connected = !service->intercepts;
        app_start(&conversation->server, socket);
        if (service->intercepts && sheaf_admit(socket) < 0)
            world_fail(world, "%c cannot admit port %u", service->node->name, remote.port);
        return;
    }
    /* A cookie stays good for a while, so a straggling ACK can open its connection again. */
    if (!service->has_abandoned_client && !node_counter(service->node, "tcp_cookies_accepted"))
        world_fail(world, "%c accepted a connection from port %u that nobody opened",
                   service->node->name, remote.port);
    sheaf_abort(socket);
}

static void accept_later(struct alarm *alarm);

static void accept_all(struct service *service)
{
    struct world *world = service->node->world;
    int result = 0;
    struct sheaf_socket *socket = NULL;
    while (service->listener && (result = sheaf_accept(service->listener, &socket)) == 0)
        assign_to_app(service, socket);
    if (result == -ENOMEM && node_starved_since(service->node, world->now))
        alarm_set(world, &service->retry, MEMORY_RETRY, accept_later);
    else if (result < 0 && result != -EAGAIN && !world->ending)
        world_fail(world, "%c: accepting: %s", service->node->name, strerror(-result));
}

static void accept_later(struct alarm *alarm)
{
    accept_all(CONTAINER_OF(alarm, struct service, retry));
}

static void handle_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    if (events & SHEAF_READABLE)
        accept_all(context);
}

static struct service *open_service(struct node *node, uint16_t port)
{
    struct service *service = world_fixture(node->world, sizeof *service, NULL);
    service->node = node;
    service->port = port;
    list_init(&service->conversations);
    sheaf_socket_new(node->stack, SHEAF_TCP, &service->listener);
    must_have(service->listener);
    sheaf_socket_watch(service->listener, handle_events, service);
    return service;
}

struct service *service_new(struct node *node, uint16_t port, unsigned backlog,
                            const uint64_t options[OPTION_COUNT])
{
    struct service *service = open_service(node, port);
    memcpy(service->options, options, sizeof service->options);
    if (!set_options(node->world, service->listener, options) ||
        sheaf_bind(service->listener, &(struct sheaf_endpoint){.port = port}) < 0 ||
        sheaf_listen(service->listener, backlog) < 0)
        world_fail(node->world, "%c cannot listen on port %u", node->name, port);
    return service;
}

struct service *service_new_intercepting(struct node *node, uint16_t port, unsigned backlog)
{
    struct service *service = open_service(node, port);
    service->intercepts = true;
    if (sheaf_intercept(service->listener, backlog) < 0)
        world_fail(node->world, "%c cannot intercept", node->name);
    return service;
}

void service_forget(struct service *service, struct conversation *conversation)
{
    list_remove(&conversation->entry);
    if (list_is_empty(&service->conversations) && !service->node->world->ending) {
        sheaf_close(service->listener);
        service->listener = NULL;
    }
}
