/* What goes wrong with a guest's datagram comes back to it as the ICMP error that it is. */
#include <errno.h>

#include "gateway/host/icmp_error.h"
#include "gateway/udp/state.h"
#include "wire/icmp.h"
#include "wire/transport.h"

#define ERRORS_AT_ONCE 64

void nat_error_send(const struct talk *talk, int error, uint32_t mtu,
                    const struct sheaf_address *reporter, const uint8_t *echo)
{
    struct icmp_notice notice = {
        .source = address_to_ip(&talk->flow.guest.address),
        .destination = address_to_ip(&talk->shown.address),
        .protocol = PROTOCOL_UDP,
        .error = error,
        .mtu = mtu,
    };
    if (talk->is_to_group)
        return; /* RFC 1122 3.2.2 */
    if (reporter)
        notice.reporter = address_to_ip(reporter);
    if (talk->flow.protocol == FLOW_PING) {
        notice.protocol = ip_is_v4(&notice.source) ? PROTOCOL_ICMP : PROTOCOL_ICMPV6;
        memcpy(notice.quoted, echo, ICMP_HEADER_SIZE);
        store16(notice.quoted + ICMP_ECHO_ID_OFFSET, talk->flow.guest.port);
    } else {
        store16(notice.quoted, talk->flow.guest.port);
        store16(notice.quoted + 2, talk->shown.port);
        store16(notice.quoted + 4, UDP_HEADER_SIZE);
    }
    stack_send_icmp_error(talk->owner->guest->stack, &notice);
}

void nat_error_reject(const struct talk *talk, int error, struct packet *packet)
{
    uint8_t echo[ICMP_HEADER_SIZE] = {0};
    chain_peek(&packet->chain, 0, echo, sizeof echo);
    if (error == -EMSGSIZE) {
        packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
        return;
    }
    if (error == -ECONNREFUSED && talk->flow.protocol == FLOW_PING)
        error = -EACCES;
    else if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
        error = -ENETUNREACH;
    packet_drop(talk->owner->pool, packet, DROP_NO_ROUTE);
    nat_error_send(talk, error, 0, NULL, echo);
}

void nat_error_too_big(const struct talk *talk, uint32_t mtu, struct packet *packet)
{
    uint8_t echo[ICMP_HEADER_SIZE] = {0};
    chain_peek(&packet->chain, 0, echo, sizeof echo);
    packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
    nat_error_send(talk, -EMSGSIZE, mtu, NULL, echo);
}

/* The error quotes an echo reply, which is the kernel's own and no socket's. */
void nat_error_announce_mtu(const struct talk *talk, uint32_t mtu)
{
    const bool is_ipv4 = family_of(&talk->shown.address) == FAMILY_IPV4;
    const struct icmp_notice notice = {
        .source = address_to_ip(&talk->flow.guest.address),
        .destination = address_to_ip(&talk->shown.address),
        .protocol = is_ipv4 ? PROTOCOL_ICMP : PROTOCOL_ICMPV6,
        .quoted = {is_ipv4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY},
        .error = -EMSGSIZE,
        .mtu = mtu,
    };
    stack_send_icmp_error(talk->owner->guest->stack, &notice);
}

static void report_too_long(struct timer *timer)
{
    struct talk *talk = CONTAINER_OF(timer, struct talk, too_long.timer);
    for (; talk->too_long.count; talk->too_long.count--)
        nat_error_send(talk, -EMSGSIZE, talk->too_long.mtu, NULL, (uint8_t[ICMP_HEADER_SIZE]){0});
}

void nat_error_too_big_delayed(struct talk *talk, uint32_t mtu, struct packet *packet)
{
    packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
    if (!talk->too_long.count) {
        nat_error_announce_mtu(talk, mtu);
        talk->too_long.timer.fire = report_too_long;
        gateway_arm(talk->owner->hub->gateway, &talk->too_long.timer, TOO_LONG_DELAY);
    }
    talk->too_long.mtu = mtu;
    talk->too_long.count = MIN(talk->too_long.count + 1, ERRORS_AT_ONCE);
}

void nat_error_cancel(struct talk *talk)
{
    if (talk->too_long.count)
        gateway_disarm(talk->owner->hub->gateway, &talk->too_long.timer);
    talk->too_long.count = 0;
}

static void pass_on(const struct outlet *outlet, const struct host_error *taken)
{
    struct talk *talk = udp_flow_find_at(outlet, &taken->destination, NULL);
    if (!talk)
        return;
    const struct sheaf_address reporter = host_error_reporter(
        taken, &outlet->owner->hub->gateway->settings.network, &talk->shown.address);
    if (taken->error != -EMSGSIZE && taken->error != -ETIME && !talk->flow.inbound)
        talk->error = taken->error;
    nat_error_send(talk, taken->error, taken->mtu, &reporter, taken->start);
}

bool nat_error_collect(struct outlet *outlet, uint32_t *mtu)
{
    unsigned count = 0;
    for (struct host_error taken; count < ERRORS_AT_ONCE && host_error_take(outlet->fd, &taken);
         count++) {
        if (taken.error)
            pass_on(outlet, &taken);
        else if (taken.mtu)
            *mtu = taken.mtu;
    }
    return count > 0;
}
