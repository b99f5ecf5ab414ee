/*
 * Callers wait until they speak, are then offered to the owner, and are followed until they leave.
 * All of it runs from the loop itself, where no stack is in mid-poll.
 */
#include "config/ring_listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "config/link_environment.h"
#include "config/link_open.h"
#include "event/loop.h"
#include "os/unix_socket.h"

#define CALLERS_PER_TURN 16 /* so that a flood of them starves nothing */
#define ACCEPT_RETRY (100 * MILLISECOND)

#define FULL_AT(limit) "the backend has its limit of " TEXT_OF(limit) " frontends; stop one of them"

struct ring_client {
    struct list_node node; /* in `silent`, `served` or `gone` */
    struct ring_listener *listener;
    int socket; /* negative once a link has it, or after a refusal */
    struct poller_watch watch;
    struct ring_observer observer;
    struct sheaf_link *link;
    void *link_context;
};

struct ring_listener {
    struct sheaf_loop *loop;
    struct spec spec;
    const struct listener_calls *calls;
    void *context;
    struct sockaddr_un address;
    struct unix_listener socket;
    struct poller_watch socket_watch;
    struct timer accept_again; /* for connections that are left in the backlog */
    struct deferred_work report;
    struct list silent; /* the oldest first */
    struct list served;
    struct list gone; /* and not yet reported */
    size_t silent_count;
    size_t link_count; /* served or gone */
};

static void tell_refusal(const struct ring_listener *listener, const char *reason)
{
    if (listener->calls->refused)
        listener->calls->refused(listener->context, reason);
}

static void link_ended(struct ring_observer *observer)
{
    struct ring_client *ring_client = CONTAINER_OF(observer, struct ring_client, observer);
    list_remove(&ring_client->node);
    list_append(&ring_client->listener->gone, &ring_client->node);
    loop_defer(ring_client->listener->loop, &ring_client->listener->report);
}

static void link_destroyed(struct ring_observer *observer)
{
    struct ring_client *ring_client = CONTAINER_OF(observer, struct ring_client, observer);
    ring_client->link = NULL;

    /* Inside `arrived` it is on no list yet, and is freed after the call. */
    if (!list_is_linked(&ring_client->node))
        return;
    list_remove(&ring_client->node);
    ring_client->listener->link_count--;
    free(ring_client);
}

static void stop_following(struct ring_client *ring_client)
{
    ring_link_set_observer(stack_link(ring_client->link), NULL);
    link_destroyed(&ring_client->observer);
}

int ring_client_accept(struct ring_client *ring_client, struct sheaf_stack *stack,
                       void *link_context, struct sheaf_link **link, struct failure *failure)
{
    const struct ring_listener *listener = ring_client->listener;
    const struct ring_settings ring = link_ring_settings(&listener->spec);
    struct link_queue *driver;
    stack_update_time(stack);
    int error = ring_link_adopt(stack_pool(stack), listener->loop->poller, &ring,
                                &listener->spec.settings, ring_client->socket, &driver, failure);
    if (error) {
        ring_client_refuse(ring_client,
                           "the backend has no memory or descriptors for another link");
        return error;
    }
    ring_client->socket = -1;
    error = link_attach(stack, driver, &listener->spec, &ring_client->link, failure);
    if (error)
        return error;
    ring_client->observer = (struct ring_observer){link_ended, link_destroyed};
    ring_client->link_context = link_context;
    ring_link_set_observer(driver, &ring_client->observer);
    *link = ring_client->link;
    return 0;
}

void ring_client_refuse(struct ring_client *ring_client, const char *reason)
{
    if (ring_client->socket >= 0)
        ring_refuse(ring_client->socket, reason);
    ring_client->socket = -1;
}

static void end_silence(struct ring_client *ring_client)
{
    struct ring_listener *listener = ring_client->listener;
    poller_remove(listener->loop->poller, &ring_client->watch);
    list_remove(&ring_client->node);
    listener->silent_count--;
}

static void dismiss(struct ring_client *ring_client, const char *reason)
{
    end_silence(ring_client);
    ring_client_refuse(ring_client, reason);
    free(ring_client);
}

static void dismiss_oldest(struct ring_listener *listener, const char *reason)
{
    dismiss(CONTAINER_OF(list_pop(&listener->silent), struct ring_client, node), reason);
}

static void report_departures(struct ring_listener *listener)
{
    for (struct list_node *node; (node = list_pop(&listener->gone));) {
        struct ring_client *ring_client = CONTAINER_OF(node, struct ring_client, node);
        ring_link_set_observer(stack_link(ring_client->link), NULL);
        listener->link_count--;
        listener->calls->departed(ring_client->link_context, ring_client->link,
                                  stack_link_status(ring_client->link).down_reason);
        free(ring_client);
    }
}

