/* A fake link, frames to send on it, and an independent parser for what comes out. */
#ifndef TESTS_LINK_LINK_FIXTURE_H
#define TESTS_LINK_LINK_FIXTURE_H

#include "support/check.h"
#include "support/external_memory.h"
#include "support/fake_link.h"
#include "support/pool_fixture.h"
#include "wire/tcp.h"

#define FIXTURE_MSS 1448
#define FIXTURE_HEADERS 66 /* of the zeroed shape, which makes a full segment 1514 bytes */

/* A zeroed shape is TCP with timestamps, over IPv4 and Ethernet. */
struct shape {
    bool ipv6;
    bool bare_ip;
    bool vlan;
    bool ip_options; /* IPv4 options, or an IPv6 extension header */
    bool udp;
};

struct fixture {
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

#define FIXTURE_FIRST_ID 0xfffe

void fixture_start(struct fixture *fixture, struct shape shape, unsigned offloads);
void fixture_finish(struct fixture *fixture);

/* A partial frame in lent memory, with `length` bytes of the stream from `offset` on. */
struct packet *fixture_frame(struct fixture *fixture, uint32_t offset, size_t length,
                             uint16_t segment_size);

void fixture_send(struct fixture *fixture, uint32_t offset, size_t length, uint16_t segment_size);

/* Checks and frees the oldest frame that the driver took. */
struct reading fixture_take(struct fixture *fixture);

#endif
