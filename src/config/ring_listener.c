/*
 * A client is pending until it sends its first message. It is then offered to the owner, and
 * tracked until it leaves. All of this runs from the loop itself, outside the poll of any stack.
 */
#include "config/ring_listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/link_open.h"
#include "os/internal_fd.h"
#include "os/unix_connector.h"

#define ACCEPT_BATCH 16 /* so that a flood of connections starves nothing */

#define NO_DESCRIPTORS "the backend has too many open files; raise its ulimit -n"

struct ring_client {
    struct list_node node; /* in `pending`, `linked` or `gone` */
    struct ring_listener *listener;
    int socket; /* negative once a link has it, or after a refusal */
    struct poller_watch watch;
    struct ring_observer observer;
    struct data_memfd *data;
    struct sheaf_link *link;
    void *link_context;
};

struct ring_listener {
    struct sheaf_loop *loop;
    struct spec spec;
    const struct listener_calls *calls;
    void *context;
    struct unix_connector connector;
    struct timer again;  /* for departures, and connections that are left in the backlog */
    struct list pending; /* the oldest first */
    struct list linked;
    struct list gone; /* and not yet reported */
    size_t pending_count;
    size_t link_count; /* linked or gone */
    size_t link_limit;
    int spare_fd; /* is given up to tell a client that there is no descriptor for it */
};

static void report_refusal(const struct ring_listener *listener, const char *reason)
{
    if (listener->calls->refused)
        listener->calls->refused(listener->context, reason);
}

static void link_ended(struct ring_observer *observer)
{
    struct ring_client *client = CONTAINER_OF(observer, struct ring_client, observer);
    struct ring_listener *listener = client->listener;
    loop_lock(listener->loop); /* the link's stack may be on a worker thread */
    list_remove(&client->node);
    list_append(&listener->gone, &client->node);
    loop_arm_timer(listener->loop, &listener->again, 0);
    loop_unlock(listener->loop);
}

static void link_destroyed(struct ring_observer *observer)
{
    struct ring_client *client = CONTAINER_OF(observer, struct ring_client, observer);
    client->link = NULL;

    /* Inside `arrived` it is on no list yet, and is freed after the call. */
    if (!list_is_linked(&client->node))
        return;
    list_remove(&client->node);
    client->listener->link_count--;
    free(client);
}

static void stop_tracking(struct ring_client *client)
{
    ring_link_set_observer(stack_link(client->link), NULL);
    link_destroyed(&client->observer);
}

int ring_client_accept(struct ring_client *client, struct sheaf_stack *stack, void *link_context,
                       struct sheaf_link **link, struct sheaf_error *error)
{
    const struct ring_listener *listener = client->listener;
    struct ring_settings ring = link_ring_settings(&listener->spec);
    ring.data = client->data;
    struct link_queue *driver;
    stack_update_time(stack);
    int result = ring_link_adopt(stack_pool(stack), loop_of_stack(stack)->poller, &ring,
                                 &listener->spec.settings, client->socket, &driver, error);
    if (result) {
        ring_client_refuse(client, result == -EMFILE
                                       ? NO_DESCRIPTORS
                                       : "the backend has no memory for another link");
        return result;
    }
    client->socket = -1;
    result = link_attach(stack, driver, &listener->spec, &client->link, error);
    if (result)
        return result;
    client->observer = (struct ring_observer){link_ended, link_destroyed};
    client->link_context = link_context;
    ring_link_set_observer(driver, &client->observer);
    *link = client->link;
    return 0;
}

void ring_client_use_memory(struct ring_client *client, struct data_memfd *data)
{
    client->data = data;
}

void ring_client_refuse(struct ring_client *client, const char *reason)
{
    if (client->socket >= 0)
        ring_refuse(client->socket, reason);
    client->socket = -1;
}

static void remove_pending(struct ring_client *client)
{
    struct ring_listener *listener = client->listener;
    poller_remove(listener->loop->poller, &client->watch);
    list_remove(&client->node);
    listener->pending_count--;
}

static void drop_pending(struct ring_client *client, const char *reason)
{
    remove_pending(client);
    ring_client_refuse(client, reason);
    free(client);
}

static void report_departures(struct ring_listener *listener)
{
    for (struct list_node *node; (node = list_pop(&listener->gone));) {
        struct ring_client *client = CONTAINER_OF(node, struct ring_client, node);
        ring_link_set_observer(stack_link(client->link), NULL);
        listener->link_count--;
        listener->calls->departed(client->link_context, client->link,
                                  stack_link_status(client->link).down_reason);
        free(client);
    }
}

static void offer(struct ring_client *client)
{
    struct ring_listener *listener = client->listener;
    remove_pending(client);

    /* Clients that left make room, and may have had this one's address. */
    report_departures(listener);
    if (listener->link_count >= listener->link_limit) {
        char reason[LINK_REASON_SIZE];
        (void)snprintf(reason, sizeof reason,
                       "the backend has its limit of %zu frontends; stop one of them",
                       listener->link_limit);
        ring_client_refuse(client, reason);
        report_refusal(listener, reason);
    } else {
        listener->calls->arrived(listener->context, client);
    }
    if (client->link) {
        list_append(&listener->linked, &client->node);
        listener->link_count++;
    } else {
        ring_client_refuse(client, "the backend refused the link");
        free(client);
    }
}

