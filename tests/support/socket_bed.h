/* A link whose peer is at a socket's path in a temporary folder, under a virtual clock. */
#ifndef SUPPORT_SOCKET_BED_H
#define SUPPORT_SOCKET_BED_H

#include "link/link.h"
#include "os/unix_connector.h"
#include "support/check.h"
#include "support/ground.h"

/* The place and the settings may be changed until the link is opened. */
struct socket_bed {
    struct ground ground;
    struct pool *pool;
    struct counters *counters;
    struct poller *poller;
    struct unix_connector_settings place;
    struct link_settings settings;
    struct sockaddr_un address;
    struct link_queue *link;
    struct packet_queue received;
    size_t descriptors; /* that were open before */
    char folder[32];
};

size_t count_descriptors(void);

void bed_init(struct socket_bed *bed);

/* Closes the link, and fails if a buffer, timer, descriptor or file is left. */
void bed_finish(struct socket_bed *bed);

/* Takes a link that was just opened. */
void bed_take(struct socket_bed *bed, struct link_queue *link);

/* Runs the link until it may sleep. */
void bed_settle(struct socket_bed *bed);

/* Whether a loop that slept now would be woken. */
bool bed_is_woken(struct socket_bed *bed);
void bed_assert_down(const struct socket_bed *bed, const char *reason);

/* Bytes that depend on the frame's number and their place in it. */
void numbered_fill(uint8_t *bytes, size_t length, unsigned number);
void numbered_assert(const uint8_t *bytes, size_t length, unsigned number);
struct packet *bed_numbered_frame(struct socket_bed *bed, size_t length, unsigned number);

/* Checks the oldest received frame, and gives it to the caller. */
struct packet *bed_take_frame(struct socket_bed *bed, size_t length, unsigned number);

/* The same, but frees it. */
void bed_expect_frame(struct socket_bed *bed, size_t length, unsigned number);

#endif
