/* Implements the calls with which a caller drains the guests' TCP connections before it exits. */
#include <errno.h>
#include <poll.h>

#include "api/links.h"
#include "gateway/policy/flow_log.h"
#include "gateway/tcp/relay.h"
#include "gateway/tcp/relay_table.h"

/* Visits the relays of all guests, starting with NULL. Returns NULL after the last. */
static struct relay *next_relay(const struct gateway *gateway, const struct relay *relay)
{
    struct list_node *node = relay ? list_next(&relay->relays->all, &relay->node) : NULL;
    for (size_t i = relay ? relay->relays->guest->number + 1U : 0; !node && i < GUESTS_MAX; i++)
        node = gateway->guests[i] ? list_first(&gateway->guests[i]->relays->all) : NULL;
    return node ? CONTAINER_OF(node, struct relay, node) : NULL;
}

void gateway_drain_closing(struct gateway *gateway, gateway_closing_test *is_closing, void *context)
{
    for (struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        struct sheaf_endpoint peer;
        struct sheaf_endpoint guest;
        if (relay->phase == RELAY_CONNECTING_TO_HOST || relay->guest_ended || relay->guest_error ||
            relay->host_error)
            continue;
        sheaf_socket_endpoints(relay->socket, &peer, &guest);
        if (is_closing(context, guest.port, peer.port))
            relay_drain(relay);
    }
}

/* After a reset, only EPIPE means that the stream had ended before. */
static bool has_host_ended(const struct relay *relay)
{
    struct pollfd host = {.fd = relay->fd, .events = POLLRDHUP};
    if (relay->host_error)
        return relay->host_error == -EPIPE;
    return poll(&host, 1, 0) > 0 && !(host.revents & POLLERR);
}

uint64_t gateway_mark_received(struct gateway *gateway, bool only_ended)
{
    for (struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        if (relay->phase == RELAY_OPEN && !relay->linger)
            relay->drain_limit = relay->flow.bytes_in + host_socket_queued(relay->fd, SIOCINQ);
        if (only_ended && relay->drain_limit && !has_host_ended(relay))
            relay->drain_limit = 0;
    }
    return gateway_marked_bytes_left(gateway);
}

uint64_t gateway_marked_bytes_left(struct gateway *gateway)
{
    uint64_t left = 0;
    for (const struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        struct sheaf_tcp_info info = {.size = sizeof info};
        if (!relay->drain_limit || relay->guest_error || sheaf_tcp_info(relay->socket, &info) < 0)
            continue;
        const uint64_t acknowledged = relay->flow.bytes_in - info.bytes_queued;
        left += relay->drain_limit - MIN(acknowledged, relay->drain_limit);
    }
    return left;
}

uint64_t gateway_reset_connections(struct gateway *gateway)
{
    uint64_t frames = 1;
    bool is_waiting = false;
    flow_log_wait_for_reader(gateway->log);
    for (size_t i = 0; i < GUESTS_MAX; i++) {
        const struct guest *guest = gateway->guests[i];
        if (!guest)
            continue;
        const struct sheaf_link *link = guest->link;
        while (!stack_link_is_sending(link) && relays_reset_one(guest->relays))
            continue;
        is_waiting |= sheaf_link_is_up(link) && stack_link_is_sending(link);
        frames += stack_link_status(link).sent.frames;
    }
    return is_waiting ? frames : 0;
}
