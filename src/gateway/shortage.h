/* Tells the user once of a resource that has run out, whichever kinds of flow then fail. */
#ifndef GATEWAY_SHORTAGE_H
#define GATEWAY_SHORTAGE_H

#include "gateway/state.h"

/* `refused` names the first victim, like "a DNS query". */
void shortage_tell_of_descriptors(struct gateway *gateway, const char *refused);

#endif
