/*
 * Keeps the settings that are copied from the host's network up to date: the outbound address and
 * interface, the host's own address, and IPv6 once the host has it.
 */
#ifndef GATEWAY_HOST_CHANGES_H
#define GATEWAY_HOST_CHANGES_H

#include "gateway/state.h"

/* Call it after the host's addresses or routes have changed. */
void host_changes_apply(struct gateway *gateway, const struct mnl_socket *netlink);

#endif
