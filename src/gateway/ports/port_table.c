#include "gateway/ports/port_table.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/ports/published_port.h"

static void port_free(struct port *port)
{
    port_close(port);
    list_remove(&port->node);
    port->ports->count--;
    free(port);
}

static int add_port(struct ports *ports, const struct port_mapping *range, uint16_t index,
                    struct sheaf_error *error)
{
    struct port *port = calloc(1, sizeof *port);
    if (!port)
        return error_set(error, -ENOMEM,
                         "cannot publish another port: out of memory; publish fewer ports");
    port->ports = ports;
    port->id = ports->last_id + 1 + index;
    port->mapping = *range;
    port->mapping.host_port += index;
    port->mapping.guest_port += index;
    port->mapping.count = 1;
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        port->listeners[i] = (struct port_socket){.port = port, .fd = -1};
    list_append(&ports->all, &port->node);
    ports->count++;
    return port_open(port, error);
}

static void remove_after(struct ports *ports, int64_t id)
{
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        if (port->id > id)
            port_free(port);
    }
}

int64_t ports_add(struct ports *ports, const struct port_mapping *mapping,
                  struct sheaf_error *error)
{
    const struct gateway_settings *settings = &ports->gateway->settings;
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    if (mapping->guest_number >= settings->guest_limit)
        return error_set(
            error, -ENXIO,
            "cannot publish port %u: there is no guest %s; name a guest that has a link",
            mapping->host_port,
            network_name_guest(&settings->network, mapping->guest_number, text));
    const enum family family = mapping->on_loopback ? FAMILY_IPV4 : family_of(&mapping->address);
    if (!network_serves(&settings->network, family))
        return error_set(error, -EAFNOSUPPORT,
                         "cannot publish port %u: the guest has no %s; give an address of the "
                         "other family",
                         mapping->host_port, family_name(family));
    if (ports->count + mapping->count > PORTS_MAX)
        return error_set(error, -ENOSPC, "too many published ports; give at most %d", PORTS_MAX);
    for (uint16_t index = 0; index < mapping->count; index++) {
        const int result = add_port(ports, mapping, index, error);
        if (result < 0) {
            remove_after(ports, ports->last_id);
            return result;
        }
    }
    const int64_t first = ports->last_id + 1;
    ports->last_id += mapping->count;
    return first;
}

int gateway_forward_ports(struct gateway *gateway, const struct port_mapping *mapping,
                          struct sheaf_error *error)
{
    return ports_add(gateway->ports, mapping, error) < 0 ? -EIO : 0;
}

bool ports_remove(struct ports *ports, int64_t id)
{
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        if (port->id == id) {
            port_free(port);
            return true;
        }
    }
    return false;
}

void ports_follow_guest(struct ports *ports, unsigned number)
{
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        if (port->mapping.guest_number == number)
            port_follow_guest(port);
    }
}

/* A recreated interface has another index, and a socket cannot be bound to a second one. */
static void follow_interfaces(struct host_observer *observer)
{
    const struct ports *ports = CONTAINER_OF(observer, struct ports, observer);
    const char *name = "";
    unsigned device = 0;
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        struct sheaf_error error;
        if (!port->mapping.device)
            continue;
        if (strcmp(name, port->mapping.interface) != 0)
            device = host_network_find_device(ports->gateway, port->mapping.interface);
        name = port->mapping.interface;
        if (!device || device == port->mapping.device)
            continue;
        port_close(port);
        const unsigned old = port->mapping.device;
        port->mapping.device = device;
        /* Its address may come only with a later change. */
        const int result = port_open(port, &error);
        if (result < 0)
            port->mapping.device = old;
        if (result < 0 && result != -EADDRNOTAVAIL)
            gateway_report_once(ports->gateway, "interface %s was created again: %s", name,
                                error.text);
    }
}

int ports_new(struct gateway *gateway, struct ports **ports)
{
    struct ports *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct ports){.gateway = gateway, .observer.changed = follow_interfaces, .spare = -1};
    list_init(&made->all);
    host_network_observe(gateway, &made->observer);
    *ports = made;
    return 0;
}

void ports_free(struct ports *ports)
{
    if (!ports)
        return;
    remove_after(ports, 0);
    list_remove(&ports->observer.node);
    if (ports->spare >= 0)
        close(ports->spare);
    free(ports);
}
