/*
 * IPv6 autoconfiguration learns routes and parameters from router advertisements (RFC 4861 6.3),
 * and makes stateless addresses (SLAAC, RFC 4862).
 */
#include <errno.h>

#include "net/nd.h"

#define SOLICITATIONS_MAX 3
#define SOLICITATION_INTERVAL (4 * SECOND)
#define RETRIES_MAX 3
#define SUBNET_BITS 64U
#define TWO_HOURS (7200 * SECOND)

#define REACHABLE_DEFAULT (30 * SECOND)
#define REACHABLE_MIN SECOND
#define REACHABLE_MAX (3600 * SECOND)
#define RETRANSMIT_DEFAULT SECOND
#define RETRANSMIT_MIN (100 * MILLISECOND)
#define RETRANSMIT_MAX (60 * SECOND)

static uint64_t deadline_after(const struct interface *interface, uint32_t seconds)
{
    return seconds == ND_FOREVER ? NEVER : interface->net->runtime->now + seconds * SECOND;
}

static void remove_address(struct local_address *local)
{
    struct interface *interface = local->interface;
    const struct ip_address address = local->address;
    local_address_remove(local);
    mld_leave(interface, &address);
}

/* Removes expired routes and addresses, and sets the timer for the next one. */
static void enforce_lifetimes(struct timer *timer)
{
    struct interface *interface = CONTAINER_OF(timer, struct interface, lifetime_timer);
    struct runtime *runtime = interface->net->runtime;
    uint64_t next = NEVER;
    LIST_EACH (node, &interface->advertised_routes) {
        if (route_of(node)->expires <= runtime->now)
            route_remove(route_of(node));
        else
            next = MIN(next, route_of(node)->expires);
    }
    LIST_EACH (node, &interface->locals[true]) {
        if (local_of(node)->valid_until <= runtime->now)
            remove_address(local_of(node));
        else
            next = MIN(next, local_of(node)->valid_until);
    }
    timer_arm(&runtime->timers, timer, next);
}

/* ---- Addresses ---- */

/*
 * Adds a stable address (RFC 7217): the same for one prefix, link address and secret, and unrelated
 * to any other. Returns NULL on failure.
 */
static struct local_address *generate(struct interface *interface, const struct ip_address *within,
                                      uint8_t attempt)
{
    const uint8_t *mac = interface->link->device->mac.bytes;
    const uint64_t detail = (uint64_t)attempt << 48 | (uint64_t)load16(mac) << 32 | load32(mac + 2);
    struct ip_address address = ip_prefix(within, SUBNET_BITS);
    address.words[1] = net_hash(interface->net, NET_HASH_STABLE_ADDRESS, &address, detail);
    /* Every reserved identifier (RFC 5453) starts with 0x00, 0x02 or 0xfd. */
    address.bytes[8] = (uint8_t)((address.bytes[8] & 0x7f) | 0x04);
    struct local_address *local = NULL;
    if (local_address_add(interface, &address, SUBNET_BITS, &local) < 0)
        return NULL;
    local->is_generated = true;
    local->attempt = attempt;
    return local;
}

void autoconf_replace(struct local_address *local)
{
    if (local->attempt == RETRIES_MAX)
        return;
    struct local_address *next =
        generate(local->interface, &local->address, (uint8_t)(local->attempt + 1));
    if (!next)
        return;
    next->preferred_until = local->preferred_until;
    next->valid_until = local->valid_until;
    remove_address(local);
    local_address_announce(next);
}

/* RFC 4862 5.5.3 (e): a forged advertisement cannot end an address in under two hours. */
static void renew_address(struct local_address *local, const struct nd_prefix *prefix)
{
    const uint64_t offered = deadline_after(local->interface, prefix->valid_seconds);
    const uint64_t guarded =
        MIN(local->valid_until, local->interface->net->runtime->now + TWO_HOURS);
    local->valid_until = MAX(offered, guarded);
    local->preferred_until = deadline_after(local->interface, prefix->preferred_seconds);
}

static void configure_address(struct interface *interface, const struct nd_prefix *prefix)
{
    if (prefix->length != SUBNET_BITS || prefix->preferred_seconds > prefix->valid_seconds ||
        !ip_is_host(&prefix->prefix))
        return;
    size_t generated = 0;
    LIST_EACH (node, &interface->locals[true]) {
        struct local_address *local = local_of(node);
        if (local->is_generated && local->address.words[0] == prefix->prefix.words[0]) {
            renew_address(local, prefix);
            return;
        }
        generated += local->is_generated;
    }
    if (prefix->valid_seconds == 0)
        return;
    struct local_address *local =
        generated < AUTOCONF_ADDRESSES_MAX ? generate(interface, &prefix->prefix, 0) : NULL;
    if (!local) {
        net_count(interface->net, EVENT_AUTOCONF_REFUSALS);
        return;
    }
    local->valid_until = deadline_after(interface, prefix->valid_seconds);
    local->preferred_until = deadline_after(interface, prefix->preferred_seconds);
    local_address_announce(local);
}

/* ---- Routes ---- */

enum route_kind {
    ROUTE_ON_LINK,
    ROUTE_DEFAULT,
    ROUTE_SPECIFIC,
};

static enum route_kind kind_of(const struct route_key *key)
{
    if (ip_is_unspecified(&key->gateway))
        return ROUTE_ON_LINK;
    return key->length == 0 ? ROUTE_DEFAULT : ROUTE_SPECIFIC;
}

