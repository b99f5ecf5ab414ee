/*
 * TCP segments as text and as bytes, written without src/wire so that the two check each other.
 *
 *     FLAGS START[:END] [ack N] [win N] [mss N] [ws N] [sackok] [ts VALUE/ECHO] [sack START:END]...
 *           [ect] [ce] [raw HEX]
 *
 * FLAGS are letters of FSRP.UEW, where the dot is ACK, or a dash for none. `raw` adds option bytes.
 */
#ifndef TESTS_SUPPORT_SEGMENT_TEXT_H
#define TESTS_SUPPORT_SEGMENT_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SEGMENT_TEXT_SIZE 256
#define SEGMENT_SYN 0x02U
#define SEGMENT_ACK 0x10U

struct segment_text {
    uint32_t start;
    uint32_t length;
    uint32_t ack;
    uint32_t timestamp;
    uint32_t echo;
    uint32_t sacks[4][2];
    int window; /* -1 if absent, like the next two */
    int mss;
    int scale;
    uint8_t flags;
    uint8_t ecn; /* IP's two bits */
    uint8_t sack_count;
    uint8_t raw_length;
    uint8_t raw[40];
    bool sack_permitted;
    bool has_timestamps;
};

struct segment_text segment_text_parse(const char *text);
void segment_text_format(const struct segment_text *segment, char text[SEGMENT_TEXT_SIZE]);

/* These leave the ports and checksum to the caller, and return the header's size. */
size_t segment_text_encode(const struct segment_text *segment, uint8_t *header);
size_t segment_text_decode(const uint8_t *header, size_t length, struct segment_text *segment);

/* Big-endian numbers of `size` bytes. */
uint32_t load_be(const uint8_t *at, size_t size);
void store_be(uint8_t *at, size_t size, size_t value);

/* The Internet checksum of the bytes and `sum`, folded and not inverted. */
uint16_t internet_sum(const uint8_t *bytes, size_t length, size_t sum);

#endif
