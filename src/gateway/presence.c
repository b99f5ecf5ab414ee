/* A family is absent if ARP or neighbour discovery finds the guest only by the other one. */
#include "gateway/presence.h"

#include "gateway/lease/lease.h"
#include "stack/stand_in.h"
#include "stack/unpublished.h"
#include "wire/prefix.h"

/* Of one family, while the other answers. By then the link would know that its peer is paused. */
#define SILENCE_MAX (250 * MILLISECOND)

bool presence_allows_choice(const struct guest *guest, const struct sheaf_address *client)
{
    const struct ip_address ip = address_to_ip(client);
    return ip_is_loopback(&ip) && network_serves(&guest->network, FAMILY_IPV4) &&
           network_serves(&guest->network, FAMILY_IPV6);
}

static bool answers(const struct guest *guest, enum family family)
{
    const struct sheaf_address address = lease_guest_address(guest->lease, family);
    const struct ip_address ip = address_to_ip(&address);
    if (steward_resolve(stand_in_interface(guest->link), &ip))
        return true;
    stand_in_flush(guest->stack);
    return false;
}

enum presence presence_of(struct guest *guest, enum family family)
{
    uint64_t *since = &guest->unanswered_since[family];
    const bool is_present = answers(guest, family);
    if (is_present || !answers(guest, family_other(family)) ||
        stack_link(guest->link)->peer_paused) {
        *since = 0;
        return is_present ? PRESENCE_PRESENT : PRESENCE_UNKNOWN;
    }
    const uint64_t now = sheaf_now();
    if (!*since)
        *since = now;
    return now - *since >= SILENCE_MAX ? PRESENCE_ABSENT : PRESENCE_UNKNOWN;
}

enum family presence_choose(struct guest *guest, enum family preferred)
{
    return presence_of(guest, preferred) == PRESENCE_ABSENT ? family_other(preferred) : preferred;
}
