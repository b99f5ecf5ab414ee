/*
 * A switch's links. A network is what has addresses: on a bridge there is one, which holds every
 * port. On a router each link is one, and a listening ring is a bridge of its frontends.
 */
#include "switch/ports.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/switch.h"
#include "config/link_open.h"
#include "config/ring_listener.h"
#include "wire/ethernet.h"

struct network {
    struct list_node node;
    struct sheaf_link *link;
    bool is_bridge;
    uint32_t told_mtu;
};

struct port {
    struct list_node node;
    struct switch_ports *ports;
    const struct network *network;
    struct sheaf_link *link;
    bool is_down;     /* as far as the user knows */
    bool is_unproven; /* a frontend that has not come up, and so calls again if it fails */
};

struct listener {
    struct list_node node;
    struct switch_ports *ports;
    const struct network *network;
    struct ring_listener *ring;
    uint64_t arrivals;
};

static const char *name_of(const struct sheaf_link *link)
{
    return stack_link_status(link).name;
}

static int out_of_memory(struct failure *failure)
{
    return error_set(failure, -ENOMEM, "out of memory; give fewer links");
}

/* ---- Ports ---- */

static void on_link(struct sheaf_link *link, const char *reason, void *context)
{
    struct port *port = context;
    struct sheaf_link_info info = {.size = sizeof info};
    sheaf_link_info(link, &info);
    if (reason == NULL) {
        log_rate_limited("link %s is up, with an MTU of %" PRIu32, name_of(link), info.mtu);
        port->is_unproven = false;
    } else if (!port->is_down) {
        char what[LINK_NAME_SIZE + sizeof "link  is down"];
        snprintf(what, sizeof what, "link %s is down", name_of(link));
        if (port->is_unproven)
            log_once(what, reason);
        else
            log_rate_limited("%s: %s", what, reason);
    }
    port->is_down = reason != NULL;
    port->ports->changed = true;
}

static void close_port(struct port *port)
{
    port->ports->changed = true;
    sheaf_link_close(port->link);
    list_remove(&port->node);
    free(port);
}

static struct port *port_new(struct switch_ports *ports, const struct network *network)
{
    struct port *port = calloc(1, sizeof *port);
    if (port != NULL) {
        *port = (struct port){.ports = ports, .network = network};
        list_append(&ports->ports, &port->node);
    }
    return port;
}

static int start_port(struct port *port, struct failure *failure)
{
    sheaf_link_watch(port->link, on_link, port);
    port->ports->changed = true;
    if (port->network->is_bridge && stack_bridge_join(port->network->link, port->link) < 0)
        return out_of_memory(failure);
    return 0;
}

static void on_refusal(void *context, const char *reason)
{
    (void)context;
    log_once("refused a frontend", reason);
}

static void on_arrival(void *context, struct ring_client *ring_client)
{
    struct listener *listener = context;
    struct sheaf_stack *stack = listener->ports->session->stack;
    struct failure failure;
    struct port *port = port_new(listener->ports, listener->network);
    if (port == NULL)
        return;
    port->is_unproven = true;
    int result = ring_client_accept(ring_client, stack, port, &port->link, &failure);
    if (result == 0) {
        char name[LINK_NAME_SIZE];
        snprintf(name, sizeof name, "%.*s#%" PRIu64, (int)(sizeof name - sizeof "#4294967295"),
                 name_of(port->link), ++listener->arrivals);
        stack_link_set_name(port->link, name);
        result = start_port(port, &failure);
    }
    if (result < 0) {
        on_refusal(NULL, failure.text);
        close_port(port);
    }
}

static void on_departure(void *context, struct sheaf_link *link, const char *reason)
{
    on_link(link, reason, context);
    close_port(context);
}

static int listen_for_ports(struct switch_ports *ports, const struct network *network,
                            const struct spec *spec, struct failure *failure)
{
    static const struct listener_calls calls = {on_arrival, on_departure, on_refusal};
    struct listener *listener = calloc(1, sizeof *listener);
    if (listener == NULL)
        return out_of_memory(failure);
    *listener = (struct listener){.ports = ports, .network = network};
    list_append(&ports->listeners, &listener->node);
    return ring_listener_open(ports->session->loop, spec, &calls, listener, &listener->ring,
                              failure);
}

/* ---- Networks ---- */

/* NULL without memory. A network that is no bridge gets its link from its one port. */
static struct network *network_new(struct switch_ports *ports, const struct mac_address *bridge_mac)
{
    struct network *network = calloc(1, sizeof *network);
    if (network == NULL)
        return NULL;
    list_append(&ports->networks, &network->node);
    network->is_bridge = bridge_mac != NULL;
    if (bridge_mac != NULL &&
        stack_add_bridge(ports->session->stack, bridge_mac, &network->link) < 0)
        return NULL;
    return network;
}

static int open_link(struct switch_ports *ports, struct network *network, const struct spec *spec,
                     struct failure *failure)
{
    if (spec->listen)
        return listen_for_ports(ports, network, spec, failure);
    struct port *port = port_new(ports, network);
    if (port == NULL)
        return out_of_memory(failure);
    const int result = link_open_bare(ports->session->stack, spec, &port->link, failure);
    if (result < 0)
        return result;
    if (!network->is_bridge)
        network->link = port->link;
    return start_port(port, failure);
}

