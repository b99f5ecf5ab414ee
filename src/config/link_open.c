#include "config/link_open.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/links.h"
#include "api/stack.h"
#include "config/linger_link.h"
#include "config/ring_server.h"
#include "drivers/loopback/loopback.h"
#include "drivers/stream/stream.h"
#include "drivers/tap/tap.h"
#include "drivers/vhost/vhost.h"

static void free_environment(struct loop_handle *handle)
{
    list_remove(&handle->node);
    free(CONTAINER_OF(handle, struct link_environment, handle));
}

struct link_environment *link_environment_of(struct sheaf_loop *loop)
{
    if (loop->link_state)
        return CONTAINER_OF(loop->link_state, struct link_environment, handle);
    struct link_environment *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    /* A subloop has its runner's services, and grants of its own. */
    if (loop->runner->link_state)
        *made = *CONTAINER_OF(loop->runner->link_state, struct link_environment, handle);
    grant_table_init(&made->grants, GRANT_PAGES_MAX);
    made->handle.free = free_environment;
    list_append(&loop->handles, &made->handle.node);
    loop->link_state = &made->handle;
    return made;
}

int link_find_capture(struct sheaf_loop *loop, const struct spec *spec, bool bare_ip,
                      struct link_capture **capture, struct sheaf_error *error)
{
    const struct link_environment *environment = link_environment_of(loop);
    *capture = NULL;
    if (environment && environment->captures)
        return environment->captures->find(environment->captures, spec->capture, bare_ip, capture,
                                           error);
    if (!spec->capture[0])
        return 0;
    return error_set(error, -EINVAL,
                     "link option pcap works only in the sheaf command, since the library "
                     "writes no capture files; drop it");
}

struct ring_settings link_ring_settings(const struct spec *spec)
{
    return (struct ring_settings){
        .path = spec->name,
        .listen = spec->listen,
        .receive_copy = spec->receive_copy || spec->standard,
        .page_slots = spec->standard,
    };
}

static int open_driver(const struct spec *spec, struct pool *pool, struct sheaf_loop *loop,
                       struct link_queue **link, struct sheaf_error *error)
{
    struct poller *poller = loop->poller;
    struct link_environment *shared = link_environment_of(loop);
    if (!shared)
        return error_set(error, -ENOMEM, "there is no memory for a link");
    const struct unix_connector_settings socket = {.path = spec->name, .connects = spec->connect};
    const struct xen_settings xen = {spec->kind == SPEC_XEN_BACK, spec->number,
                                     spec->has_guest_mac ? &spec->guest_mac : NULL,
                                     &spec->settings};
    if (spec_is_xen(spec))
        return shared->open_xen ? shared->open_xen(pool, poller, &xen, link, error)
                                : error_set(error, -ENOTSUP,
                                            "only the sheaf command has xen- links; run 'sheaf "
                                            "switch' with this one, and join it by a ring link");
    if (spec->kind == SPEC_VHOST)
        return vhost_link_open(pool, poller, shared->guard, &socket, &spec->settings, link, error);
    if (spec->kind == SPEC_STREAM)
        return stream_link_open(pool, poller, &socket, &spec->settings, link, error);
    if (spec->kind == SPEC_LOOP)
        return loopback_link_open(pool, &spec->settings, link) < 0
                   ? error_set(error, -ENOMEM, "there is no memory for a loop link")
                   : 0;
    const struct tap_settings tap = {spec->name, spec->kind == SPEC_TUN,
                                     spec->handed_over ? &spec->handover : NULL, spec->tap_queue};
    if (spec->kind != SPEC_RING)
        return tap_link_open(pool, poller, &tap, &spec->settings, link, error);
    struct ring_settings ring = link_ring_settings(spec);
    ring.grants = &shared->grants;
    return ring_link_open(pool, poller, &ring, &spec->settings, link, error);
}

int link_explain(struct sheaf_error *error, int result, const char *action, const char *object)
{
    const char *cause = strerror(-result);
    if (result == -ENOMEM)
        cause = "out of memory; raise the stack's memory limit";
    else if (result == -ENOSPC)
        cause = "the stack has reached its limit for these; remove one";
    else if (result == -EEXIST || result == -EADDRINUSE)
        cause = "the stack has it already; choose another";
    else if (result == -EINVAL || result == -EADDRNOTAVAIL)
        cause = "this link cannot use it; choose the address of a single host";
    return error_set(error, result, "cannot %s %s: %s", action, object, cause);
}

