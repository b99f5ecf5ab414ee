/* For a stack that shares its addresses with another process, and knows how that one fares. */
#ifndef STACK_NOTICES_H
#define STACK_NOTICES_H

#include <sheaf/core.h>

#include "wire/peer_status.h"

/* Sends the link's peer a notice about the link's own addresses, if it takes notices. */
void stack_send_notice(struct sheaf_link *link, enum peer_status_kind kind);

#endif