static int open_router(struct switch_ports *ports, const struct spec *specs, size_t count,
                       struct failure *failure)
{
    int result = 0;
    for (const struct spec *spec = specs; spec < specs + count && result == 0; spec++) {
        struct network *network = network_new(ports, spec->listen ? &spec->settings.mac : NULL);
        if (network == NULL)
            return out_of_memory(failure);
        if (network->is_bridge) {
            char name[LINK_NAME_SIZE];
            spec_label(spec, name);
            stack_link_set_name(network->link, name);
        }
        result = open_link(ports, network, spec, failure);
        if (result == 0)
            result = link_configure(network->link, spec, failure);
    }
    return result;
}

static int open_bridge(struct switch_ports *ports, const struct spec *specs, size_t count,
                       struct failure *failure)
{
    struct mac_address mac = {{0}};
    for (const struct spec *spec = specs; spec < specs + count; spec++) {
        if (mac_is_zero(&spec->settings.mac))
            continue;
        if (!mac_is_zero(&mac))
            return error_set(failure, -EINVAL,
                             "a bridge has one Ethernet address; give mac= on one link only");
        mac = spec->settings.mac;
    }
    struct network *network = network_new(ports, &mac);
    if (network == NULL)
        return out_of_memory(failure);
    stack_link_set_name(network->link, "bridge");
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = open_link(ports, network, &specs[i], failure);
    for (size_t i = 0; i < count && result == 0; i++)
        result = link_configure(network->link, &specs[i], failure);
    return result;
}

static const char *find_objection(const struct switch_ports *ports, const struct spec *spec,
                                  size_t count)
{
    if (spec->kind == SPEC_LOOP)
        return "leads nowhere, so it cannot be a port; leave it out";
    if (ports->routes)
        return spec->address_count > 0 ? NULL
                                       : "has no address, which a router needs on each link; "
                                         "add one, such as addr=192.0.2.1/24";
    if (spec->kind == SPEC_TUN)
        return "carries no Ethernet, so it cannot be bridged; use a TAP, or add --route";
    return count > 1 || spec->listen ? NULL : "has nothing to be bridged to; add another --link";
}

static int open_all(struct switch_ports *ports, const char *const *texts, struct spec *specs,
                    size_t count, struct failure *failure)
{
    for (size_t i = 0; i < count; i++) {
        const int result = spec_parse(texts[i], &specs[i], failure);
        if (result < 0)
            return result;
        char label[LINK_NAME_SIZE];
        const char *objection = find_objection(ports, &specs[i], count);
        spec_label(&specs[i], label);
        if (objection != NULL)
            return error_set(failure, -EINVAL, "link %s %s", label, objection);
    }
    if (stack_start_switching(ports->session->stack, ports->routes) < 0)
        return out_of_memory(failure);
    return (ports->routes ? open_router : open_bridge)(ports, specs, count, failure);
}

void ports_init(struct switch_ports *ports, struct session *session, bool routes)
{
    *ports = (struct switch_ports){.session = session, .routes = routes};
    list_init(&ports->networks);
    list_init(&ports->listeners);
    list_init(&ports->ports);
}

enum status ports_open(struct switch_ports *ports, const char *const *specs, size_t count)
{
    struct failure failure;
    struct spec *parsed = calloc(count, sizeof *parsed);
    const int result =
        parsed != NULL ? open_all(ports, specs, parsed, count, &failure) : out_of_memory(&failure);
    free(parsed);
    if (result == 0)
        return STATUS_DONE;
    fail_with(&ports->session->error, "%s", failure.text);
    return result == -EINVAL ? STATUS_USAGE : STATUS_FAILED;
}

/* The bridges go with the stack. */
void ports_close(struct switch_ports *ports)
{
    LIST_EACH (node, &ports->listeners) {
        struct listener *listener = CONTAINER_OF(node, struct listener, node);
        ring_listener_close(listener->ring);
        free(listener);
    }
    LIST_EACH (node, &ports->ports)
        close_port(CONTAINER_OF(node, struct port, node));
    LIST_EACH (node, &ports->networks)
        free(CONTAINER_OF(node, struct network, node));
}

static void tell_mtu(const struct switch_ports *ports, struct network *network)
{
    const uint32_t mtu = stack_bridge_mtu(network->link);
    LIST_EACH (node, &ports->ports) {
        const struct port *port = CONTAINER_OF(node, struct port, node);
        const struct link_status link = stack_link_status(port->link);
        if (mtu == network->told_mtu)
            return;
        if (port->network == network && link.up && link.mtu == mtu) {
            log_rate_limited("%s carries an MTU of %" PRIu32 ", its smallest port's (%s)",
                             ports->routes ? name_of(network->link) : "the bridge", mtu, link.name);
            network->told_mtu = mtu;
        }
    }
}

void ports_tell_mtus(struct switch_ports *ports)
{
    if (!ports->changed)
        return;
    ports->changed = false;
    LIST_EACH (node, &ports->networks) {
        struct network *network = CONTAINER_OF(node, struct network, node);
        if (network->is_bridge)
            tell_mtu(ports, network);
    }
}

struct sheaf_link *ports_find(const struct switch_ports *ports, const char *name)
{
    LIST_EACH (node, &ports->networks) {
        struct sheaf_link *link = CONTAINER_OF(node, struct network, node)->link;
        const char *label = name_of(link);
        if (strcmp(label, name) == 0 || strcmp(label + strcspn(label, ":") + 1, name) == 0)
            return link;
    }
    return NULL;
}
