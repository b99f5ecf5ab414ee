/* Converts between a little-endian virtio-net header and a packet's offload metadata. */
#ifndef DRIVERS_VIRTIO_NET_HEADER_H
#define DRIVERS_VIRTIO_NET_HEADER_H

#include <linux/virtio_net.h>

#include "buf/packet.h"

struct virtio_net_hdr virtio_net_header_for(const struct packet *packet);

/* Sets the metadata of a received packet. False if the header does not fit the frame. */
bool virtio_net_header_apply(const struct virtio_net_hdr *header, bool bare_ip,
                             struct packet *packet);

/* The same for a large UDP frame, which the first call refuses. It must be segmented at once. */
bool virtio_net_header_apply_udp(const struct virtio_net_hdr *header, bool bare_ip,
                                 struct packet *packet);

#endif
