/* Chooses the guests' subnets: those of --cidr, or ones that the host does not use. */
#ifndef GATEWAY_SUBNET_CHOICE_H
#define GATEWAY_SUBNET_CHOICE_H

#include "gateway/network.h"
#include "os/error.h"

/* Parses a --cidr into the subnet of its family, which must still be zero. 0 or -EINVAL. */
int cidr_parse(const char *text, struct network *network, struct sheaf_error *error);

/*
 * Gives each family that has no subnet the default one, or another if the host's addresses, routes
 * or resolvers overlap that. `overlapped` says for each whether the first choice did overlap.
 */
void cidr_choose(struct network *network, bool overlapped[FAMILY_COUNT]);

#define CIDR_TEXT_SIZE (SHEAF_ADDRESS_TEXT_SIZE + sizeof "/128")

const char *cidr_format(const struct subnet *subnet, char text[CIDR_TEXT_SIZE]);

#endif
