/* Verifies the checksum of a transport packet that has arrived. */
#ifndef NET_TRANSPORT_CHECKSUM_H
#define NET_TRANSPORT_CHECKSUM_H

#include "net/net.h"
#include "wire/transport.h"

/* `header` is the private copy of the chain's first `size` bytes, and is summed in their place. */
static inline bool transport_checksum_is_valid(const struct pool *pool,
                                               const struct ip_info *ip_info,
                                               const struct chain *chain, const uint8_t *header,
                                               size_t size)
{
    const uint64_t sum = (uint64_t)pseudo_header_sum(&ip_info->source, &ip_info->destination,
                                                     ip_info->protocol, chain->length) +
                         pool->runtime->checksum(header, size) + chain_checksum(pool, chain, size);
    return checksum_fold(sum) == UINT16_MAX;
}

#endif
