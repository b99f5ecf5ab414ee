/* Answers a guest's DHCP requests and router solicitations. */
#include "gateway/autoconf/server.h"

#include <errno.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/transparent.h"
#include "gateway/autoconf/dhcp.h"
#include "gateway/guest_to_guest.h"

#define DHCP_MESSAGE_MAX 4096
#define DHCP_QUEUE_BYTES (64 * KIB)

/* RFC 4861 6.2.1 and 10. With one host on the link, answers need not be seconds apart. */
#define ROUTER_SECONDS 9000
#define PREFIX_SECONDS 604800
#define FIRST_ADVERTISEMENTS 3
#define FIRST_INTERVAL (16 * SECOND)
#define INTERVAL_MIN (200 * SECOND)
#define INTERVAL_MAX (600 * SECOND)
#define ADVERTISEMENT_GAP (100 * MILLISECOND)

/* Shorter than the duplicate detection that announces a new address. */
#define PROBE_TIMEOUT (500 * MILLISECOND)

struct lease {
    struct guest *guest;
    const struct network *network;
    struct sheaf_socket *server;
    bool reported_conflict;

    struct router_handler steward;
    struct timer advertiser;
    unsigned advertisements;
    uint64_t quiet_until;

    struct sheaf_address ipv6;      /* the guest's */
    struct sheaf_address successor; /* unless `ipv6` is heard before the timer fires */
    struct timer succession;
};

/* ---- DHCP ---- */

static void answer(struct lease *lease, const uint8_t *message, size_t length)
{
    const struct subnet *subnet = &lease->network->subnets[FAMILY_IPV4];
    const uint16_t mtu = (uint16_t)stack_link_status(lease->guest->link).mtu;
    struct dhcp_reply reply;
    const enum dhcp_outcome outcome = dhcp_answer(subnet, mtu, message, length, &reply);
    if (outcome == DHCP_REPLY) {
        /* If it cannot go now, the client asks again. */
        const struct sheaf_datagram datagram = {
            .data = reply.bytes, .length = reply.length, .peer = reply.destination};
        sheaf_send_datagrams(lease->server, &datagram, 1);
        guest_link_up(lease->guest);
    } else if (outcome == DHCP_DECLINED && !lease->reported_conflict) {
        char text[SHEAF_ADDRESS_TEXT_SIZE];
        lease->reported_conflict = true;
        gateway_report(lease->guest->gateway,
                       "a guest declined %s, which another host on its link uses; give each guest "
                       "a link of its own",
                       sheaf_address_format(&subnet->guest, text));
    }
}

static void serve(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    uint8_t message[DHCP_MESSAGE_MAX];
    struct sheaf_datagram datagram = {.data = message, .length = sizeof message};
    for (; sheaf_recv_datagrams(socket, &datagram, 1) > 0; datagram.length = sizeof message) {
        if (datagram.length <= sizeof message)
            answer(context, message, datagram.length);
    }
}

/* Only a socket for any address gets broadcasts. It sends from the link's first, the gateway's. */
static int start_server(struct lease *lease)
{
    const struct sheaf_endpoint any = {.address.bytes = {[10] = 0xff, 0xff},
                                       .port = DHCP_SERVER_PORT};
    int result = sheaf_socket_new(lease->guest->stack, SHEAF_UDP, &lease->server);
    if (!result)
        result = sheaf_set_option(lease->server, SHEAF_RECEIVE_BUFFER, DHCP_QUEUE_BYTES);
    if (!result)
        result = sheaf_bind(lease->server, &any);
    if (!result)
        sheaf_socket_watch(lease->server, serve, lease);
    return result;
}

/* ---- Router advertisements ---- */

