/*
 * Finds out whether a guest has an IPv4 address, an IPv6 address or both. A client on the host's
 * loopback means "this machine" by either address, so it is forwarded to whichever family the
 * guest's service has.
 */
#ifndef GATEWAY_FAMILY_PROBE_H
#define GATEWAY_FAMILY_PROBE_H

#include "gateway/guest.h"

/* How often to probe again while the state is unknown. */
#define FAMILY_PROBE_INTERVAL (100 * MILLISECOND)

enum family_state {
    FAMILY_UNKNOWN, /* the guest is being probed, and may be paused */
    FAMILY_PRESENT,
    FAMILY_ABSENT,
};

static inline enum family family_other(enum family family)
{
    return family == FAMILY_IPV4 ? FAMILY_IPV6 : FAMILY_IPV4;
}

/*
 * Whether a client at this address may be forwarded to either family. A remote client may not: with
 * a second address it would bypass a firewall in the guest that has refused its first.
 */
bool family_may_be_chosen(const struct guest *guest, const struct sheaf_address *client);

/* Call it only for such a client. It may send an ARP request or neighbour solicitation. */
enum family_state family_probe(struct guest *guest, enum family family);

/* `preferred`, unless the guest is known to lack it. */
enum family family_choose(struct guest *guest, enum family preferred);

#endif
