/*
 * TCP frames past 64 KiB, which Linux takes when their IPv4 length is 0 (its "BIG TCP"). Each write
 * runs the kernel's TCP, wakes the reader and earns an ACK, so fewer writes are much cheaper.
 *
 * Frames are joined only if they wait in the queue together, and only for the kernel itself: a
 * frame that it forwarded would have to be cut in software. That the kernel is the host behind an
 * address shows in what comes from there: the device's own MAC address, and an unspent TTL.
 *
 * The kernel has 17 pieces for a frame, and does not reclaim memory to find larger ones than pages.
 * So where its memory is fragmented it refuses a joined frame, and still takes the parts.
 */
#ifndef DRIVERS_TAP_BIG_TCP_H
#define DRIVERS_TAP_BIG_TCP_H

#include "buf/packet.h"
#include "drivers/tap/attach.h"

#define BIG_TCP_SIZE_MAX (512 * KIB) /* 16 of the largest pieces that the kernel looks for */
#define BIG_TCP_PAUSE SECOND         /* after a refusal */

struct big_tcp {
    bool allowed;
    bool bare_ip;
    struct mac_address device_mac;
    struct ip_address kernel; /* the latest address that showed those signs */
    uint64_t paused_until;
};

void big_tcp_init(struct big_tcp *big_tcp, const struct tap_device *device);
void big_tcp_observe(struct big_tcp *big_tcp, const struct packet *received);

/*
 * A new frame, of up to `pieces_max` buffers, that stands for the first `*parts` of `queue` and
 * shares their payload; or NULL. The queue, which is not empty, stays as it is.
 */
struct packet *big_tcp_join(const struct big_tcp *big_tcp, struct pool *pool,
                            const struct packet_queue *queue, size_t pieces_max, size_t *parts);

#endif
