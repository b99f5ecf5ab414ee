#include "sim/conversation.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define OPEN_RETRY (50 * MILLISECOND)
/* How long after the world has healed an app waits for a peer that is gone. */
#define GRIEF (60 * SECOND)
/* A neighbour that lost its last chance to answer just before is given up a little later. */
#define AFTERMATH (2 * SECOND)

static bool was_harmed(const struct conversation *conversation)
{
    return conversation->world->disrupted_until + AFTERMATH >= conversation->started_at;
}

static struct sheaf_endpoint endpoint_of(const struct conversation *conversation,
                                         const struct port *port, uint16_t number)
{
    return (struct sheaf_endpoint){conversation->plan.ipv6 ? port->ipv6 : port->ipv4, number, 0};
}

static int dial(struct app *app, const struct sheaf_endpoint *local,
                const struct sheaf_endpoint *remote, struct sheaf_socket **socket)
{
    int result = sheaf_socket_new(app->node->stack, SHEAF_TCP, socket);
    if (result < 0)
        return result;
    if (!set_options(app->world, *socket, app->app_plan.options))
        result = -ENOMEM;
    if (result == 0 && local->port)
        result = sheaf_bind(*socket, local);
    if (result == 0)
        result = sheaf_connect(*socket, remote);
    if (result < 0)
        sheaf_close(*socket);
    return result;
}

/* Returns whether the app is on its way. */
static bool open_from(struct app *app, const struct port *port, uint16_t remote_port)
{
    struct conversation *conversation = app->conversation;
    const struct conversation_plan *plan = &conversation->plan;
    const struct sheaf_endpoint local = endpoint_of(conversation, port, plan->client_port);
    const struct sheaf_endpoint remote = endpoint_of(conversation, port->peer, remote_port);
    struct sheaf_socket *socket = NULL;
    if (app->started)
        return true;
    const int result = dial(app, &local, &remote, &socket);
    if (result == 0) {
        if (app == &conversation->client)
            sheaf_socket_endpoints(socket, &conversation->client_end, NULL);
        app_start(app, socket);
        return true;
    }
    LOG(app->world, "%s cannot connect: %s", app->name, strerror(-result));
    /* The earlier connection from this port may still be closing. */
    const bool is_taken = plan->after && (result == -EADDRINUSE || result == -EADDRNOTAVAIL);
    const bool has_no_link = !port->link && (result == -ENETUNREACH || result == -EADDRNOTAVAIL);
    if (!is_taken && !has_no_link &&
        !(result == -ENOMEM && node_starved_since(app->node, app->world->now)))
        world_fail(app->world, "%s: connecting: %s", app->name, strerror(-result));
    return false;
}

static void begin(struct alarm *alarm)
{
    struct conversation *conversation = CONTAINER_OF(alarm, struct conversation, alarm);
    const struct conversation_plan *plan = &conversation->plan;
    conversation->started_at = conversation->world->now;
    if (!open_from(&conversation->client, plan->port,
                   plan->service ? plan->service->port : plan->client_port))
        alarm_set(conversation->world, alarm, OPEN_RETRY, begin);
    else if (!plan->service &&
             !open_from(&conversation->server, plan->port->peer, plan->client_port))
        conversation_break(conversation);
}

static void report(const struct app *app)
{
    if (app->in.request_count || app->out.request_count)
        world_fail(app->world, "%s: %u reads and %u writes never completed", app->name,
                   app->in.request_count, app->out.request_count);
    const struct list *lists[] = {&app->in.requests, &app->out.requests};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        LIST_EACH (entry, lists[i])
            request_free(CONTAINER_OF(entry, struct request, entry), 0);
    }
    LOG(app->world, "%s sent %" PRIu64 " of %" PRIu64 " and got %" PRIu64 "%s", app->name,
        app->out.bytes, app->app_plan.total, app->in.bytes,
        app->conversation->over ? "" : ", UNFINISHED");
}

static void finish(struct fixture *fixture)
{
    const struct conversation *conversation = CONTAINER_OF(fixture, struct conversation, fixture);
    report(&conversation->client);
    report(&conversation->server);
}

struct conversation *conversation_new(const struct conversation_plan *plan)
{
    struct world *world = plan->port->world;
    struct conversation *conversation = world_fixture(world, sizeof *conversation, finish);
    struct app *client = &conversation->client;
    struct app *server = &conversation->server;
    conversation->world = world;
    conversation->plan = *plan;
    app_init(client, conversation, plan->port->node, &plan->client);
    app_init(server, conversation, plan->port->peer->node, &plan->server);
    client->other = server;
    server->other = client;
    const unsigned number = (uint16_t)++world->unfinished;
    snprintf(client->name, sizeof client->name, "client %u", number);
    snprintf(server->name, sizeof server->name, "server %u", number);
    if (plan->service) {
        memcpy(server->app_plan.options, plan->service->options, sizeof server->app_plan.options);
        list_append(&plan->service->conversations, &conversation->entry);
    }
    if (plan->after)
        plan->after->successor = conversation;
    else
        alarm_set(world, &conversation->alarm, plan->delay, begin);
    return conversation;
}

static bool is_idle(const struct app *app)
{
    return !app->socket && !app->in.request_count && !app->out.request_count;
}

