/* Guests that reach each other. The gateway answers for them, and copies their packets across. */
#ifndef GATEWAY_GUEST_TO_GUEST_H
#define GATEWAY_GUEST_TO_GUEST_H

#include "gateway/guest.h"

int guest_to_guest_new(struct guest *guest, struct guest_to_guest **port);

/* The rest copes with NULL. */
void guest_to_guest_free(struct guest_to_guest *port);

/* Whether the address is the guest's. One that it made up for IPv6 becomes so if it is nobody's. */
bool guest_to_guest_claim(struct guest_to_guest *port, const struct sheaf_address *address);

/* Gives up what it has claimed. */
void guest_to_guest_forget(struct guest_to_guest *port);

#endif
