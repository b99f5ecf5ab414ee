#include "config/ring_server.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/multipoint.h"
#include "api/stack.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "drivers/netif/memfd_grants.h"

#define FRONTENDS_MAX 1000
#define LOG_INTERVAL (10 * SECOND)

#define NO_MEMORY "the backend has no memory for another link"

struct ring_server {
    struct multipoint_owner owner;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct ring_listener *listener;
    uint64_t frontend_count; /* ever */
    uint64_t next_log;
    struct data_memfd next_data; /* so that a program can fill buffers before a frontend comes */
};

static struct ring_server *server_of(struct multipoint_owner *owner)
{
    return CONTAINER_OF(owner, struct ring_server, owner);
}

/* The frontend is told too, but keeps trying, and may be a program that does not show the reason.
 */
static void log_refusal(void *context, const char *reason)
{
    struct ring_server *server = context;
    struct sheaf_loop *loop = loop_of_stack(server->stack);
    const struct link_environment *environment = link_environment_of(loop);
    if (!environment || !environment->log || loop_now(loop) < server->next_log)
        return;
    server->next_log = loop_now(loop) + LOG_INTERVAL;
    char what[LINK_NAME_SIZE + sizeof "link  refused a client"];
    (void)snprintf(what, sizeof what, "link %s refused a client",
                   stack_link_status(server->link).name);
    environment->log(what, reason);
}

static void refuse(struct multipoint_owner *owner, struct link_queue *port,
                   enum multipoint_refusal why, const struct ip_address *address)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE] = "";
    char reason[LINK_REASON_SIZE];
    if (address) {
        const struct sheaf_address own = address_from_ip(*address);
        sheaf_address_format(&own, text);
    }
    if (why == PORT_BUFFERS_SHARED)
        (void)snprintf(reason, sizeof reason, NO_MEMORY);
    else if (why == PORT_MAC_TAKEN)
        (void)snprintf(reason, sizeof reason,
                       "another client has this MAC address; change or drop mac=");
    else
        (void)snprintf(reason, sizeof reason, "%s has the address %s; choose another addr=",
                       why == PORT_OUR_ADDRESS ? "the listener" : "another client", text);
    ring_link_disconnect(port, reason);
    log_refusal(server_of(owner), reason);
}

/* A failure is reported when a frontend needs the memory. */
static struct region *next_region(struct multipoint_owner *owner)
{
    struct ring_server *server = server_of(owner);
    (void)data_memfd_refresh(&server->next_data, stack_pool(server->stack));
    return server->next_data.region;
}

static void destroy(struct multipoint_owner *owner)
{
    struct ring_server *server = server_of(owner);
    ring_listener_close(server->listener);
    data_memfd_close(&server->next_data);
    free(server);
}

static void on_arrival(void *context, struct ring_client *client)
{
    struct ring_server *server = context;
    struct sheaf_link *port = NULL;
    struct sheaf_error error;
    /* What is left of the memory is for the frontends that are there. */
    if (stack_next_port(server->link, NULL) && memory_is_tight(stack_memory(server->stack))) {
        ring_client_refuse(client, NO_MEMORY);
        log_refusal(server, NO_MEMORY);
        return;
    }
    ring_client_use_memory(client, &server->next_data);
    if (ring_client_accept(client, server->stack, NULL, &port, &error) < 0) {
        log_refusal(server, error.text);
        return;
    }
    link_number(port, ++server->frontend_count);
    if (stack_multipoint_join(server->link, port) < 0)
        sheaf_link_close(port);
}

static void on_departure(void *context, struct sheaf_link *port, const char *reason)
{
    (void)context;
    (void)reason;
    sheaf_link_close(port);
}

int ring_server_open(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                     struct sheaf_error *error)
{
    static const struct multipoint_calls calls = {refuse, ring_link_make_private, next_region,
                                                  destroy};
    static const struct listener_calls listener_calls = {
        .arrived = on_arrival, .departed = on_departure, .refused = log_refusal};
    struct ring_server *server = malloc(sizeof *server);
    if (!server)
        return error_set(error, -ENOMEM, "there is no memory to listen on %s", spec->name);
    *server = (struct ring_server){.owner.calls = &calls, .stack = stack};
    int result = data_memfd_refresh(&server->next_data, stack_pool(stack));
    if (result < 0)
        ring_explain_no_memory(error, result, spec->name);
    else
        result = ring_listener_open(loop_of_stack(stack), spec, &listener_calls, server,
                                    &server->listener, error);
    if (result < 0) {
        destroy(&server->owner);
        return result;
    }
    ring_listener_set_limit(server->listener, FRONTENDS_MAX);
    result = stack_add_multipoint(stack, &spec->settings, &server->owner,
                                  "waiting for a frontend to connect", link);
    if (result < 0)
        return link_explain(error, result, "add the link", spec->name);
    char name[LINK_NAME_SIZE];
    spec_label(spec, name);
    stack_link_set_name(*link, name);
    server->link = *link;
    return 0;
}