static void end(struct conversation *conversation)
{
    struct world *world = conversation->world;
    struct conversation *successor = conversation->successor;
    conversation->over = true;
    world->unfinished--;
    alarm_clear(world, &conversation->alarm);
    if (successor) {
        successor->plan.client_port = conversation->broken ? 0 : conversation->client_end.port;
        alarm_set(world, &successor->alarm, successor->plan.delay, begin);
    }
    if (conversation->plan.service)
        service_forget(conversation->plan.service, conversation);
}

void conversation_update(struct conversation *conversation)
{
    if (!conversation->over && conversation->client.closed && conversation->server.closed &&
        is_idle(&conversation->client) && is_idle(&conversation->server))
        end(conversation);
}

/* A reset can be lost, and then only an app that sends would ever find out. */
static void give_up(struct alarm *alarm)
{
    struct conversation *conversation = CONTAINER_OF(alarm, struct conversation, alarm);
    struct world *world = conversation->world;
    struct app *apps[] = {&conversation->client, &conversation->server};
    if (conversation->plan.service && !conversation->server.started)
        conversation->plan.service->has_abandoned_client = true;
    for (size_t i = 0; i < ARRAY_LENGTH(apps); i++) {
        struct app *app = apps[i];
        if (app->socket && app->other->aborted && !was_harmed(conversation) &&
            !app->other->out.ended)
            world_fail(world, "%s never learnt that its peer aborted", app->name);
        app_leave(app, true);
        app->closed = app->started = true;
    }
    world_note_progress(world);
    conversation_update(conversation);
}

static void schedule_failure_check(struct conversation *conversation,
                                   void (*then)(struct alarm *alarm))
{
    struct world *world = conversation->world;
    const uint64_t healing =
        world->heals_at == NEVER || world_healed(world) ? 0 : world->heals_at - world->now;
    alarm_set(world, &conversation->alarm, healing + GRIEF, then);
}

void conversation_break(struct conversation *conversation)
{
    if (conversation->broken || conversation->over)
        return;
    conversation->broken = true;
    schedule_failure_check(conversation, give_up);
}

/* Only an app that asked for a time-out gets one, and not before it is due. */
static bool may_have_timed_out(const struct app *app)
{
    const uint64_t *options = app->app_plan.options;
    uint64_t timeout = options[SHEAF_USER_TIMEOUT] ? options[SHEAF_USER_TIMEOUT] : NEVER;
    if (options[SHEAF_KEEPALIVE])
        timeout = MIN(timeout, options[SHEAF_KEEPALIVE] + options[SHEAF_KEEPALIVE_PROBES] *
                                                              options[SHEAF_KEEPALIVE_INTERVAL]);
    return was_harmed(app->conversation) &&
           app->world->now - app->conversation->started_at >= timeout;
}

/* If the ACK of a cookie is lost, nobody remembers a client that waits for the server to speak. */
static bool may_have_no_state(const struct conversation *conversation)
{
    const struct app *client = &conversation->client;
    return !conversation->world->ending && !conversation->server.started && !client->out.bytes &&
           !client->out.ended && !client->closed &&
           node_counter(conversation->server.node, "tcp_cookies_sent");
}

/* With a user timeout, an app's stack can time out after it has closed, and nobody is told. */
static bool may_have_vanished(const struct app *app)
{
    return app->closed && may_have_timed_out(app);
}

static void check_for_silence(struct alarm *alarm)
{
    struct conversation *conversation = CONTAINER_OF(alarm, struct conversation, alarm);
    if (may_have_no_state(conversation) || may_have_vanished(&conversation->client) ||
        may_have_vanished(&conversation->server)) {
        conversation->broken = true;
        give_up(alarm);
    }
}

void conversation_watch(struct conversation *conversation)
{
    if (!conversation->broken)
        schedule_failure_check(conversation, check_for_silence);
}

/* Without memory for TIME-WAIT, a stack answers a repeated FIN with a reset. */
static bool has_forgotten(const struct app *app)
{
    const struct app *other = app->other;
    return (app->closed || app->finished) && (other->closed || other->out.ended) &&
           node_starved_since(app->node, app->conversation->started_at);
}

bool conversation_allows(const struct conversation *conversation, const struct app *app, int error)
{
    const struct world *world = conversation->world;
    const struct app *other = app->other;
    if (error == app->error || (app->error && error == -EPIPE))
        return true;
    switch (-error) {
    case ECONNABORTED:
    case ECANCELED:
        return app->aborted || world->ending || (app->closed && conversation->broken);
    case ECONNRESET:
    case EPIPE:
        if (has_forgotten(other) || may_have_no_state(conversation))
            return true;
        /* fall through */
    case ECONNREFUSED:
        /* A peer with a user timeout may have timed out, and its app not know yet, or any more. */
        return conversation->broken || world->ending || may_have_timed_out(other);
    case ETIMEDOUT:
        return may_have_timed_out(app);
    case EHOSTUNREACH:
        return (was_harmed(conversation) && !app->connected) || may_have_timed_out(app);
    case EADDRNOTAVAIL:
        return app_port(app)->was_closed && may_have_timed_out(app);
    default:
        return false;
    }
}
