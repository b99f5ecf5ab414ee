/* The reset with which a bridge answers for a host that is gone. */
#ifndef FORWARD_TCP_RESET_H
#define FORWARD_TCP_RESET_H

#include "net/net.h"

/* NULL unless the frame is untagged and holds a TCP segment, directly after IP, that is no reset.
 */
struct packet *stray_reset_for(struct net *net, const struct packet *frame);

#endif