static void client_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct ring_client *client = CONTAINER_OF(watch, struct ring_client, watch);
    if (recv(client->socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
        offer(client);
    else
        drop_pending(client, "the frontend sent an empty message");
}

/* Takes the socket. */
static void add_pending(struct ring_listener *listener, int socket)
{
    struct ring_client *client = malloc(sizeof *client);
    if (client)
        *client = (struct ring_client){
            .listener = listener, .socket = socket, .watch.ready = client_ready};
    if (!client || poller_set(listener->loop->poller, &client->watch, socket, POLLER_READABLE)) {
        ring_refuse(socket, "the backend has no memory for another link");
        report_refusal(listener, strerror(ENOMEM));
        free(client);
        return;
    }
    if (listener->pending_count == LISTENER_PENDING_MAX)
        drop_pending(LIST_FIRST_OF(&listener->pending, struct ring_client, node),
                     "the frontend was silent for too long while others connected");
    list_append(&listener->pending, &client->node);
    listener->pending_count++;
}

static void take_spare_fd(struct ring_listener *listener)
{
    if (listener->spare_fd < 0)
        listener->spare_fd =
            internal_fd(fcntl(listener->connector.listener.fd, F_DUPFD_CLOEXEC, 0));
}

/* Otherwise it would wait in the backlog, and nobody would tell it why. */
static void refuse_without_descriptor(struct ring_listener *listener)
{
    descriptor_close(&listener->spare_fd);
    const int socket = unix_accept(&listener->connector.listener);
    if (socket >= 0)
        ring_refuse(socket, NO_DESCRIPTORS);
    take_spare_fd(listener);
}

static void serve(struct ring_listener *listener)
{
    report_departures(listener);
    for (unsigned count = 0; count < ACCEPT_BATCH; count++) {
        const int socket = unix_connector_next(&listener->connector, false);
        if (socket < 0) {
            if (socket == -EMFILE)
                refuse_without_descriptor(listener);
            if (socket != -EAGAIN)
                report_refusal(listener, strerror(-socket));
            return;
        }
        add_pending(listener, socket);
    }
    loop_arm_timer(listener->loop, &listener->again, 0);
}

static void on_connector(struct unix_connector *connector)
{
    serve(CONTAINER_OF(connector, struct ring_listener, connector));
}

static void on_timer(struct timer *timer)
{
    serve(CONTAINER_OF(timer, struct ring_listener, again));
}

int ring_listener_open(struct sheaf_loop *loop, const struct spec *spec,
                       const struct listener_calls *calls, void *context,
                       struct ring_listener **listener, struct sheaf_error *error)
{
    if (spec->kind != SPEC_RING || !spec->listen)
        return error_set(error, -EINVAL, "%s takes no frontends; give ring:PATH,listen",
                         spec->name);
    struct ring_listener *made = malloc(sizeof *made);
    if (!made)
        return error_set(error, -ENOMEM, "there is no memory to listen on %s", spec->name);
    *made = (struct ring_listener){.loop = loop,
                                   .spec = *spec,
                                   .calls = calls,
                                   .context = context,
                                   .again.fire = on_timer,
                                   .link_limit = LISTENER_FRONTENDS_MAX,
                                   .spare_fd = -1};
    list_init(&made->pending);
    list_init(&made->linked);
    list_init(&made->gone);
    const struct unix_connector_settings socket = {spec->name, .seqpacket = true,
                                                   .became_due = on_connector};
    int result = unix_connector_open(&made->connector, &loop->timers, &loop->now, loop->poller,
                                     &socket, error);
    /* The capture is opened now: the first frontend may come when files are out of reach. */
    struct link_capture *capture;
    if (!result)
        result = link_find_capture(loop, spec, false, &capture, error);
    if (result) {
        ring_listener_close(made);
        return result;
    }
    take_spare_fd(made);
    *listener = made;
    return 0;
}

void ring_listener_set_limit(struct ring_listener *listener, size_t frontends)
{
    listener->link_limit = frontends;
}

void ring_listener_close(struct ring_listener *listener)
{
    if (!listener)
        return;
    LIST_EACH (node, &listener->pending)
        drop_pending(CONTAINER_OF(node, struct ring_client, node), "the backend is closing");
    LIST_EACH (node, &listener->linked)
        stop_tracking(CONTAINER_OF(node, struct ring_client, node));
    LIST_EACH (node, &listener->gone)
        stop_tracking(CONTAINER_OF(node, struct ring_client, node));
    loop_cancel_timer(listener->loop, &listener->again);
    descriptor_close(&listener->spare_fd);
    unix_connector_close(&listener->connector);
    free(listener);
}
