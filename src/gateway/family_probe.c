/*
 * Finds out whether a guest has an IPv4 address, an IPv6 address or both. A client on the host's
 * loopback means "this machine" by either address, so it is forwarded to whichever family the
 * guest's service has. A family is absent if ARP or neighbour discovery finds the guest only by the
 * other one.
 */
#include "gateway/guest.h"

#include "api/links.h"
#include "wire/prefix.h"

/* How long one family may be silent while the other answers. A paused peer is known by then. */
#define SILENCE_MAX (250 * MILLISECOND)

bool family_may_be_chosen(const struct guest *guest, const struct sheaf_address *client)
{
    const struct ip_address ip = address_to_ip(client);
    return ip_is_loopback(&ip) && network_serves(&guest->network, FAMILY_IPV4) &&
           network_serves(&guest->network, FAMILY_IPV6);
}

static bool answers(const struct guest *guest, enum family family)
{
    const struct ip_address ip = address_to_ip(&guest->addresses[family]);
    return stack_resolve_neighbour(guest->link, &ip);
}

enum family_state family_probe(struct guest *guest, enum family family)
{
    uint64_t *since = &guest->unanswered_since[family];
    const bool is_present = answers(guest, family);
    if (is_present || !answers(guest, family_other(family)) ||
        stack_link_status(guest->link).peer_paused) {
        *since = 0;
        return is_present ? FAMILY_PRESENT : FAMILY_UNKNOWN;
    }
    const uint64_t now = sheaf_now();
    if (!*since)
        *since = now;
    return now - *since >= SILENCE_MAX ? FAMILY_ABSENT : FAMILY_UNKNOWN;
}

enum family family_choose(struct guest *guest, enum family preferred)
{
    return family_probe(guest, preferred) == FAMILY_ABSENT ? family_other(preferred) : preferred;
}