static bool has_spoken(const struct ring_client *ring_client)
{
    char byte;
    return recv(ring_client->socket, &byte, sizeof byte, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static void offer(struct ring_client *ring_client)
{
    struct ring_listener *listener = ring_client->listener;
    end_silence(ring_client);

    /* Those who left make room, and may have had this one's address. */
    report_departures(listener);
    if (listener->link_count >= LISTENER_FRONTENDS_MAX) {
        ring_client_refuse(ring_client, FULL_AT(LISTENER_FRONTENDS_MAX));
        tell_refusal(listener, FULL_AT(LISTENER_FRONTENDS_MAX));
    } else {
        listener->calls->arrived(listener->context, ring_client);
    }
    if (ring_client->link) {
        list_append(&listener->served, &ring_client->node);
        listener->link_count++;
    } else {
        ring_client_refuse(ring_client, "the backend refused the link");
        free(ring_client);
    }
}

static void visitor_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct ring_client *ring_client = CONTAINER_OF(watch, struct ring_client, watch);
    if (has_spoken(ring_client))
        offer(ring_client);
    else
        dismiss(ring_client, "the frontend sent an empty message");
}

/* Takes the socket. */
static void greet(struct ring_listener *listener, int socket)
{
    struct ring_client *ring_client = malloc(sizeof *ring_client);
    if (ring_client)
        *ring_client = (struct ring_client){
            .listener = listener, .socket = socket, .watch.ready = visitor_ready};
    if (!ring_client ||
        poller_set(listener->loop->poller, &ring_client->watch, socket, POLLER_READABLE)) {
        ring_refuse(socket, "the backend has no memory for another link");
        tell_refusal(listener, strerror(ENOMEM));
        free(ring_client);
        return;
    }
    if (listener->silent_count == LISTENER_PENDING_MAX)
        dismiss_oldest(listener, "the frontend was silent while others called");
    list_append(&listener->silent, &ring_client->node);
    listener->silent_count++;
}

static void answer_callers(struct ring_listener *listener)
{
    for (unsigned count = 0; count < CALLERS_PER_TURN; count++) {
        const int socket = unix_accept(&listener->socket);
        if (socket < 0) {
            loop_arm_timer(listener->loop, &listener->accept_again,
                           socket == -EAGAIN ? NEVER : sheaf_now() + ACCEPT_RETRY);
            if (socket != -EAGAIN)
                tell_refusal(listener, strerror(-socket));
            return;
        }
        greet(listener, socket);
    }
    loop_arm_timer(listener->loop, &listener->accept_again, 0);
}

static void socket_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    answer_callers(CONTAINER_OF(watch, struct ring_listener, socket_watch));
}

static void accept_again(struct timer *timer)
{
    answer_callers(CONTAINER_OF(timer, struct ring_listener, accept_again));
}

static void report(struct deferred_work *work)
{
    report_departures(CONTAINER_OF(work, struct ring_listener, report));
}

static int start(struct ring_listener *listener, struct failure *failure)
{
    int error = unix_address_init(&listener->address, listener->spec.name, failure);
    if (!error)
        error = unix_listen(&listener->socket, &listener->address, SOCK_SEQPACKET, failure);
    if (error)
        return error;
    /* By edge, or a caller that cannot be accepted would keep the loop awake. */
    error = poller_set(listener->loop->poller, &listener->socket_watch, listener->socket.fd,
                       POLLER_READABLE | POLLER_EDGE);
    if (error)
        return error_set(failure, error, "cannot watch %s: %s; check ulimit -a",
                         listener->spec.name, strerror(-error));
    return 0;
}

int ring_listener_open(struct sheaf_loop *loop, const struct spec *spec,
                       const struct listener_calls *calls, void *context,
                       struct ring_listener **listener, struct failure *failure)
{
    if (spec->kind != SPEC_RING || !spec->listen)
        return error_set(failure, -EINVAL, "%s takes no frontends; give ring:PATH,listen",
                         spec->name);
    struct ring_listener *made = malloc(sizeof *made);
    if (!made)
        return error_set(failure, -ENOMEM, "there is no memory to listen on %s", spec->name);
    *made = (struct ring_listener){.loop = loop,
                                   .spec = *spec,
                                   .calls = calls,
                                   .context = context,
                                   .socket.fd = -1,
                                   .socket_watch.ready = socket_ready,
                                   .accept_again.fire = accept_again,
                                   .report.run = report};
    list_init(&made->silent);
    list_init(&made->served);
    list_init(&made->gone);
    int error = start(made, failure);
    /* The capture is opened now: the first frontend may come when files are out of reach. */
    struct link_capture *capture;
    if (!error)
        error = capture_find(loop, spec, false, &capture, failure);
    if (error) {
        ring_listener_close(made);
        return error;
    }
    *listener = made;
    return 0;
}

void ring_listener_close(struct ring_listener *listener)
{
    if (!listener)
        return;
    LIST_EACH (node, &listener->silent)
        dismiss(CONTAINER_OF(node, struct ring_client, node), "the backend is closing");
    LIST_EACH (node, &listener->served)
        stop_following(CONTAINER_OF(node, struct ring_client, node));
    LIST_EACH (node, &listener->gone)
        stop_following(CONTAINER_OF(node, struct ring_client, node));
    poller_remove(listener->loop->poller, &listener->socket_watch);
    loop_cancel_timer(listener->loop, &listener->accept_again);
    deferred_work_cancel(&listener->report);
    unix_listener_close(&listener->socket, &listener->address);
    free(listener);
}
