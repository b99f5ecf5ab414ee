#include "gateway/ports/port_table.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gateway/host_socket.h"
#include "gateway/policy/policy.h"
#include "gateway/tcp/relay_table.h"
#include "gateway/udp/nat.h"

/* ---- The sockets of one port ---- */

static void take_spare(struct ports *ports)
{
    loop_lock(ports->gateway->loop);
    if (ports->spare < 0)
        ports->spare = eventfd(0, EFD_CLOEXEC);
    loop_unlock(ports->gateway->loop);
}

/* Guests share seven eighths of the descriptors that the ports have left. */
static void count_sockets(struct ports *ports, size_t sockets)
{
    struct fair_share *descriptors = &ports->gateway->descriptors;
    descriptors->used -= ports->sockets - ports->sockets / 8;
    descriptors->used += sockets - sockets / 8;
    ports->sockets = sockets;
}

static struct guest *guest_of(const struct port *port)
{
    return queues_find_port(port->ports->gateway->guests[port->mapping.guest_number],
                            port->mapping.guest_port);
}

static void refuse_client(const struct port_socket *listener, int fd,
                          const union host_address *client, int error)
{
    struct gateway *gateway = listener->port->ports->gateway;
    struct flow flow = {.guest.port = listener->port->mapping.guest_port,
                        .guest_number = listener->port->mapping.guest_number,
                        .peer = host_address_endpoint(client),
                        .protocol = FLOW_TCP,
                        .inbound = true};
    flow_start_in(gateway, &flow);
    flow_end(gateway, &flow, error);
    host_socket_reset_on_close(fd, true);
    close(fd);
}

static int refuse_with_spare_descriptor(const struct port_socket *listener)
{
    struct ports *ports = listener->port->ports;
    union host_address client;
    int fd = -EMFILE;
    loop_lock(ports->gateway->loop);
    if (ports->spare >= 0) {
        close(ports->spare);
        ports->spare = -1;
        fd = host_socket_accept(ports->gateway, listener->fd, &client);
    }
    if (fd >= 0) {
        gateway_report_once(
            ports->gateway,
            "refused a client of TCP port %u: out of descriptors; raise 'ulimit -Hn'",
            listener->port->mapping.host_port);
        refuse_client(listener, fd, &client, -EMFILE);
    }
    take_spare(ports);
    loop_unlock(ports->gateway->loop);
    return MIN(fd, 0);
}

static int accept_client(struct acceptor *acceptor)
{
    const struct port_socket *listener = CONTAINER_OF(acceptor, struct port_socket, acceptor);
    struct ports *ports = listener->port->ports;
    union host_address client;
    take_spare(ports);
    const int fd = host_socket_accept(ports->gateway, listener->fd, &client);
    if (fd == -EMFILE)
        return refuse_with_spare_descriptor(listener);
    if (fd < 0)
        return fd;
    const struct guest *guest = guest_of(listener->port);
    if (!guest || guest->is_down) {
        refuse_client(listener, fd, &client, -EHOSTUNREACH);
        return 0;
    }
    /* Only ports that are used move, since there may be very many. */
    acceptor_move(acceptor, guest->loop);
    const struct sheaf_endpoint from = host_address_endpoint(&client);
    const enum family family =
        listener->port->mapping.on_loopback ? FAMILY_IPV4 : family_of(&from.address);
    const struct sheaf_endpoint to = {.address = guest->addresses[family],
                                      .port = listener->port->mapping.guest_port};
    relays_connect_in(guest->relays, fd, &from, &to);
    return 0;
}

static int attach_nat(struct port_socket *listener)
{
    const struct port *port = listener->port;
    nat_published_port_free(listener->nat);
    listener->nat = NULL;
    if (!port->mapping.udp || listener->fd < 0 || !guest_of(port))
        return 0;
    return nat_published_port_new(guest_of(port), &port->mapping, listener->fd, &listener->address,
                                  &listener->nat);
}

static int bind_socket(int fd, const struct port_mapping *mapping,
                       const struct sheaf_address *address)
{
    if ((family_of(address) == FAMILY_IPV6 &&
         !host_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, !mapping->is_dual_stack)) ||
        (mapping->device &&
         !host_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)mapping->device)) ||
        (!mapping->udp && !host_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1)))
        return -errno;
    const int result = host_socket_bind(
        fd, &(struct sheaf_endpoint){.address = *address, .port = mapping->host_port});
    if (result < 0 || mapping->udp)
        return result;
    const struct ip_address ip = address_to_ip(address);
    if (ip_is_loopback(&ip))
        host_socket_stop_pacing(fd);
    return listen(fd, SOMAXCONN) ? -errno : 0;
}

static void close_socket(struct port_socket *listener)
{
    nat_published_port_free(listener->nat);
    acceptor_stop(&listener->acceptor);
    if (listener->fd >= 0) {
        close(listener->fd);
        count_sockets(listener->port->ports, listener->port->ports->sockets - 1);
    }
    *listener = (struct port_socket){.port = listener->port, .fd = -1};
}

