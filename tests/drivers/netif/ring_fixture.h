/* Ring links on a real socket in a temporary folder, under a virtual clock. */
#ifndef TESTS_DRIVERS_NETIF_RING_FIXTURE_H
#define TESTS_DRIVERS_NETIF_RING_FIXTURE_H

#include "drivers/netif/netif.h"
#include "drivers/netif/ring_link.h"
#include "support/check.h"
#include "support/pool_fixture.h"

#define FRAME_HEADERS 54 /* Ethernet, IPv4 and TCP */
#define FRAME_HEADERS_IPV6 74
#define FRAME_PAYLOAD_MAX (LINK_FRAME_MAX - FRAME_HEADERS)
#define FRAME_MSS 1400

/* The settings may be changed until the end is opened. */
struct end {
    struct ring_settings ring;
    struct link_settings settings;
    struct poller *poller;
    struct link_queue *link;
    struct packet_queue received;
};

struct fixture {
    struct pool_fixture pool_fixture;
    struct pool *pool;
    struct counters *counters;
    char folder[32];
    char path[64];
    size_t descriptors; /* that were open before */
    struct end back;
    struct end front;
};

/* Whether the ends that are made from now on keep to Xen's page slots. */
extern bool ring_fixture_page_slots;

/* Runs a group of tests with run slots, and again with page slots. */
#define RUN_WITH_BOTH_KINDS_OF_SLOT(tests)                          \
    (cmocka_run_group_tests_name("run slots", tests, NULL, NULL) || \
     cmocka_run_group_tests_name("page slots", tests, ring_fixture_choose_page_slots, NULL))
int ring_fixture_choose_page_slots(void **state);

void ring_fixture_init(struct fixture *fixture);

/* Closes both ends, and fails if a buffer, grant, mapping, descriptor or file is left. */
void ring_fixture_finish(struct fixture *fixture);

void ring_fixture_open(struct fixture *fixture, struct end *end);
void ring_fixture_close(struct end *end);

/* Opens both ends and sees them up. */
void ring_fixture_connect(struct fixture *fixture);

/* Runs the ends that are open until they have nothing to do. */
void ring_fixture_run_until_idle(struct fixture *fixture);

/* Lets time pass, with the ends running. */
void ring_fixture_wait(struct fixture *fixture, uint64_t duration);

/* Frees what the end has received. */
void ring_fixture_discard(struct fixture *fixture, struct end *end);

size_t ring_fixture_mappings(void);

/* For ends beyond the fixture's two. */
void end_init(struct end *end, const char *path, bool listen);
void end_finish(struct fixture *fixture, struct end *end);

/* One turn of an event loop that does not sleep. */
unsigned end_poll(struct end *end);
void end_send(struct end *end, struct packet *packet);
struct netif *end_device(const struct end *end);
uint32_t end_grants_held(const struct end *end);
void end_assert_down(const struct end *end, const char *reason);

/* A link with this as its `find_flow` is a stack's own, and gets BIG TCP frames whole. */
tcp_flow_finder end_find_no_flow;

/* The application's memory, filled with the pattern, in a link's region or else on the heap. */
struct app_memory {
    struct store store;
    struct region *region;
};

void app_memory_init(struct app_memory *app_memory, struct region *region, size_t size);

/* Fails if a buffer still refers to it. */
void app_memory_finish(struct app_memory *app_memory);

#define PATTERN_SIZE (1032 * KIB)

/* Bytes that are random but always the same. */
const uint8_t *pattern_at(size_t offset);

void frame_write_headers(uint8_t *headers, bool is_ipv6, size_t payload);

/* TCP with a partial checksum: headers in an inline buffer, and room for `payload` bytes to come.
 */
struct packet *frame_new(struct pool *pool, bool is_ipv6, size_t payload, uint16_t segment_size);
void frame_attach(struct pool *pool, struct packet *packet, struct app_memory *app_memory,
                  size_t offset, size_t length);

/* An IPv4 frame with one piece of payload, which is large if it is longer than FRAME_MSS. */
struct packet *frame_of(struct pool *pool, struct app_memory *app_memory, size_t offset,
                        size_t length);

/* Checks that the packet's bytes from `start` on are the pattern's from `offset` on. */
void frame_assert_pattern(const struct packet *packet, size_t start, size_t offset);

#endif
