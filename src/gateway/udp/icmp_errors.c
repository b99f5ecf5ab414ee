/* Sends a guest the ICMP errors for its datagrams: the network's, the host's and the gateway's. */
#include <errno.h>

#include "gateway/udp/state.h"
#include "wire/transport.h"

#define ERRORS_AT_ONCE 64
#define TOO_LONG_DELAY (100 * MILLISECOND)

/* For a ping, `echo` is the request's header. `reporter` may be NULL. */
static void send_error(const struct udp_flow *flow, int error, uint32_t mtu,
                       const struct sheaf_address *reporter, const uint8_t *echo)
{
    struct icmp_error_info icmp = {
        .source = address_to_ip(&flow->record.guest.address),
        .destination = address_to_ip(&flow->apparent_peer.address),
        .protocol = PROTOCOL_UDP,
        .error = error,
        .mtu = mtu,
    };
    if (flow->is_to_group)
        return; /* RFC 1122 3.2.2 */
    if (reporter)
        icmp.reporter = address_to_ip(reporter);
    if (flow->record.protocol == FLOW_PING) {
        icmp.protocol = ip_is_v4(&icmp.source) ? PROTOCOL_ICMP : PROTOCOL_ICMPV6;
        memcpy(icmp.quoted, echo, ICMP_HEADER_SIZE);
        store16(icmp.quoted + ICMP_ECHO_ID_OFFSET, flow->record.guest.port);
    } else {
        store16(icmp.quoted, flow->record.guest.port);
        store16(icmp.quoted + 2, flow->apparent_peer.port);
        store16(icmp.quoted + 4, UDP_HEADER_SIZE);
    }
    stack_send_icmp_error(flow->nat->guest->stack, &icmp);
}

void nat_error_reject(const struct udp_flow *flow, int error, uint32_t mtu, struct packet *packet)
{
    uint8_t echo[ICMP_HEADER_SIZE] = {0};
    chain_peek(&packet->chain, 0, echo, sizeof echo);
    packet_drop(flow->nat->pool, packet, error == -EMSGSIZE ? DROP_TOO_BIG : DROP_NO_ROUTE);
    if (error == -ECONNREFUSED && flow->record.protocol == FLOW_PING)
        error = -EACCES;
    else if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
        error = -ENETUNREACH;
    if (error != -EMSGSIZE || mtu)
        send_error(flow, error, mtu, NULL, echo);
}

/* The error quotes an echo reply, so it reaches the guest's kernel and none of its sockets. */
void nat_error_announce_mtu(const struct udp_flow *flow, uint32_t mtu)
{
    const bool is_ipv4 = family_of(&flow->apparent_peer.address) == FAMILY_IPV4;
    const struct icmp_error_info icmp = {
        .source = address_to_ip(&flow->record.guest.address),
        .destination = address_to_ip(&flow->apparent_peer.address),
        .protocol = is_ipv4 ? PROTOCOL_ICMP : PROTOCOL_ICMPV6,
        .quoted = {is_ipv4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY},
        .error = -EMSGSIZE,
        .mtu = mtu,
    };
    stack_send_icmp_error(flow->nat->guest->stack, &icmp);
}

static void report_too_long(struct timer *timer)
{
    struct udp_flow *flow = CONTAINER_OF(timer, struct udp_flow, too_long.timer);
    for (; flow->too_long.count; flow->too_long.count--)
        send_error(flow, -EMSGSIZE, flow->too_long.mtu, NULL, (uint8_t[ICMP_HEADER_SIZE]){0});
}

void nat_error_too_big_delayed(struct udp_flow *flow, uint32_t mtu, struct packet *packet)
{
    packet_drop(flow->nat->pool, packet, DROP_TOO_BIG);
    if (!flow->too_long.count) {
        nat_error_announce_mtu(flow, mtu);
        flow->too_long.timer.fire = report_too_long;
        guest_arm(flow->nat->guest, &flow->too_long.timer, TOO_LONG_DELAY);
    }
    flow->too_long.mtu = mtu;
    flow->too_long.count = MIN(flow->too_long.count + 1, ERRORS_AT_ONCE);
}

void nat_error_cancel(struct udp_flow *flow)
{
    if (flow->too_long.count)
        guest_disarm(flow->nat->guest, &flow->too_long.timer);
    flow->too_long.count = 0;
}

static void forward_error(const struct nat_binding *binding, const struct host_error *taken)
{
    struct udp_flow *flow = udp_flow_find_at(binding, &taken->destination, NULL);
    if (!flow)
        return;
    const struct sheaf_address reporter = host_error_reporter(
        taken, &binding->nat->gateway->settings.network, &flow->apparent_peer.address);
    if (taken->error != -EMSGSIZE && taken->error != -ETIME && !flow->record.inbound)
        flow->error = taken->error;
    send_error(flow, taken->error, taken->mtu, &reporter, taken->start);
}

bool nat_error_collect(struct nat_binding *binding, uint32_t *mtu)
{
    unsigned count = 0;
    for (struct host_error taken; count < ERRORS_AT_ONCE && host_error_take(binding->fd, &taken);
         count++) {
        if (taken.error)
            forward_error(binding, &taken);
        else if (taken.mtu)
            *mtu = taken.mtu;
    }
    return count > 0;
}
