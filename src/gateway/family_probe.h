/*
 * Which families a guest has an address of. A client on the host's loopback means "this machine"
 * by either of its addresses, so it is led to whichever family the guest's service has.
 */
#ifndef GATEWAY_FAMILY_PROBE_H
#define GATEWAY_FAMILY_PROBE_H

#include "gateway/guest.h"

/* How often it is worth asking again. */
#define FAMILY_PROBE_INTERVAL (100 * MILLISECOND)

enum family_state {
    FAMILY_UNKNOWN, /* the guest is being asked, and may be paused */
    FAMILY_PRESENT,
    FAMILY_ABSENT,
};

static inline enum family family_other(enum family family)
{
    return family == FAMILY_IPV4 ? FAMILY_IPV6 : FAMILY_IPV4;
}

/*
 * Whether a client at this address may be led to either family. One on another host may not: under
 * a second address it would get round a firewall of the guest's that has refused its first.
 */
bool family_may_be_chosen(const struct guest *guest, const struct sheaf_address *client);

/* Only for such a client. It may send. */
enum family_state family_probe(struct guest *guest, enum family family);

/* `preferred`, unless the guest is known to lack it. */
enum family family_choose(struct guest *guest, enum family preferred);

#endif
