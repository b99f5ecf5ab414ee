#include "gateway/autoconf/server.h"

#include <errno.h>
#include <stdlib.h>

#include "api/links.h"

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

/* Shorter than the duplicate address detection that announces a new address. */
#define PROBE_TIMEOUT (500 * MILLISECOND)

struct autoconf_server {
    struct guest *guest;
    const struct network *network;
    struct sheaf_socket *dhcp_socket;
    bool reported_conflict;

    struct router_handler router;
    struct timer advertisement_timer;
    unsigned advertisements;
    uint64_t quiet_until;

    struct sheaf_address candidate; /* replaces the guest's IPv6 address, unless that answers */
    struct timer candidate_timer;
};

/* ---- DHCP ---- */

static void answer(struct autoconf_server *server, const uint8_t *message, size_t length)
{
    const struct subnet *subnet = &server->network->subnets[FAMILY_IPV4];
    const uint16_t mtu = (uint16_t)stack_link_status(server->guest->link).mtu;
    struct dhcp_reply reply;
    const enum dhcp_outcome outcome = dhcp_answer(subnet, mtu, message, length, &reply);
    if (outcome == DHCP_REPLY) {
        /* If it cannot go now, the client asks again. */
        const struct sheaf_datagram datagram = {
            .data = reply.bytes, .length = reply.length, .peer = reply.destination};
        sheaf_send_datagrams(server->dhcp_socket, &datagram, 1);
        guest_link_up(server->guest);
    } else if (outcome == DHCP_DECLINED && !server->reported_conflict) {
        char text[SHEAF_ADDRESS_TEXT_SIZE];
        server->reported_conflict = true;
        gateway_report(server->guest->gateway,
                       "a guest declined %s from DHCP, because another host on its link uses that "
                       "address; give each guest a link of its own",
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

/* Only a wildcard socket gets broadcasts. It sends from the link's first address, the gateway's. */
static int start_server(struct autoconf_server *server)
{
    const struct sheaf_endpoint any = {.address.bytes = {[10] = 0xff, 0xff},
                                       .port = DHCP_SERVER_PORT};
    int result = sheaf_socket_new(server->guest->stack, SHEAF_UDP, &server->dhcp_socket);
    if (!result)
        result = sheaf_set_option(server->dhcp_socket, SHEAF_RECEIVE_BUFFER, DHCP_QUEUE_BYTES);
    if (!result)
        result = sheaf_bind(server->dhcp_socket, &any);
    if (!result)
        sheaf_socket_watch(server->dhcp_socket, serve, server);
    return result;
}

/* ---- Router advertisements ---- */

static void advertise(struct timer *timer)
{
    struct autoconf_server *server =
        CONTAINER_OF(timer, struct autoconf_server, advertisement_timer);
    struct gateway *gateway = server->guest->gateway;
    const struct subnet *subnet = &server->network->subnets[FAMILY_IPV6];
    if (!network_serves(server->network, FAMILY_IPV6) || server->network->lacks_advertisements)
        return;
    const struct advertisement advertisement = {
        .prefix = address_to_ip(&subnet->guest),
        .resolver = address_to_ip(&subnet->resolver),
        .router_seconds = ROUTER_SECONDS,
        .seconds = PREFIX_SECONDS,
    };
    stack_advertise_router(server->guest->link, &advertisement);
    server->quiet_until = sheaf_now() + ADVERTISEMENT_GAP;
    const uint64_t interval =
        INTERVAL_MIN + gateway_random(gateway) % (INTERVAL_MAX - INTERVAL_MIN);
    guest_arm(server->guest, timer,
              ++server->advertisements < FIRST_ADVERTISEMENTS ? FIRST_INTERVAL : interval);
}

static void solicited(struct router_handler *router)
{
    struct autoconf_server *server = CONTAINER_OF(router, struct autoconf_server, router);
    loop_arm_timer(server->guest->loop, &server->advertisement_timer,
                   MAX(server->quiet_until, sheaf_now()));
}

/* ---- The guest's IPv6 address ---- */

static void adopt_candidate(struct timer *timer)
{
    struct autoconf_server *server = CONTAINER_OF(timer, struct autoconf_server, candidate_timer);
    server->guest->addresses[FAMILY_IPV6] = server->candidate;
    queues_announce(server->guest);
}

/* The assigned guest address always wins. Another replaces only one that no longer answers. */
static void address_seen(struct router_handler *router, const struct ip_address *ip)
{
    struct autoconf_server *server = CONTAINER_OF(router, struct autoconf_server, router);
    const struct subnet *subnet = &server->network->subnets[FAMILY_IPV6];
    const struct sheaf_address address = address_from_ip(*ip);
    struct sheaf_address *current = &server->guest->addresses[FAMILY_IPV6];
    if (!network_contains(server->network, &address) || address_equal(&address, &subnet->gateway) ||
        address_equal(&address, &subnet->resolver))
        return;
    guest_to_guest_claim(server->guest->guest_to_guest, &address);
    if (address_equal(&address, &subnet->guest) || address_equal(&address, current)) {
        if (!address_equal(&address, current))
            queues_announce(server->guest);
        *current = address;
        guest_disarm(server->guest, &server->candidate_timer);
    } else if (!timer_is_armed(&server->candidate_timer)) {
        const struct ip_address known = address_to_ip(current);
        server->candidate = address;
        guest_arm(server->guest, &server->candidate_timer, PROBE_TIMEOUT);
        stack_solicit_neighbour(server->guest->link, &known);
    }
}

void autoconf_server_forget(struct autoconf_server *server)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        server->guest->addresses[i] = server->network->subnets[i].guest;
    guest_disarm(server->guest, &server->candidate_timer);
}

void autoconf_server_start_ipv6(struct autoconf_server *server)
{
    autoconf_server_forget(server);
    guest_arm(server->guest, &server->advertisement_timer, 0);
}

int autoconf_server_start(struct guest *guest)
{
    struct autoconf_server *made = guest->autoconf = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->network = &guest->network;
    autoconf_server_forget(made);
    made->router = (struct router_handler){.solicited = solicited, .address_seen = address_seen};
    made->advertisement_timer.fire = advertise;
    made->candidate_timer.fire = adopt_candidate;
    stack_set_router_handler(guest->link, &made->router);
    /* A guest that was there before the gateway has stopped asking, or soon will. */
    guest_arm(guest, &made->advertisement_timer, SECOND);
    return network_serves(made->network, FAMILY_IPV4) && !made->network->lacks_dhcp
               ? start_server(made)
               : 0;
}

void autoconf_server_free(struct autoconf_server *server)
{
    if (!server)
        return;
    stack_set_router_handler(server->guest->link, NULL);
    guest_disarm(server->guest, &server->advertisement_timer);
    guest_disarm(server->guest, &server->candidate_timer);
    sheaf_close(server->dhcp_socket);
    free(server);
}
