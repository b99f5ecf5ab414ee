/* Opens relays: outbound for a guest's SYN, and inbound for a client of a published port. */
#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "api/stack.h"
#include "gateway/tcp/relay.h"
#include "gateway/tcp/relay_table.h"

/* ---- Connecting the host's socket, with the guest's source port, hop limit and class ---- */

#ifndef IP_LOCAL_PORT_RANGE
#define IP_LOCAL_PORT_RANGE 51 /* Linux 6.3 */
#endif

#define USUAL_HOP_LIMIT 64 /* with less, the guest may be running traceroute */
#define ECN_BITS 0x03      /* each of the two connections agrees on ECN for itself */

/* Nagle's algorithm is left to the two real ends, and urgent data stays in the stream. */
static void relay_prepare_host_socket(int fd)
{
    host_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    host_socket_set(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    host_socket_reset_on_close(fd, true);
}

static void queue_errors(struct relay *relay, bool on)
{
    const bool is_ipv4 = family_of(&relay->flow.peer.address) == FAMILY_IPV4;
    host_socket_set(relay->fd, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_RECVERR : IPV6_RECVERR,
                    on);
    relay->queues_icmp_errors = on;
}

static void copy_syn_fields(struct relay *relay, enum family family)
{
    const struct ip_params fields = stack_syn_params(relay->socket);
    const bool is_ipv4 = family == FAMILY_IPV4;
    const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    const int traffic_class = fields.traffic_class & ~ECN_BITS;
    host_socket_set(relay->fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS,
                    MAX(fields.hop_limit - 1, 1));
    if (traffic_class)
        host_socket_set(relay->fd, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, traffic_class);
    if (fields.hop_limit < USUAL_HOP_LIMIT)
        queue_errors(relay, true);
}

static bool is_local(struct relays *relays, const struct sheaf_address *target)
{
    if (!address_equal(target, &relays->latest_target)) {
        relays->latest_target = *target;
        relays->is_latest_target_local =
            host_network_route_to(relays->gateway, target).type == RTN_LOCAL;
    }
    return relays->is_latest_target_local;
}

static int open_socket(struct relay *relay, const struct sheaf_address *target)
{
    struct gateway *gateway = relay->relays->gateway;
    relay->fd = host_socket_new(gateway, family_of(target), SOCK_STREAM, 0);
    if (relay->fd < 0)
        return relay->fd;
    relay_prepare_host_socket(relay->fd);
    if (is_local(relay->relays, target))
        host_socket_stop_pacing(relay->fd);
    copy_syn_fields(relay, family_of(target));
    return host_socket_bind_outbound(gateway, relay->fd, target);
}

/*
 * A port that bind() has taken is unavailable to every connect() on the host until its TIME-WAIT is
 * over. A port that connect() takes from a range of one is unavailable only toward that peer.
 */
static int connect_from_ephemeral(int fd, uint16_t port, const struct sheaf_endpoint *target)
{
    const uint32_t range = (uint32_t)port << 16 | port;
    host_socket_set(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, (int)range);
    const int error = host_socket_connect(fd, target, 0);
    if (error != -EADDRNOTAVAIL)
        return error;
    host_socket_set(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, 0);
    return host_socket_connect(fd, target, 0);
}

/*
 * SO_REUSEADDR lets a server on the host still bind the port. A socket that is bound to the
 * outbound address has no port yet, and may be bound again.
 */
static int connect_from_bound(struct relay *relay, uint16_t port,
                              const struct sheaf_endpoint *target)
{
    struct sheaf_endpoint local = host_socket_name(relay->fd);
    local.port = port;
    host_socket_set(relay->fd, SOL_SOCKET, SO_REUSEADDR, 1);
    const bool is_bound = host_socket_bind(relay->fd, &local) == 0;
    int error = host_socket_connect(relay->fd, target, 0);
    if (!is_bound || error != -EADDRNOTAVAIL)
        return error;
    close(relay->fd);
    error = open_socket(relay, &target->address);
    return error ? error : host_socket_connect(relay->fd, target, 0);
}

/* connect() gives EADDRNOTAVAIL both when the host has no address and when it has no port. */
static bool has_address_toward(struct gateway *gateway, const struct sheaf_endpoint *target)
{
    const int fd = host_socket_new(gateway, family_of(&target->address), SOCK_DGRAM, 0);
    if (fd < 0)
        return false;
    const bool has = !host_socket_bind_outbound(gateway, fd, &target->address) &&
                     !host_socket_connect(fd, target, 0);
    close(fd);
    return has;
}

/*
 * Servers such as NFS trust a low port to belong to the host's root, so a guest never gets one. Nor
 * does it get the destination port, from which a socket would connect to itself if nothing listens.
 */
static int relay_connect_host(struct relay *relay, const struct sheaf_endpoint *target)
{
    const struct port_range ephemeral = relay->relays->gateway->ephemeral_ports;
    const uint16_t port = relay->flow.guest.port;
    int error = open_socket(relay, &target->address);
    if (error)
        return error;
    handshake_begin(relay);
    if (port < IPPORT_RESERVED || port == target->port)
        error = host_socket_connect(relay->fd, target, 0);
    else if (port >= ephemeral.first && port <= ephemeral.last)
        error = connect_from_ephemeral(relay->fd, port, target);
    else
        error = connect_from_bound(relay, port, target);
    if (error == -EADDRNOTAVAIL && has_address_toward(relay->relays->gateway, target))
        return -EADDRINUSE;
    return error ? error : relay_watch_host(relay);
}

/* IP_RECVERR is turned off again, or soft errors would make the open connection fail. */
static int relay_finish_connect(struct relay *relay, struct sheaf_address *reporter)
{
    const int error = relay->host_hung_up ? -host_socket_get(relay->fd, SO_ERROR) : 0;
    struct host_error icmp;
    if (!relay->queues_icmp_errors)
        return error;
    const bool has_icmp = error && host_error_take(relay->fd, &icmp) && icmp.error;
    queue_errors(relay, false);
    if (!has_icmp)
        return error;
    *reporter = host_error_reporter(&icmp, &relay->relays->gateway->settings.network,
                                    &relay->flow.peer.address);
    return icmp.error;
}

/* ---- Outbound connections ---- */

/* The error that the guest sees. A failure of the gateway itself appears as a refusal. */
static int error_for_guest(int error)
{
    switch (-error) {
    case ETIME:
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case EACCES:
    case EPERM:
        return error;
    case EHOSTDOWN:
    case ENONET:
        return -EHOSTUNREACH;
    case ENETDOWN:
    case EAFNOSUPPORT:  /* the host has no IPv6 */
    case EADDRNOTAVAIL: /* or no address of that family */
        return -ENETUNREACH;
    default:
        return -ECONNREFUSED;
    }
}

static void report_refusal(struct gateway *gateway, int error)
{
    gateway_report_exhaustion(gateway, "a TCP connection", error);
    if (error == -ENOBUFS)
        gateway_report_once(
            gateway,
            "refused a TCP connection: a guest has reached its limit of %d connections, or the "
            "host is out of socket buffers; close some connections",
            RELAYS_MAX);
}

static void refuse(struct relay *relay, int error, const struct sheaf_address *reporter)
{
    report_refusal(relay->relays->gateway, error);
    stack_reject(relay->socket, error_for_guest(error), reporter);
    relay->socket = NULL;
    relay_close(relay, error);
}

/* The gateway is the guest's first router. */
static bool has_run_out_of_hops(const struct relays *relays, const struct sheaf_socket *socket,
                                const struct sheaf_address *peer)
{
    const struct network *network = &relays->gateway->settings.network;
    return stack_syn_params(socket).hop_limit <= 1 &&
           !address_equal(peer, &network->subnets[family_of(peer)].gateway);
}

static void connect_out(struct relays *relays, struct sheaf_socket *socket)
{
    struct flow flow = {.guest_number = relays->guest->number, .protocol = FLOW_TCP};
    struct sheaf_endpoint target;
    struct relay *relay = NULL;
    sheaf_socket_endpoints(socket, &flow.peer, &flow.guest);
    if (has_run_out_of_hops(relays, socket, &flow.peer.address)) {
        stack_reject(socket, -ETIME, NULL);
        return;
    }
    int error = flow_start_out(relays->gateway, &flow, &target);
    if (!error) {
        error = relay_new(relays, &flow, &relay);
        if (error)
            flow_end(relays->gateway, &flow, error);
    }
    if (error) {
        report_refusal(relays->gateway, error);
        stack_reject(socket, error_for_guest(error), NULL);
        return;
    }
    relay_take_guest(relay, socket);
    error = relay_connect_host(relay, &target);
    if (error)
        refuse(relay, error, &(struct sheaf_address){0});
    else if (handshake_is_answered(relay))
        relay_host_connected(relay);
}

void relays_take_connections(struct sheaf_socket *listener, unsigned events, void *context)
{
    struct sheaf_socket *socket = NULL;
    (void)events;
    while (sheaf_accept(listener, &socket) == 0)
        connect_out(context, socket);
}

/* A server may accept, write and reset before this runs. That still counts as connected. */
void relay_host_connected(struct relay *relay)
{
    struct sheaf_address reporter = {0};
    const int error = relay_finish_connect(relay, &reporter);
    if (error && error != -ECONNRESET && error != -EPIPE) {
        refuse(relay, error, &reporter);
        return;
    }
    relay->host_error = error;
    relay->host_writable = true;
    loop_expect_answer(relay->relays->guest->loop);
    relay->phase = RELAY_CONNECTING_TO_GUEST;
    sheaf_admit(relay->socket); /* if it has failed, its event follows */
}

/* ---- Inbound connections ---- */

static int connect_guest(struct relay *relay)
{
    struct relays *relays = relay->relays;
    const struct flow *flow = &relay->flow;
    struct sheaf_endpoint source = {
        .address = host_network_translate_client(relays->gateway, family_of(&flow->guest.address),
                                                 &flow->peer.address),
        .port = flow->peer.port,
    };
    struct sheaf_socket *socket = NULL;
    int error = relays_new_socket(relays, &socket);
    if (error)
        return error;
    /* The window is set once its scale is chosen, and before the SYN leaves. */
    stack_hold_output(relays->guest->stack);
    error = stack_connect_as(socket, &source, &flow->guest);
    /* The client's port may be taken: by another that appears as the gateway, or by TIME-WAIT. */
    source.port = 0;
    if (error == -EADDRINUSE)
        error = stack_connect_as(socket, &source, &flow->guest);
    relay_take_guest(relay, socket);
    stack_release_output(relays->guest->stack);
    if (family_may_be_chosen(relays->guest, &flow->peer.address))
        guest_arm(relays->guest, &relay->timer, FAMILY_PROBE_INTERVAL);
    return error;
}

static void connect_other_family(struct relay *relay)
{
    const enum family family = family_other(family_of(&relay->flow.guest.address));
    window_close(&relay->relays->windows, &relay->window);
    sheaf_abort(relay->socket);
    relay->socket = NULL;
    relay->window = (struct window){0};
    relay->guest_error = 0;
    relay->flow.guest.address = relay->relays->guest->addresses[family];
    const int error = connect_guest(relay);
    if (error)
        relay_close(relay, error);
}

/* The host has accepted the client, which therefore will not try the other family by itself. */
void relay_guest_refused(struct relay *relay)
{
    if (relay->flow.inbound && relay->guest_error == -ECONNREFUSED && !relay->was_refused &&
        family_may_be_chosen(relay->relays->guest, &relay->flow.peer.address)) {
        relay->was_refused = true;
        connect_other_family(relay);
    } else {
        relay_close(relay, relay->guest_error);
    }
}

void relay_check_family(struct relay *relay)
{
    struct guest *guest = relay->relays->guest;
    if (!family_may_be_chosen(guest, &relay->flow.peer.address))
        return;
    const enum family_state state = family_probe(guest, family_of(&relay->flow.guest.address));
    if (state == FAMILY_UNKNOWN)
        guest_arm(guest, &relay->timer, FAMILY_PROBE_INTERVAL);
    else if (state == FAMILY_ABSENT && relay->was_refused)
        relay_close(relay, -ECONNREFUSED);
    else if (state == FAMILY_ABSENT)
        connect_other_family(relay);
}

void relays_connect_in(struct relays *relays, int fd, const struct sheaf_endpoint *client,
                       const struct sheaf_endpoint *target)
{
    struct flow flow = {.guest = *target,
                        .peer = *client,
                        .guest_number = relays->guest->number,
                        .protocol = FLOW_TCP,
                        .inbound = true};
    struct relay *relay = NULL;
    if (family_may_be_chosen(relays->guest, &client->address))
        flow.guest.address =
            relays->guest->addresses[family_choose(relays->guest, family_of(&target->address))];
    relay_prepare_host_socket(fd);
    flow_start_in(relays->gateway, &flow);
    int error = relay_new(relays, &flow, &relay);
    if (error) {
        report_refusal(relays->gateway, error);
        close(fd);
        flow_end(relays->gateway, &flow, error);
        return;
    }
    relay->fd = fd;
    relay->host_readable = true;
    error = relay_watch_host(relay);
    if (!error)
        error = connect_guest(relay);
    report_refusal(relays->gateway, error);
    if (error)
        relay_close(relay, error);
}
