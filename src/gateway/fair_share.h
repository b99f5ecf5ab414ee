/*
 * Divides a scarce resource, such as descriptors, among guests. Each may hold no more than is still
 * free. So one guest gets half, two get a third each, and some is always left for a guest that
 * comes later.
 */
#ifndef GATEWAY_FAIR_SHARE_H
#define GATEWAY_FAIR_SHARE_H

#include "gateway/network.h"

struct fair_share {
    size_t limit; /* SIZE_MAX if there is nobody to share with */
    size_t used;  /* by the guests, and by the gateway itself */
    uint32_t held[GUESTS_MAX];
};

static inline bool fair_share_has_room(const struct fair_share *share, unsigned guest)
{
    return share->used + share->held[guest] < share->limit;
}

static inline void fair_share_take(struct fair_share *share, unsigned guest)
{
    share->used++;
    share->held[guest]++;
}

static inline void fair_share_return(struct fair_share *share, unsigned guest)
{
    share->used--;
    share->held[guest]--;
}

#endif
