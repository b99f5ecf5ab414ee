/* This module parses and writes the TCP header and its options. */
#ifndef WIRE_TCP_H
#define WIRE_TCP_H

#include "wire/transport.h"

#define TCP_SEQUENCE_OFFSET 4
#define TCP_FLAGS_OFFSET 13
#define TCP_SACK_BLOCKS_MAX 4
#define TCP_TIMESTAMPS_SIZE 12
#define TCP_WINDOW_SCALE_MAX 14

enum tcp_flag {
    TCP_FIN = 0x01,
    TCP_SYN = 0x02,
    TCP_RST = 0x04,
    TCP_PSH = 0x08,
    TCP_ACK = 0x10,
    TCP_URG = 0x20,
    TCP_ECE = 0x40,
    TCP_CWR = 0x80,
};

struct sack_block {
    uint32_t start;
    uint32_t end;
};

struct tcp_header {
    uint16_t source_port;
    uint16_t destination_port;
    uint32_t sequence;
    uint32_t ack;
    uint16_t window;
    uint16_t urgent_pointer;
    uint8_t flags;

    uint8_t sack_count; /* at most 3 beside timestamps */
    uint16_t mss;       /* 0 if absent */
    bool has_window_scale;
    uint8_t window_scale;
    bool sack_permitted;
    bool has_timestamps;
    uint32_t timestamp;
    uint32_t timestamp_echo;
    struct sack_block sacks[TCP_SACK_BLOCKS_MAX];
};

/* The size that the first TCP_HEADER_SIZE bytes claim, which may be too small to be valid. */
static inline size_t tcp_claimed_size(const uint8_t *bytes)
{
    return (size_t)(bytes[12] >> 4) * 4;
}

static inline struct tcp_header tcp_fixed_header(const uint8_t *bytes)
{
    return (struct tcp_header){
        .source_port = load16(bytes),
        .destination_port = load16(bytes + 2),
        .sequence = load32(bytes + TCP_SEQUENCE_OFFSET),
        .ack = load32(bytes + 8),
        .flags = bytes[TCP_FLAGS_OFFSET],
        .window = load16(bytes + 14),
        .urgent_pointer = load16(bytes + 18),
    };
}

/* Nearly every header has just the timestamps, after two NOPs (RFC 7323, appendix A). */
#define TCP_USUAL_SIZE (TCP_HEADER_SIZE + TCP_TIMESTAMPS_SIZE)
#define TCP_USUAL_OPTION 0x0101080aU

/* Reads a header that is laid out like that, and returns false for any other. */
static inline bool tcp_header_parse_usual(const uint8_t bytes[TCP_USUAL_SIZE],
                                          struct tcp_header *header)
{
    if (tcp_claimed_size(bytes) != TCP_USUAL_SIZE ||
        load32(bytes + TCP_HEADER_SIZE) != TCP_USUAL_OPTION)
        return false;
    *header = tcp_fixed_header(bytes);
    header->has_timestamps = true;
    header->timestamp = load32(bytes + TCP_HEADER_SIZE + 4);
    header->timestamp_echo = load32(bytes + TCP_HEADER_SIZE + 8);
    return true;
}

/* Reads a header of `size` bytes. False if its options are malformed. */
bool tcp_header_parse(const uint8_t *bytes, size_t size, struct tcp_header *header);

size_t tcp_header_size(const struct tcp_header *header);

/* Writes tcp_header_size() bytes. `checksum` is stored as it is. */
void tcp_header_emit(const struct tcp_header *header, uint16_t checksum, uint8_t *bytes);

/* The reset that answers a segment with `length` bytes of data (RFC 9293, section 3.10.7.1). */
struct tcp_header tcp_reset_for(const struct tcp_header *segment, size_t length);

#endif
