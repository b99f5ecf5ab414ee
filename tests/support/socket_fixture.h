/*
 * This fixture runs a link under a virtual clock. Its peer is at a Unix socket in a temporary
 * folder.
 */
#ifndef TESTS_SUPPORT_SOCKET_FIXTURE_H
#define TESTS_SUPPORT_SOCKET_FIXTURE_H

#include "link/link.h"
#include "os/unix_connector.h"
#include "support/check.h"
#include "support/pool_fixture.h"

/* The place and the settings may be changed until the link is opened. */
struct socket_fixture {
    struct pool_fixture pool_fixture;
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

void socket_fixture_init(struct socket_fixture *fixture);

/* Closes the link, and fails if a buffer, timer, descriptor or file is left. */
void socket_fixture_finish(struct socket_fixture *fixture);

/* Takes a link that was just opened. */
void fixture_set_link(struct socket_fixture *fixture, struct link_queue *link);

/* Runs the link until it may sleep. */
void fixture_run_until_idle(struct socket_fixture *fixture);

/* Whether a loop that slept now would be woken. */
bool fixture_is_woken(struct socket_fixture *fixture);
void fixture_assert_down(const struct socket_fixture *fixture, const char *reason);

/* Bytes that depend on the frame's number and their place in it. */
void numbered_fill(uint8_t *bytes, size_t length, unsigned number);
void numbered_assert(const uint8_t *bytes, size_t length, unsigned number);
struct packet *fixture_numbered_frame(struct socket_fixture *fixture, size_t length,
                                      unsigned number);

/* Checks the oldest received frame, and gives it to the caller. */
struct packet *fixture_take_frame(struct socket_fixture *fixture, size_t length, unsigned number);

/* The same, but frees it. */
void fixture_expect_frame(struct socket_fixture *fixture, size_t length, unsigned number);

#endif
