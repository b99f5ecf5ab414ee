#include <errno.h>

#include "net/nd.h"

#define ANNOUNCE_INTERVAL (2 * SECOND)
#define BROADCAST_PREFIX_MAX (IPV4_MAPPED_BITS + 30)

static uint32_t hash_of(const struct net *net, const struct ip_address *address)
{
    return (uint32_t)net_hash(net, NET_HASH_LOCAL, address, 0);
}

struct local_address *interface_find_address(const struct interface *interface,
                                             const struct ip_address *address)
{
    LIST_EACH (node, &interface->locals[!ip_is_v4(address)]) {
        if (ip_equal(&local_of(node)->address, address))
            return local_of(node);
    }
    return NULL;
}

struct local_address *net_find_address(const struct net *net, const struct ip_address *address,
                                       uint16_t scope)
{
    const bool any_interface = scope == 0 || !ip_is_link_local(address);
    TABLE_EACH_MATCH (entry, &net->locals, hash_of(net, address)) {
        struct local_address *local = CONTAINER_OF(entry, struct local_address, entry);
        if (ip_equal(&local->address, address) && local->state != LOCAL_DUPLICATE &&
            (any_interface || local->interface->index == scope))
            return local;
    }
    return NULL;
}

bool net_has_address(const struct net *net, const struct ip_address *address)
{
    return net_find_address(net, address, 0) || (net->loopback && ip_is_loopback(address));
}

bool interface_is_broadcast(const struct interface *interface, const struct ip_address *address)
{
    LIST_EACH (node, &interface->locals[false]) {
        if (local_address_is_broadcast(local_of(node), address))
            return true;
    }
    return ip_is_limited_broadcast(address);
}

/* No conflict was reported. Announcing again makes up for a first message that was lost. */
static void finish_announcement(struct timer *timer)
{
    struct local_address *local = CONTAINER_OF(timer, struct local_address, announce_timer);
    const bool is_ipv6 = !ip_is_v4(&local->address);
    if (!interface_has_neighbours(local->interface, is_ipv6))
        return;
    if (!is_ipv6) {
        arp_announce(local);
        return;
    }
    local->state = LOCAL_CONFIRMED;
    mld_join(local);
    nd_announce(local);
}

void local_address_announce(struct local_address *local)
{
    struct interface *interface = local->interface;
    const bool is_ipv6 = !ip_is_v4(&local->address);
    if (!interface_has_neighbours(interface, is_ipv6))
        return;
    if (!is_ipv6) {
        arp_announce(local);
        net_arm(interface->net, &local->announce_timer, ANNOUNCE_INTERVAL);
        return;
    }
    local->state = LOCAL_OPTIMISTIC;
    mld_join(local);
    nd_detect_duplicate(local);
    net_arm(interface->net, &local->announce_timer, interface->retransmit_time);
}

void local_address_repeat(struct local_address *local)
{
    if (local->state == LOCAL_CONFIRMED)
        finish_announcement(&local->announce_timer);
}

int local_address_add(struct interface *interface, const struct ip_address *address,
                      unsigned prefix_length, struct local_address **added)
{
    struct net *net = interface->net;
    const bool is_ipv6 = !ip_is_v4(address);
    if (interface_find_address(interface, address) ||
        net_find_address(net, address, interface->index))
        return -EEXIST;
    if (interface->local_count == LOCAL_ADDRESSES_MAX)
        return -ENOSPC;
    struct local_address *local = memory_allocate(&net->runtime->memory, sizeof *local);
    if (!local)
        return -ENOMEM;
    const uint64_t random = runtime_random(net->runtime);
    memcpy(local->nonce, &random, sizeof local->nonce);
    local->address = *address;
    local->prefix_length = (uint8_t)prefix_length;
    local->broadcast = UINT32_MAX;
    if (!is_ipv6 && prefix_length <= BROADCAST_PREFIX_MAX)
        local->broadcast = ipv4_number(address) | UINT32_MAX >> (prefix_length - IPV4_MAPPED_BITS);
    local->state =
        is_ipv6 && !interface->link->device->bare_ip ? LOCAL_OPTIMISTIC : LOCAL_CONFIRMED;
    local->preferred_until = NEVER;
    local->valid_until = NEVER;
    local->interface = interface;
    local->announce_timer.fire = finish_announcement;
    list_append(&interface->locals[is_ipv6], &local->node);
    table_insert(&net->locals, &local->entry, hash_of(net, address));
    interface->local_count++;
    net->routes.version += !ip_is_link_local(address);
    net_invalidate_paths(net);
    *added = local;
    return 0;
}

void local_address_remove(struct local_address *local)
{
    struct net *net = local->interface->net;
    net_disarm(net, &local->announce_timer);
    list_remove(&local->node);
    table_remove(&net->locals, &local->entry);
    local->interface->local_count--;
    net->routes.version += !ip_is_link_local(&local->address);
    net_invalidate_paths(net);
    memory_release(&net->runtime->memory, local, sizeof *local);
}

static bool has_link_scope(const struct ip_address *address)
{
    return ip_is_link_local(address) ||
           (address->bytes[0] == 0xff && ipv6_group_scope(address) <= IPV6_LINK_SCOPE);
}

static bool is_unique_local(const struct ip_address *address)
{
    return (address->bytes[0] & 0xfe) == 0xfc;
}

/* Each rule is one bit of the score, the most important first. The score is never 0. */
static unsigned score_source(const struct local_address *local,
                             const struct ip_address *destination,
                             const struct ip_address *next_hop)
{
    const struct ip_address *source = &local->address;
    const bool rules[] = {
        has_link_scope(source) == has_link_scope(destination),
        local->preferred_until > local->interface->net->runtime->now,
        is_unique_local(source) == is_unique_local(destination),
        ip_common_bits(source, next_hop) >= local->prefix_length,
        local->state == LOCAL_CONFIRMED,
    };
    const unsigned common = ip_common_bits(source, destination);
    unsigned score = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(rules); i++)
        score = score << 1 | rules[i];
    return score << 8 | MIN(common, local->prefix_length);
}

const struct local_address *interface_select_source(const struct interface *interface,
                                                    const struct ip_address *destination,
                                                    const struct ip_address *next_hop)
{
    const bool leaves_link = !ip_equal(destination, next_hop);
    const struct local_address *best = NULL;
    unsigned best_score = 0;
    LIST_EACH (node, &interface->locals[!ip_is_v4(destination)]) {
        const struct local_address *local = local_of(node);
        if (local->state == LOCAL_DUPLICATE || (leaves_link && ip_is_link_local(&local->address)))
            continue;
        const unsigned score = score_source(local, destination, next_hop);
        /* Other things being equal, the user's choice beats a generated address. */
        if (score > best_score ||
            (best && score == best_score && best->is_generated && !local->is_generated)) {
            best = local;
            best_score = score;
        }
    }
    return best;
}
