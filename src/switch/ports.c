/* Opens a switch's links as its ports, and reports their state. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/switch.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "switch/switch.h"
#include "wire/ethernet.h"

struct network {
    struct sheaf_link *link; /* a bridge, or else the link of the network's one port */
    bool is_bridge;
    uint32_t reported_mtu;
};

/* One --link, which gives one port, or as a listening ring one for each frontend. */
struct link_option {
    struct switch_ports *owner;
    struct spec spec;
    struct network own; /* unused on a bridge, except in its first option */
    struct network *network;
    struct ring_listener *listener; /* or NULL */
    uint64_t frontend_count;        /* ever */
};

struct port {
    struct list_node node;
    const struct link_option *option;
    struct sheaf_link *link;
    bool is_reported_down;
    bool is_connecting; /* a frontend that has never been up, and so retries if it fails */
};

struct switch_ports {
    struct session *session;
    bool is_router;
    struct mac_address bridge_mac; /* zeros for a random one */
    bool mtus_may_differ;          /* from those that were reported */
    struct list ports;
    size_t option_count;
    struct link_option options[];
};

static const char *name_of(const struct sheaf_link *link)
{
    return stack_link_status(link).name;
}

static int out_of_memory(struct sheaf_error *error)
{
    return error_set(error, -ENOMEM, "there is not enough memory; give fewer links");
}

/* ---- Ports ---- */

static void on_link_change(struct sheaf_link *link, const char *reason, void *context)
{
    struct port *port = context;
    if (reason == NULL) {
        log_rate_limited("link %s is up, with an MTU of %" PRIu32, name_of(link),
                         stack_link_status(link).mtu);
        port->is_connecting = false;
    } else if (!port->is_reported_down) {
        char what[LINK_NAME_SIZE + sizeof "link  is down"];
        snprintf(what, sizeof what, "link %s is down", name_of(link));
        if (port->is_connecting)
            log_once(what, reason);
        else
            log_rate_limited("%s: %s", what, reason);
    }
    port->is_reported_down = reason != NULL;
    port->option->owner->mtus_may_differ = true;
}

static struct port *port_new(const struct link_option *option)
{
    struct port *port = calloc(1, sizeof *port);
    if (port != NULL) {
        port->option = option;
        list_append(&option->owner->ports, &port->node);
    }
    return port;
}

/* Its link is open, and is of a kind that a bridge takes. */
static void port_start(struct port *port)
{
    struct network *network = port->option->network;
    sheaf_link_watch(port->link, on_link_change, port);
    port->option->owner->mtus_may_differ = true;
    if (network->is_bridge)
        (void)stack_bridge_join(network->link, port->link);
    else
        network->link = port->link;
}

static void port_close(struct port *port)
{
    port->option->owner->mtus_may_differ = true;
    sheaf_link_close(port->link);
    list_remove(&port->node);
    free(port);
}

/* ---- The frontends of a listening ring ---- */

static void on_frontend_refused(void *context, const char *reason)
{
    (void)context;
    log_once("refused a frontend", reason);
}

static void on_frontend_connect(void *context, struct ring_client *client)
{
    struct link_option *option = context;
    struct sheaf_error error;
    struct port *port = port_new(option);
    if (port == NULL)
        return;
    port->is_connecting = true;
    if (ring_client_accept(client, option->owner->session->stack, port, &port->link, &error) < 0) {
        on_frontend_refused(NULL, error.text);
        port_close(port);
        return;
    }
    link_number(port->link, ++option->frontend_count);
    port_start(port);
}

static void on_frontend_gone(void *context, struct sheaf_link *link, const char *reason)
{
    on_link_change(link, reason, context);
    port_close(context);
}

/* ---- Opening ---- */

static int open_link(struct link_option *option, struct sheaf_error *error)
{
    static const struct listener_calls calls = {on_frontend_connect, on_frontend_gone,
                                                on_frontend_refused};
    const struct session *session = option->owner->session;
    if (option->spec.listen)
        return ring_listener_open(session->loop, &option->spec, &calls, option, &option->listener,
                                  error);
    struct port *port = port_new(option);
    if (port == NULL)
        return out_of_memory(error);
    const int result = link_open_bare(session->stack, &option->spec, &port->link, error);
    if (result == 0)
        port_start(port);
    return result;
}

