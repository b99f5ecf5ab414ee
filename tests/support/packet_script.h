/*
 * These helpers script tests in the manner of packetdrill: one stack runs on a virtual clock, and
 * the test plays its peer.
 *
 * Segments are written as in segment_text.h. Sequence numbers count from each side's SYN, and the
 * stack's timestamps are milliseconds since the script began. Both streams carry `script_stream`,
 * and every frame that the stack sends is checked for its addresses, checksums and payload.
 */
#ifndef TESTS_SUPPORT_PACKET_SCRIPT_H
#define TESTS_SUPPORT_PACKET_SCRIPT_H

#include <errno.h>
#include <sheaf/core.h>
#include <string.h>

#include "base/util.h"
#include "support/check.h"
#include "support/counting_heap.h"
#include "support/external_memory.h"
#include "support/fake_link.h"
#include "support/segment_text.h"

#define RTT (100 * MILLISECOND) /* of a handshake */
#define RTO (3 * RTT)           /* which that gives */
#define SCRIPT_FRAMES 512
#define SCRIPT_STREAM_SIZE (2 * MIB)
#define SCRIPT_COMPLETIONS 16

/* Defines a test. It ends by checking that nothing more was sent, and for faults and leaks. */
#define SCRIPT_TEST(name)                                          \
    static void name(void);                                        \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        script_register(#name, name);                              \
    }                                                              \
    static void name(void)

struct script_setup {
    size_t memory_limit;
    uint32_t link_flags;
    uint8_t secret;
    bool ipv6;
    bool borrowed_frames; /* the link is `script.fake`: peer memory, all offloads */
    bool direct_rx;       /* with that: it copies what arrives, as TAP does */
    bool unaudited;       /* for very many connections, since each audit visits them all */
};

/* An IP packet from the stack. */
struct script_frame {
    uint8_t *bytes;
    size_t length;
    uint64_t at;
};

struct script {
    struct test_heap heap; /* first, since the allocator's context is the script */
    struct script_setup setup;
    uint64_t now;
    uint64_t began;
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    struct sheaf_socket *listener;
    struct sheaf_endpoint local;
    struct sheaf_endpoint peer;
    uint32_t initial; /* the stack's first sequence number, from its latest SYN */
    uint32_t peer_initial;
    uint32_t timestamp_offset;
    int peer_window; /* the latest one that a script gave */
    unsigned events;
    size_t written;
    size_t read;
    struct sheaf_completion completions[SCRIPT_COMPLETIONS];
    size_t completed;
    int transmit_result; /* a frame is taken only while this is 0 */
    struct script_frame frames[SCRIPT_FRAMES];
    size_t frames_sent;
    size_t frames_seen;
    struct fake_link fake;
    struct external_memory external;
    bool holding; /* the fake link keeps what it was sent in `held` */
    struct packet_queue held;
};

extern struct script script;
extern uint8_t script_stream[SCRIPT_STREAM_SIZE];

/* ---- The stack (packet_script.c) ---- */

void script_register(const char *name, void (*body)(void));
int script_run(void);

/* Calls that need a stack begin with the default setup if there is none. */
void script_begin(struct script_setup setup);
void script_end(void);
struct sheaf_stack_options script_stack_options(void);
struct sheaf_link_options script_link_options(void);

/* Moves the clock on, polling at each deadline. */
void pass(uint64_t duration);
void release_held_frames(void);
uint64_t counter(const char *name);

/* These act on `script.socket`. Its events gather in `script.events`. */
void open_socket(enum sheaf_protocol protocol);
void set_option(enum sheaf_option option, uint64_t value);
void listen_with(unsigned backlog);
void accept_socket(void);
void start_connect(void);
/* Connects, to a peer whose SYN has these fields. */
void establish(const char *fields);
void write_bytes(size_t length);
void read_bytes(size_t length);
void post_write(size_t length);
ptrdiff_t try_read(void);
unsigned take_events(void);
struct sheaf_tcp_info info(void);
void record_completion(const struct sheaf_completion *completion, void *context);

#define assert_state(name) assert_string_equal(info().state, name)

/* ---- The wire (packet_script_frames.c) ---- */

void script_capture(const uint8_t *packet, size_t length, bool partial_checksum);
void script_collect(void);

/* Wraps a transport packet in IP, from the peer. Its checksum is filled in if `sum_at` is not 0. */
void queue_packet(uint8_t protocol, uint8_t ecn, const uint8_t *bytes, size_t length,
                  size_t sum_at);
/* With `borrowed_frames`, queued segments are delivered together at the next poll. */
void queue_segment(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define inject(...) (queue_segment(__VA_ARGS__), pass(0))
/* An ICMP error about a packet of ours, whose second word (TCP's sequence number) is `number`. */
void inject_icmp(uint8_t type, uint8_t code, uint32_t mtu, uint8_t protocol, uint32_t number);

/* The next frame's transport packet, valid until the next call. */
const uint8_t *take_packet(uint8_t protocol, size_t *length);
struct segment_text take_segment(void);
size_t frames_waiting(void);
void forget_output(void);

/* The window and timestamps are compared if given, and a SYN's options if `mss` is. */
#define expect(...) script_expect(__FILE__, __LINE__, __VA_ARGS__)
#define expect_silence() expect("nothing")
#define expect_after(duration, ...) \
    (pass((duration)-1), expect_silence(), pass(1), expect(__VA_ARGS__))
/* Segments of the full size that carry just this range. */
#define expect_data(start, end) script_expect_data(__FILE__, __LINE__, start, end)

void script_expect(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void script_expect_data(const char *file, int line, uint32_t start, uint32_t end);

#endif
