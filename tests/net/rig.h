/* Runs the network layer between a recording link and a recording transport, on a virtual clock. */
#ifndef TESTS_NET_RIG_H
#define TESTS_NET_RIG_H

#include <errno.h>

#include "net/net.h"
#include "support/frame_builder.h"
#include "support/pool_fixture.h"

#define US4 "192.0.2.1"
#define PEER4 "192.0.2.2"
#define FAR4 "203.0.113.9"
#define US6 "2001:db8::1"
#define PEER6 "2001:db8::2"
#define FAR6 "2001:db8:ffff::9"
#define ROUTER6 "fe80::2"

#define SOLICIT "8700 0000 00000000"
#define ANSWER "8800 0000 60000000" /* solicited, and overriding */

#define RIG_FRAMES_KEPT 300

struct family {
    const char *us;
    const char *peer;
    const char *far;
    size_t header_size;
};

extern const struct family families[2];

#define FAMILIES_END (families + ARRAY_LENGTH(families))

struct rig {
    struct pool_fixture pool_fixture;
    struct net *net;
    struct link_device device;
    struct link_queue link;
    struct interface *interface;
    char link_local[48];

    size_t sent_count;
    size_t taken_count;
    struct packet last_sent; /* without its chain */
    struct bytes sent[RIG_FRAMES_KEPT];

    bool refuses;
    size_t arrivals;
    struct ip_info ip_info;
    struct packet last_arrived; /* without its chain, but with its length */
    uint8_t payload[65536];
    size_t errors;
    struct net_error error;
};

extern struct rig rig;

/* An interface with a link that is down, and no address but its link-local one. */
void rig_start(size_t memory_limit, bool bare_ip);
void rig_link_up(struct link_queue *link, struct interface *interface, uint32_t mtu);
void rig_link_down(void);
struct interface *rig_add_link(struct link_queue *link, struct link_device *device, bool bare_ip);
void rig_add_address(struct interface *interface, const char *address, unsigned length);

/* Adds US4 and US6, brings the link up, and skips the announcements that follow. */
void rig_configure(void);

/* The fixtures: a link that is down, a configured one, and one that has resolved both gateways. */
int rig_link_is_down(void **state);
int rig_configured(void **state);
int rig_with_gateways(void **state);
int rig_finish(void **state);

#define RIG_TEST(test, setup) cmocka_unit_test_setup_teardown(test, setup, rig_finish)
#define TEST(name) static void name(void **state __attribute__((unused)))

#define DROPS(reason) rig.pool_fixture.runtime.counters.dropped[DROP_##reason]
#define COUNT(event) rig.pool_fixture.runtime.counters.events[EVENT_##event]

void advance(uint64_t duration);
size_t memory_used(void);
bool is_asleep(void);

/* The frame is in two external buffers, which must be released before the call returns. */
void receive_on(struct interface *interface, struct bytes frame, struct packet metadata);
void receive_frame(struct bytes frame);

/* From the peer's link address to ours. */
void receive_ip(struct bytes packet);

/* The peer answers an ARP request or a neighbour solicitation for `address`. */
void answer_as(const char *address, const char *mac);

struct net_path path_to(const char *remote);
int resolve_error(const char *remote);

/* Sends the first `length` bytes of the test stream. */
void send_stream(struct net_path *path, uint8_t protocol, unsigned flags, size_t length);
struct packet *stream_packet(size_t length);

/* What the link got, in order. */
size_t unread(void);
void skip_sent(void);
struct bytes next_frame(void);
struct bytes next_ip(void);

/* Sends a datagram, and checks that it leaves at once for this link address. */
void assert_goes_to(const char *remote, const char *mac);

/* Checks that the next thing sent is this ICMP message, which routers may fragment. */
void check_icmp(const char *from, const char *to, struct bytes message, const char *file, int line);
#define assert_icmp(from, to, message) check_icmp(from, to, message, __FILE__, __LINE__)

/* Checks that the last packet passed up was the first `length` bytes of the test stream. */
void assert_stream_arrived(size_t length);

#endif
