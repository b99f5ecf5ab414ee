/*
 * The budget for borrowed receive memory, and the whole policy on how long such memory is held.
 *
 * The ring, vhost and loopback links deliver frames that still lie in the sender's memory
 * (STORE_PEER). The sender gets a slot back only when the last reference to its frame goes, so
 * a frame that waits in our stack holds up the link. Each queue therefore has one budget:
 *
 *   Payload that waits for a reader stays in place for at most RX_BORROW_TIMEOUT.
 *   Past a quarter of the limit, a reader that polls for itself reads before it polls again.
 *   Past three quarters, or once the largest frame would not fit, a poll stops early.
 *   Past the limit, which is half of the ring, the stack copies the oldest payload out.
 *
 * Whatever may wait without a time limit is copied out at once (buf/copy_out.h): data that is out
 * of order, fragments, and frames that wait for a neighbour, an impairment or a full link.
 */
#ifndef LINK_RX_BUDGET_H
#define LINK_RX_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

#define RX_BORROW_TIMEOUT MILLISECOND

/* It counts slots of the sender's ring. A link that borrows nothing leaves it zeroed. */
struct rx_budget {
    size_t borrowed;
    size_t limit;
    size_t frame_slots; /* of the largest frame, if that may be over a quarter of the limit */
};

/* ---- For drivers ---- */

static inline void rx_budget_set_ring_size(struct rx_budget *budget, size_t slots)
{
    budget->limit = slots / 2;
}

static inline void rx_budget_charge(struct rx_budget *budget, size_t slots)
{
    budget->borrowed += slots;
}

static inline void rx_budget_release(struct rx_budget *budget, size_t slots)
{
    budget->borrowed -= slots;
}

/* ---- For the layers above ---- */

/* Whether received frames are borrowed, so that waiting for a larger batch would cost a copy. */
static inline bool rx_budget_applies(const struct rx_budget *budget)
{
    return budget->limit > 0;
}

static inline bool rx_budget_should_read_first(const struct rx_budget *budget)
{
    return budget->borrowed > budget->limit / 4;
}

/* One more large frame might force a copy of payload that the reader is about to take. */
static inline bool rx_budget_should_stop_poll(const struct rx_budget *budget)
{
    return budget->borrowed + MAX(budget->frame_slots, budget->limit / 4) > budget->limit;
}

static inline bool rx_budget_must_copy_out(const struct rx_budget *budget)
{
    return budget->borrowed > budget->limit;
}

#endif
