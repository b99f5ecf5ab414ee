/* Which network the guests get: the one of --cidr, or one that the host does not use. */
#ifndef GATEWAY_SUBNET_CHOICE_H
#define GATEWAY_SUBNET_CHOICE_H

#include "gateway/network.h"
#include "os/error.h"

/* Reads a --cidr into the subnet of its family, which must still be zero. -EINVAL, with the cure.
 */
int cidr_parse(const char *text, struct network *network, struct sheaf_error *error);

/*
 * Gives each family that has no subnet the usual one, or another if the host's addresses, routes or
 * resolvers overlap that. `overlapped` says of each whether the first choice did overlap.
 */
void cidr_choose(struct network *network, bool overlapped[FAMILY_COUNT]);

#define CIDR_TEXT_SIZE (SHEAF_ADDRESS_TEXT_SIZE + sizeof "/128")

const char *cidr_format(const struct subnet *subnet, char text[CIDR_TEXT_SIZE]);

#endif
