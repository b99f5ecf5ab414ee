/* Spreads a link's frames over its queues, so that each flow keeps its order. */
#ifndef LINK_STEER_H
#define LINK_STEER_H

#include "buf/chain.h"

/* The queue, of `count`, for an Ethernet frame. What is not IP takes the first. */
size_t frame_select_queue(const struct chain *chain, size_t count);

#endif