static int open_socket(struct port *port, const struct sheaf_address *address)
{
    const struct port_mapping *mapping = &port->mapping;
    struct gateway *gateway = port->ports->gateway;
    const enum family family = family_of(address);
    struct port_socket *listener = &port->listeners[family];
    const int fd = host_socket_new(gateway, family, mapping->udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (fd < 0)
        return fd;
    listener->fd = fd;
    count_sockets(port->ports, port->ports->sockets + 1);
    listener->address = *address;
    int result = bind_socket(fd, mapping, address);
    if (result == -EADDRINUSE && mapping->udp && nat_table_vacate(gateway, mapping->host_port))
        result = bind_socket(fd, mapping, address);
    if (!result)
        result = mapping->udp ? attach_nat(listener)
                              : acceptor_start(&listener->acceptor, gateway, fd, accept_client);
    if (result < 0)
        close_socket(listener);
    return result;
}

static int explain(const struct port_mapping *mapping, const struct sheaf_address *address,
                   int result, struct sheaf_error *error)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    const char *cause = strerror(-result);
    const char *cure = "choose another address or port";
    if (result == -EADDRINUSE) {
        cause = "it is in use";
        cure = "stop the program that holds it, or choose another host port";
    } else if (result == -EACCES) {
        cause = "low ports need privileges";
        cure = "choose one from 1024 up, or lower the sysctl net.ipv4.ip_unprivileged_port_start";
    } else if (result == -EADDRNOTAVAIL) {
        cause = "this host has no such address";
        cure = "give one of the host's addresses, or 0.0.0.0 or [::] for all";
    } else if (result == -EMFILE) {
        cause = "each port needs a file descriptor, and none is left";
        cure = "publish fewer ports, or raise 'ulimit -Hn'";
    }
    return error_set(error, result, "cannot publish %s port %u of %s: %s; %s",
                     mapping->udp ? "UDP" : "TCP", mapping->host_port,
                     sheaf_address_format(address, text), cause, cure);
}

/* Binds the sockets of a port that has none. After a failure it may have one, so close it. */
static int port_open(struct port *port, struct sheaf_error *error)
{
    const struct port_mapping *mapping = &port->mapping;
    take_spare(port->ports);
    struct sheaf_address address =
        mapping->on_loopback ? family_loopback(FAMILY_IPV4) : mapping->address;
    int result = open_socket(port, &address);
    if (result == -EAFNOSUPPORT && mapping->is_dual_stack) {
        address = family_any(FAMILY_IPV4); /* the host has no IPv6 */
        result = open_socket(port, &address);
    }
    if (!result && mapping->on_loopback &&
        network_serves(&port->ports->gateway->settings.network, FAMILY_IPV6)) {
        address = family_loopback(FAMILY_IPV6);
        result = open_socket(port, &address);
        if (result == -EAFNOSUPPORT || result == -EADDRNOTAVAIL)
            return 0; /* the host has no IPv6 */
    }
    return result < 0 ? explain(mapping, &address, result, error) : 0;
}

static void port_close(struct port *port)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        close_socket(&port->listeners[i]);
}

/* ---- The table ---- */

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

bool ports_remove(struct ports *ports, int64_t first_id, int64_t last_id)
{
    const size_t count = ports->count;
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        if (port->id > last_id)
            break;
        if (port->id < first_id)
            continue;
        port_close(port);
        list_remove(node);
        ports->count--;
        free(port);
    }
    return ports->count < count;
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
            ports_remove(ports, ports->last_id + 1, INT64_MAX);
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

void ports_follow_guest(struct ports *ports, unsigned number)
{
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        for (size_t i = 0; port->mapping.guest_number == number && i < FAMILY_COUNT; i++) {
            acceptor_move(&port->listeners[i].acceptor, ports->gateway->loop);
            const int result = attach_nat(&port->listeners[i]);
            if (result < 0)
                gateway_report_once(ports->gateway,
                                    "cannot forward UDP port %u to its guest: %s; publish it again",
                                    port->mapping.host_port, strerror(-result));
        }
    }
}

/* A recreated interface has another index, and a socket cannot be bound to a second one. */
void ports_follow_interfaces(struct ports *ports)
{
    const char *name = "";
    unsigned device = 0;
    LIST_EACH (node, &ports->all) {
        struct port *port = CONTAINER_OF(node, struct port, node);
        struct sheaf_error error;
        if (!port->mapping.device)
            continue;
        if (strcmp(name, port->mapping.interface) != 0)
            device = host_find_device(ports->gateway->netlink, port->mapping.interface);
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

int ports_start(struct gateway *gateway)
{
    struct ports *made = gateway->ports = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct ports){.gateway = gateway, .spare = -1};
    list_init(&made->all);
    return 0;
}

void ports_free(struct ports *ports)
{
    if (!ports)
        return;
    ports_remove(ports, 0, INT64_MAX);
    if (ports->spare >= 0)
        close(ports->spare);
    free(ports);
}
