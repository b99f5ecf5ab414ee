/* Makes a guest of each link, and of each frontend that connects to a listening ring. */
#ifndef GATEWAY_GUEST_LINKS_H
#define GATEWAY_GUEST_LINKS_H

#include "gateway/state.h"

/* Closes what gateway_add_link() has opened, and frees the guests. */
void guest_links_close(struct gateway *gateway);

#endif
