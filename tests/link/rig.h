/* A fake link, frames to send on it, and a reading of what comes out that shares no code with it.
 */
#ifndef TESTS_LINK_RIG_H
#define TESTS_LINK_RIG_H

#include "support/check.h"
#include "support/external_memory.h"
#include "support/fake_link.h"
#include "support/pool_fixture.h"
#include "wire/tcp.h"

#define RIG_MSS 1448
#define RIG_HEADERS 66 /* of the zeroed shape, which makes a full segment 1514 bytes */

/* A zeroed shape is TCP with timestamps, over IPv4 and Ethernet. */
struct shape {
    bool ipv6;
    bool bare_ip;
    bool vlan;
    bool ip_options; /* IPv4 options, or an IPv6 extension header */
    bool udp;
};

struct rig {
    struct pool_fixture pool_fixture;
    struct pool *pool;
    const struct counters *counters;
    struct fake_link fake;
    struct link_queue *link;
    struct external_memory external;
    struct shape shape;
    enum store_kind kind; /* of the frames that it makes */
    uint8_t flags;
};

/* What a frame says, once its lengths, checksums and payload have been found right. */
struct reading {
    uint32_t offset; /* in the stream */
    size_t length;   /* of the payload */
    uint8_t flags;
    uint16_t id;
    uint16_t segment_size;
    bool partial;
};

#define RIG_FIRST_ID 0xfffe

void rig_start(struct rig *rig, struct shape shape, unsigned offloads);
void rig_finish(struct rig *rig);

/* A partial frame in lent memory, with `length` bytes of the stream from `offset` on. */
struct packet *rig_frame(struct rig *rig, uint32_t offset, size_t length, uint16_t segment_size);

void rig_send(struct rig *rig, uint32_t offset, size_t length, uint16_t segment_size);

/* Checks and frees the oldest frame that the driver took. */
struct reading rig_take(struct rig *rig);

#endif