static void advertise(struct timer *timer)
{
    struct lease *lease = CONTAINER_OF(timer, struct lease, advertiser);
    struct gateway *gateway = lease->guest->gateway;
    const struct subnet *subnet = &lease->network->subnets[FAMILY_IPV6];
    if (!network_serves(lease->network, FAMILY_IPV6) || lease->network->lacks_advertisements)
        return;
    const struct advertisement advertisement = {
        .prefix = address_to_ip(&subnet->guest),
        .resolver = address_to_ip(&subnet->resolver),
        .router_seconds = ROUTER_SECONDS,
        .seconds = PREFIX_SECONDS,
    };
    stack_advertise_router(lease->guest->link, &advertisement);
    lease->quiet_until = sheaf_now() + ADVERTISEMENT_GAP;
    const uint64_t interval =
        INTERVAL_MIN + gateway_random(gateway) % (INTERVAL_MAX - INTERVAL_MIN);
    gateway_arm(gateway, timer,
                ++lease->advertisements < FIRST_ADVERTISEMENTS ? FIRST_INTERVAL : interval);
}

static void solicited(struct router_handler *steward)
{
    struct lease *lease = CONTAINER_OF(steward, struct lease, steward);
    loop_arm_timer(lease->guest->gateway->loop, &lease->advertiser,
                   MAX(lease->quiet_until, sheaf_now()));
}

/* ---- The guest's IPv6 address ---- */

static void succeed(struct timer *timer)
{
    struct lease *lease = CONTAINER_OF(timer, struct lease, succession);
    lease->ipv6 = lease->successor;
}

/* The network's own guest address always wins. Another takes over from one that is silent. */
static void heard(struct router_handler *steward, const struct ip_address *ip)
{
    struct lease *lease = CONTAINER_OF(steward, struct lease, steward);
    const struct subnet *subnet = &lease->network->subnets[FAMILY_IPV6];
    const struct sheaf_address address = address_from_ip(*ip);
    if (!network_contains(lease->network, &address) || address_equal(&address, &subnet->gateway) ||
        address_equal(&address, &subnet->resolver))
        return;
    guest_to_guest_claim(lease->guest->guest_to_guest, &address);
    if (address_equal(&address, &subnet->guest) || address_equal(&address, &lease->ipv6)) {
        lease->ipv6 = address;
        gateway_disarm(lease->guest->gateway, &lease->succession);
    } else if (!timer_is_armed(&lease->succession)) {
        const struct ip_address known = address_to_ip(&lease->ipv6);
        lease->successor = address;
        gateway_arm(lease->guest->gateway, &lease->succession, PROBE_TIMEOUT);
        stack_solicit_neighbour(lease->guest->link, &known);
    }
}

struct sheaf_address autoconf_guest_address(const struct lease *lease, enum family family)
{
    return family == FAMILY_IPV6 ? lease->ipv6 : lease->network->subnets[family].guest;
}

void autoconf_server_forget(struct lease *lease)
{
    lease->ipv6 = lease->network->subnets[FAMILY_IPV6].guest;
    gateway_disarm(lease->guest->gateway, &lease->succession);
}

void autoconf_server_start_ipv6(struct lease *lease)
{
    autoconf_server_forget(lease);
    gateway_arm(lease->guest->gateway, &lease->advertiser, 0);
}

int autoconf_server_new(struct guest *guest, struct lease **lease)
{
    struct lease *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->network = &guest->network;
    made->ipv6 = made->network->subnets[FAMILY_IPV6].guest;
    made->steward = (struct router_handler){.solicited = solicited, .address_seen = heard};
    made->advertiser.fire = advertise;
    made->succession.fire = succeed;
    const bool has_dhcp = network_serves(made->network, FAMILY_IPV4) && !made->network->lacks_dhcp;
    const int result = has_dhcp ? start_server(made) : 0;
    if (result < 0) {
        autoconf_server_free(made);
        return result;
    }
    stack_set_router_handler(guest->link, &made->steward);
    /* A guest that was there before the gateway has stopped asking, or soon will. */
    gateway_arm(guest->gateway, &made->advertiser, SECOND);
    *lease = made;
    return 0;
}

void autoconf_server_free(struct lease *lease)
{
    if (!lease)
        return;
    stack_set_router_handler(lease->guest->link, NULL);
    gateway_disarm(lease->guest->gateway, &lease->advertiser);
    gateway_disarm(lease->guest->gateway, &lease->succession);
    sheaf_close(lease->server);
    free(lease);
}
