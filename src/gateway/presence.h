/*
 * Which families a guest has an address of. A client on the host's loopback means "this machine"
 * by either of its addresses, so it is led to whichever family the guest's service has.
 */
#ifndef GATEWAY_PRESENCE_H
#define GATEWAY_PRESENCE_H

#include "gateway/guest.h"

/* How often it is worth asking again. */
#define PRESENCE_PATIENCE (100 * MILLISECOND)

enum presence {
    PRESENCE_UNKNOWN, /* the guest is being asked, and may be paused */
    PRESENCE_PRESENT,
    PRESENCE_ABSENT,
};

static inline enum family family_other(enum family family)
{
    return family == FAMILY_IPV4 ? FAMILY_IPV6 : FAMILY_IPV4;
}

/*
 * Whether a client at this address may be led to either family. One on another host may not: under
 * a second address it would get round a firewall of the guest's that has refused its first.
 */
bool presence_allows_choice(const struct guest *guest, const struct sheaf_address *client);

/* Only for such a client. It may send. */
enum presence presence_of(struct guest *guest, enum family family);

/* `preferred`, unless the guest is known to lack it. */
enum family presence_choose(struct guest *guest, enum family preferred);

#endif
