/* This module reads and writes the frames on simulated wires, without the stack's own parsers. */
#ifndef SIM_FRAME_H
#define SIM_FRAME_H

#include <sheaf/core.h>

#include "sim/world.h"

#define ETHERNET_SIZE 14
#define FRAME_ICMP 1
#define FRAME_ICMPV6 58

enum frame_flag {
    FLAG_FIN = 0x01,
    FLAG_SYN = 0x02,
    FLAG_RST = 0x04,
    FLAG_PSH = 0x08,
    FLAG_ACK = 0x10,
    FLAG_CWR = 0x80,
};

enum strip {
    STRIP_SACK = 0x1,
    STRIP_TIMESTAMPS = 0x2,
    STRIP_SCALING = 0x4,
    STRIP_ALL = 0x7,
};

/* Where a frame's parts start. Unless it is IP, only `ip` is set. */
struct layout {
    size_t ip;
    size_t transport;
    size_t payload; /* of TCP; else the same as `transport` */
    uint8_t version;
    uint8_t protocol;
    bool is_fragment;
    bool has_transport; /* false for a later fragment */
    bool may_fragment;
};

struct segment {
    uint16_t source_port;
    uint16_t destination_port;
    uint32_t sequence;
    uint32_t acknowledged;
    uint8_t flags; /* enum frame_flag */
    uint16_t window;
    size_t length;
};

struct port;

/* Free it with free(). */
struct frame {
    struct alarm arrival;
    struct list_node entry;
    struct port *destination;
    struct sheaf_frame offload; /* without spans */
    struct layout layout;
    size_t length;
    uint8_t bytes[];
};

/* What a forged packet says about itself. */
struct forgery {
    struct sheaf_address source;
    struct sheaf_address destination;
    uint8_t protocol;
    uint32_t fragment_id; /* if not 0, it is a fragment, and the next two apply */
    uint16_t fragment_offset;
    bool more_fragments;
    uint8_t option_words; /* IPv4 */
    uint8_t options[40];
};

/* It has room to be padded to Ethernet's least length. */
struct frame *frame_new(size_t length);
struct frame *frame_copy(const struct frame *frame);
struct frame *frame_gather(const struct sheaf_frame *spans);
void frame_pad(struct frame *frame);
void frames_free(struct list *frames);

/* Sets the layout of a well-formed frame. */
void frame_dissect(struct frame *frame, bool bare_ip);

/* False unless it is TCP. */
bool frame_read_segment(const struct frame *frame, struct segment *segment);

/* The length of the longest IP packet that the frame stands for. */
size_t frame_packet_size(const struct frame *frame);
struct sheaf_address frame_source(const struct frame *frame);
struct sheaf_address frame_destination(const struct frame *frame);

/* Finishes a partial checksum as a device would, from the offsets alone. */
void frame_finish_checksum(struct frame *frame);

/* The wire-sized segment of a large frame whose payload starts at `offset`. */
struct frame *frame_cut(const struct frame *large, size_t offset);

/* Blanks those options of a SYN, so that each end takes the other for an older stack. */
void frame_strip_options(struct frame *syn, unsigned stripped);

/* False if the frame is not ECN-capable. */
bool frame_mark_congested(struct frame *frame);

/* Flips one bit that a checksum covers. False if there is none. */
bool frame_corrupt(struct frame *frame, struct world *world);

/* A packet for `to`, from its wire's other end. Lengths and checksums are set right. */
struct frame *frame_forge(const struct port *to, const struct forgery *forgery, const void *payload,
                          size_t length);

/* Writes the 20 bytes of a TCP header without options. */
void segment_write(const struct segment *segment, uint8_t *header);

void frame_describe(const struct frame *frame, char *text, size_t size);

bool address_is_ipv4(const struct sheaf_address *address);

#endif
