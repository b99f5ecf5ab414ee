/*
 * Joins large TCP frames into one of over 64 KiB, which Linux accepts if its IP length is 0 (BIG
 * TCP). Each write runs the kernel's TCP, wakes the reader and causes an ACK, so fewer writes are
 * much cheaper.
 *
 * Frames are joined only if they wait in the backlog together, and only if they are for the kernel
 * itself, which would have to segment them in software to forward them. An address counts as the
 * kernel's if packets come from it with the device's own MAC address and the initial TTL.
 *
 * The kernel stores a frame in 17 pieces, and does not reclaim memory to find pieces larger than a
 * page. So when its memory is fragmented it refuses a joined frame, but still accepts the parts.
 */
#ifndef DRIVERS_TAP_BIG_TCP_H
#define DRIVERS_TAP_BIG_TCP_H

#include "buf/packet.h"
#include "drivers/tap/attach.h"

#define BIG_TCP_SIZE_MAX (512 * KIB) /* 16 of the largest pieces that the kernel looks for */

struct big_tcp {
    bool allowed;
    bool allows_ipv6;
    bool bare_ip;
    struct mac_address device_mac;
    struct ip_address kernel[2]; /* the latest IPv4 and IPv6 address that looked like its own */
    uint64_t pause;              /* it doubles with each refusal in a row */
    uint64_t paused_until;
};

void big_tcp_init(struct big_tcp *big_tcp, const struct tap_device *device, bool has_tso);
void big_tcp_observe(struct big_tcp *big_tcp, const struct packet *received);

/*
 * Returns a new frame of up to `pieces_max` buffers that stands for the first `*parts` frames of
 * `queue` and shares their payload, or NULL. The queue must not be empty, and is not changed.
 */
struct packet *big_tcp_join(const struct big_tcp *big_tcp, struct pool *pool,
                            const struct packet_queue *queue, size_t pieces_max, size_t *parts);

/* Says whether the kernel took that frame. */
void big_tcp_note_result(struct big_tcp *big_tcp, bool was_taken, uint64_t now);

#endif
