/* Opens relays: outbound for a guest's SYN, and inbound for a client of a published port. */
#include <errno.h>
#include <unistd.h>

#include "api/stack.h"
#include "api/tcp_proxy.h"
#include "gateway/autoconf/server.h"
#include "gateway/family_probe.h"
#include "gateway/host/network_monitor.h"
#include "gateway/tcp/relay.h"
#include "gateway/tcp/relay_table.h"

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
    relay_note_message(relay, 0);
    relay->phase = RELAY_CONNECTING_TO_GUEST;
    sheaf_admit(relay->socket); /* if it has failed, its event follows */
}

/* The client's port may be taken: by another that appears as the gateway, or by TIME-WAIT. */
static int connect_as(struct sheaf_socket *socket, struct sheaf_endpoint source,
                      const struct sheaf_endpoint *target)
{
    const int error = stack_connect_as(socket, &source, target);
    source.port = 0;
    return error == -EADDRINUSE ? stack_connect_as(socket, &source, target) : error;
}

static int connect_guest(struct relay *relay)
{
    struct relays *relays = relay->relays;
    const struct flow *flow = &relay->flow;
    const struct sheaf_endpoint source = {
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
    error = connect_as(socket, source, &flow->guest);
    relay_take_guest(relay, socket);
    stack_release_output(relays->guest->stack);
    if (family_may_be_chosen(relays->guest, &flow->peer.address))
        gateway_arm(relays->gateway, &relay->timer, FAMILY_PROBE_INTERVAL);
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
    relay->flow.guest.address = autoconf_guest_address(relay->relays->guest->autoconf, family);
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
        gateway_arm(guest->gateway, &relay->timer, FAMILY_PROBE_INTERVAL);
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
        flow.guest.address = autoconf_guest_address(
            relays->guest->autoconf, family_choose(relays->guest, family_of(&target->address)));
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
    error = relay_watch_host(relay);
    if (!error)
        error = connect_guest(relay);
    report_refusal(relays->gateway, error);
    if (error)
        relay_close(relay, error);
}
