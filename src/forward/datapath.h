/*
 * The forwarding path. A batch of frames from one port goes through it in stages, so that the cache
 * misses of each stage overlap:
 *
 *   1. copy each frame's headers, and start the route lookups;
 *   2. check the IP headers, and finish the lookups;
 *   3. find each frame's output link, in the bridge's table or among the cached next hops;
 *   4. write the new headers and send.
 *
 * A frame that has no output link after stage 3 is an exception. The two calls differ only in how
 * they hold the frames, and so in stage 4 and in what they do at an exception.
 */
#ifndef FORWARD_DATAPATH_H
#define FORWARD_DATAPATH_H

#include "forward/port.h"

/* Takes the packets. Each exception goes to the bridge, the router or the network layer. */
void datapath_forward_packets(struct switch_port *port, struct packet *const *packets,
                              size_t count);

/*
 * Copies bare frames straight into the output links' buffers, up to the first exception or full
 * link. Returns how many it sent, and drops none: the driver delivers the rest as packets.
 */
size_t datapath_forward_burst(struct switch_port *port, const struct dma_segment *frames,
                              size_t count);

#endif
