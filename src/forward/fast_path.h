/* A switch's lane for bursts of plain frames whose way is already known. */
#ifndef FORWARD_FAST_PATH_H
#define FORWARD_FAST_PATH_H

#include "buf/dma.h"
#include "net/net.h"

/* Forwards the leading frames that need no decision. Returns how many, and leaves the rest alone.
 */
size_t express_input(struct interface *interface, const struct dma_segment *frames, size_t count);

#endif