static bool has_room_for_route(const struct interface *interface, enum route_kind kind)
{
    static const size_t limits[] = {
        [ROUTE_ON_LINK] = AUTOCONF_PREFIXES_MAX,
        [ROUTE_DEFAULT] = AUTOCONF_ROUTERS_MAX,
        [ROUTE_SPECIFIC] = AUTOCONF_ROUTES_MAX,
    };
    size_t count = 0;
    LIST_EACH (node, &interface->advertised_routes)
        count += kind_of(&route_of(node)->key) == kind;
    return count < limits[kind];
}

static void renew_route(struct interface *interface, const struct route_key *key, uint32_t seconds,
                        int8_t preference)
{
    struct route *route = route_find(interface, key);
    if (seconds == 0) {
        if (route)
            route_remove(route);
        return;
    }
    if (!route &&
        (!has_room_for_route(interface, kind_of(key)) || route_add(interface, key, &route) < 0)) {
        net_count(interface->net, EVENT_AUTOCONF_REFUSALS);
        return;
    }
    if (route->preference != preference || route->failed_at != 0)
        net_invalidate_paths(interface->net);
    route->preference = preference;
    route->failed_at = 0;
    route->expires = deadline_after(interface, seconds);
}

void autoconf_forget_router(struct interface *interface, const struct ip_address *router)
{
    LIST_EACH (node, &interface->advertised_routes) {
        if (ip_equal(&route_of(node)->key.gateway, router))
            route_remove(route_of(node));
    }
    /* A redirect to any other address says that the destination itself is on the link. */
    if (ip_is_link_local(router))
        destination_forget_redirects(interface, router);
    enforce_lifetimes(&interface->lifetime_timer);
}

static bool may_be_advertised(const struct ip_address *prefix)
{
    return !ip_is_link_local(prefix) && !ip_is_multicast(prefix) && !ip_is_v4(prefix);
}

static void take_prefix(struct interface *interface, const struct nd_prefix *prefix)
{
    const struct route_key key = {
        .prefix = prefix->prefix, .length = prefix->length, .is_advertised = true};
    if (prefix->on_link)
        renew_route(interface, &key, prefix->valid_seconds, 0);
    if (prefix->autonomous)
        configure_address(interface, prefix);
}

/* ---- Parameters ---- */

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return MAX(least, MIN(value, most));
}

/* From half to one and a half times the base, so that hosts do not probe in step. */
static void set_reachable_time(struct interface *interface, uint64_t base)
{
    if (base == interface->base_reachable_time)
        return;
    interface->base_reachable_time = base;
    interface->reachable_time = base / 2 + runtime_random(interface->net->runtime) % base;
}

static void take_parameters(struct interface *interface, const struct nd_message *message)
{
    if (message->hop_limit != 0)
        interface->hop_limit = message->hop_limit;
    if (message->reachable_milliseconds != 0)
        set_reachable_time(interface, clamp(message->reachable_milliseconds * MILLISECOND,
                                            REACHABLE_MIN, REACHABLE_MAX));
    if (message->retransmit_milliseconds != 0)
        interface->retransmit_time =
            clamp(message->retransmit_milliseconds * MILLISECOND, RETRANSMIT_MIN, RETRANSMIT_MAX);
    if (message->mtu >= IPV6_MTU_MIN && message->mtu <= interface->link->device->caps.mtu &&
        message->mtu != interface->advertised_mtu) {
        interface->advertised_mtu = message->mtu;
        net_invalidate_paths(interface->net);
    }
}

void autoconf_take_advertisement(struct interface *interface, const struct ip_address *router,
                                 const struct nd_message *message)
{
    struct route_key key = {.gateway = *router, .is_advertised = true};
    struct nd_prefix prefix;
    struct nd_route route;
    size_t position = 0;
    if (message->router_seconds != 0)
        net_disarm(interface->net, &interface->solicitation_timer);
    take_parameters(interface, message);
    renew_route(interface, &key, message->router_seconds, message->preference);
    while (nd_next_prefix(message, &position, &prefix)) {
        if (may_be_advertised(&prefix.prefix))
            take_prefix(interface, &prefix);
    }
    for (position = 0; nd_next_route(message, &position, &route);) {
        key.prefix = route.prefix;
        key.length = route.length;
        if (may_be_advertised(&key.prefix))
            renew_route(interface, &key, route.seconds, route.preference);
    }
    enforce_lifetimes(&interface->lifetime_timer);
}

static void solicit(struct timer *timer)
{
    struct interface *interface = CONTAINER_OF(timer, struct interface, solicitation_timer);
    if (!interface_has_neighbours(interface, true) || interface->local_count == 0 ||
        interface_is_router(interface))
        return;
    nd_solicit_routers(interface);
    if (++interface->solicitations < SOLICITATIONS_MAX)
        net_arm(interface->net, timer, SOLICITATION_INTERVAL);
}

void autoconf_reset(struct interface *interface)
{
    interface->solicitation_timer.fire = solicit;
    interface->lifetime_timer.fire = enforce_lifetimes;
    interface->hop_limit = NET_HOP_LIMIT;
    interface->advertised_mtu = 0;
    interface->retransmit_time = RETRANSMIT_DEFAULT;
    interface->solicitations = 0;
    set_reachable_time(interface, REACHABLE_DEFAULT);
    solicit(&interface->solicitation_timer);
}

int autoconf_start(struct interface *interface)
{
    static const struct ip_address link_local = {.bytes = {0xfe, 0x80}};
    if (interface->link->device->is_loopback)
        return 0;
    struct local_address *local = generate(interface, &link_local, 0);
    if (!local)
        return -ENOMEM;
    local_address_announce(local);
    solicit(&interface->solicitation_timer);
    return 0;
}