int link_configure(struct sheaf_link *link, const struct spec *spec, struct sheaf_error *error)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < spec->address_count; i++) {
        const struct spec_address *entry = &spec->addresses[i];
        const int result = sheaf_link_add_address(link, &entry->address, entry->prefix_length);
        if (result < 0)
            return link_explain(error, result, "add the address",
                                sheaf_address_format(&entry->address, text));
    }
    for (size_t i = 0; i < spec->gateway_count; i++) {
        const int result = sheaf_link_set_gateway(link, &spec->gateways[i]);
        sheaf_address_format(&spec->gateways[i], text);
        if (result == -ENETUNREACH)
            return error_set(error, -EINVAL,
                             "the gateway %s is in none of this link's networks; "
                             "add an addr= whose prefix covers it",
                             text);
        if (result < 0)
            return link_explain(error, result, "set the gateway", text);
    }
    return 0;
}

int link_attach(struct sheaf_stack *stack, struct link_queue *driver, const struct spec *spec,
                struct sheaf_link **link, struct sheaf_error *error)
{
    struct sheaf_link *attached = NULL;
    int result = spec_is_impaired(spec) ? stack_link_impair(driver, &spec->impairment) : 0;
    if (result < 0)
        return link_explain(error, result, "impair the link", spec->name);
    result = stack_attach(stack, driver, &attached);
    if (result == -EEXIST)
        return error_set(error, -EINVAL, "a stack takes one loop link; leave the second out");
    if (result < 0)
        return link_explain(error, result, "add the link", spec->name);
    char name[LINK_NAME_SIZE];
    spec_label(spec, name);
    stack_link_set_name(attached, name);
    struct link_capture *capture = NULL;
    result = link_find_capture(loop_of_stack(stack), spec, stack_link_status(attached).bare_ip,
                               &capture, error);
    stack_link_set_capture(attached, capture);
    if (result < 0)
        sheaf_link_close(attached);
    else
        *link = attached;
    return result;
}

int link_open_vhost_queue(struct sheaf_stack *stack, const struct sheaf_link *first,
                          struct sheaf_link **link)
{
    struct link_queue *driver =
        vhost_link_add(stack_link(first), stack_pool(stack), loop_of_stack(stack)->poller);
    const int result = driver ? stack_attach(stack, driver, link) : -ENOMEM;
    if (result < 0)
        return result;
    stack_link_set_name(*link, stack_link_status(first).name);
    stack_link_set_capture(*link, stack_link_capture(first));
    return 0;
}

void link_number(struct sheaf_link *link, uint64_t number)
{
    char name[LINK_NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s#%" PRIu64, (int)(sizeof name - sizeof "#4294967295"),
                   stack_link_status(link).name, number);
    stack_link_set_name(link, name);
}

int link_open_bare(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                   struct sheaf_error *error)
{
    struct sheaf_loop *loop = loop_of_stack(stack);
    if (!loop)
        return error_set(error, -ENOTSUP,
                         "this stack has no loop; make it with sheaf_loop_new_stack()");
    struct link_queue *driver = NULL;
    stack_update_time(stack);
    if (spec->kind == SPEC_RING && spec->listen)
        return ring_server_open(stack, spec, link, error);
    const int result = open_driver(spec, stack_pool(stack), loop, &driver, error);
    return driver ? link_attach(stack, driver, spec, link, error) : result;
}

int sheaf_link_open(struct sheaf_stack *stack, const char *spec, struct sheaf_link **link,
                    struct sheaf_error *error)
{
    struct sheaf_error ignored;
    error = error ? error : &ignored;
    *error = (struct sheaf_error){0};
    struct spec parsed;
    struct sheaf_link *attached = NULL;
    int result = spec_parse(spec, &parsed, error);
    struct link_queue *shared = result == 0 ? linger_link_open(stack, &parsed) : NULL;
    if (shared)
        result = link_attach(stack, shared, &parsed, &attached, error);
    else if (result == 0)
        result = link_open_bare(stack, &parsed, &attached, error);
    if (result == 0)
        result = link_configure(attached, &parsed, error);
    if (result < 0)
        sheaf_link_close(attached);
    else
        *link = attached;
    return result;
}