static int open_option(struct switch_ports *ports, struct link_option *option)
{
    struct sheaf_error *error = &ports->session->error;
    struct network *network = ports->is_router ? &option->own : &ports->options[0].own;
    option->network = network;
    if (network->link == NULL && (!ports->is_router || option->spec.listen)) {
        char name[LINK_NAME_SIZE] = "bridge";
        const struct mac_address *mac =
            ports->is_router ? &option->spec.settings.mac : &ports->bridge_mac;
        if (stack_add_bridge(ports->session->stack, mac, &network->link) < 0)
            return out_of_memory(error);
        if (ports->is_router)
            spec_label(&option->spec, name);
        network->is_bridge = true;
        stack_link_set_name(network->link, name);
    }
    return open_link(option, error);
}

/* Returns NULL, or what is wrong with the link as a port of this switch. */
static const char *check_spec(const struct switch_ports *ports, const struct spec *spec)
{
    if (spec->kind == SPEC_LOOP)
        return "is a loopback link, which leads nowhere and cannot be a port; leave it out";
    if (ports->is_router)
        return spec->address_count > 0 ? NULL
                                       : "has no address, which a router needs on each link; "
                                         "add one, such as addr=192.0.2.1/24";
    if (spec->kind == SPEC_TUN)
        return "carries no Ethernet, so it cannot be bridged; use a TAP, or add --route";
    return ports->option_count > 1 || spec->listen
               ? NULL
               : "has nothing to be bridged to; add another --link";
}

int switch_ports_open(struct session *session, const struct switch_settings *settings,
                      struct switch_ports **ports)
{
    struct sheaf_error *error = &session->error;
    struct switch_ports *made =
        calloc(1, sizeof *made + settings->link_count * sizeof made->options[0]);
    if (made == NULL)
        return out_of_memory(error);
    *ports = made;
    made->session = session;
    made->is_router = settings->is_router;
    made->option_count = settings->link_count;
    list_init(&made->ports);
    for (size_t i = 0; i < made->option_count; i++) {
        struct spec *spec = &made->options[i].spec;
        made->options[i].owner = made;
        const int result = spec_parse(settings->links[i], spec, error);
        if (result < 0)
            return result;
        char label[LINK_NAME_SIZE];
        const char *problem = check_spec(made, spec);
        spec_label(spec, label);
        if (problem != NULL)
            return error_set(error, -EINVAL, "link %s %s", label, problem);
        if (made->is_router || mac_is_zero(&spec->settings.mac))
            continue;
        if (!mac_is_zero(&made->bridge_mac))
            return error_set(error, -EINVAL,
                             "a bridge has one Ethernet address; give mac= on one link only");
        made->bridge_mac = spec->settings.mac;
    }
    int result =
        stack_start_switching(session->stack, made->is_router) < 0 ? out_of_memory(error) : 0;
    for (size_t i = 0; i < made->option_count && result == 0; i++)
        result = open_option(made, &made->options[i]);
    for (size_t i = 0; i < made->option_count && result == 0; i++)
        result = link_configure(made->options[i].network->link, &made->options[i].spec, error);
    return result;
}

void switch_ports_close(struct switch_ports *ports)
{
    if (ports == NULL)
        return;
    for (size_t i = 0; i < ports->option_count; i++)
        ring_listener_close(ports->options[i].listener);
    LIST_EACH (node, &ports->ports)
        port_close(CONTAINER_OF(node, struct port, node));
    free(ports);
}

void switch_ports_report_mtus(struct switch_ports *ports)
{
    if (!ports->mtus_may_differ)
        return;
    ports->mtus_may_differ = false;
    LIST_EACH (node, &ports->ports) {
        const struct port *port = CONTAINER_OF(node, struct port, node);
        struct network *network = port->option->network;
        const struct link_status link = stack_link_status(port->link);
        if (!network->is_bridge || !link.up || link.mtu == network->reported_mtu ||
            link.mtu != stack_bridge_mtu(network->link))
            continue;
        network->reported_mtu = link.mtu;
        log_rate_limited("%s carries an MTU of %" PRIu32 ", its smallest port's (%s)",
                         ports->is_router ? name_of(network->link) : "the bridge", link.mtu,
                         link.name);
    }
}

struct sheaf_link *switch_ports_find(const struct switch_ports *ports, const char *name)
{
    for (size_t i = 0; i < ports->option_count; i++) {
        const char *label = name_of(ports->options[i].network->link);
        if (strcmp(label, name) == 0 || strcmp(label + strcspn(label, ":") + 1, name) == 0)
            return ports->options[i].network->link;
    }
    return NULL;
}
