#include "wire/tcp.h"

#include "base/util.h"

enum option_kind {
    OPTION_END = 0,
    OPTION_NOP = 1,
    OPTION_MSS = 2,
    OPTION_WINDOW_SCALE = 3,
    OPTION_SACK_PERMITTED = 4,
    OPTION_SACK = 5,
    OPTION_TIMESTAMPS = 8,
};

#define OPTION_PREFIX 2 /* kind and length */
#define SACK_BLOCK_SIZE 8

/* An option of an unknown kind or the wrong length is ignored. */
static void parse_option(uint8_t kind, const uint8_t *value, size_t length,
                         struct tcp_header *header)
{
    if (kind == OPTION_TIMESTAMPS && length == 8) {
        header->has_timestamps = true;
        header->timestamp = load32(value);
        header->timestamp_echo = load32(value + 4);
    } else if (kind == OPTION_SACK && length % SACK_BLOCK_SIZE == 0) {
        header->sack_count = (uint8_t)MIN(length / SACK_BLOCK_SIZE, TCP_SACK_BLOCKS_MAX);
        for (size_t i = 0; i < header->sack_count; i++, value += SACK_BLOCK_SIZE)
            header->sacks[i] = (struct sack_block){load32(value), load32(value + 4)};
    } else if (kind == OPTION_MSS && length == 2) {
        header->mss = load16(value);
    } else if (kind == OPTION_WINDOW_SCALE && length == 1) {
        header->has_window_scale = true;
        header->window_scale = MIN(value[0], TCP_WINDOW_SCALE_MAX);
    } else if (kind == OPTION_SACK_PERMITTED && length == 0) {
        header->sack_permitted = true;
    }
}

bool tcp_header_parse(const uint8_t *bytes, size_t size, struct tcp_header *header)
{
    *header = tcp_fixed_header(bytes);
    size_t at = TCP_HEADER_SIZE;
    while (at < size && bytes[at] != OPTION_END) {
        if (bytes[at] == OPTION_NOP) {
            at++;
            continue;
        }
        const size_t length = at + 1 < size ? bytes[at + 1] : 0;
        if (length < OPTION_PREFIX || length > size - at)
            return false;
        parse_option(bytes[at], bytes + at + OPTION_PREFIX, length - OPTION_PREFIX, header);
        at += length;
    }
    return true;
}

size_t tcp_header_size(const struct tcp_header *header)
{
    size_t size = TCP_HEADER_SIZE;
    size += header->mss ? 4 : 0;
    size += header->has_window_scale ? 4 : 0;
    size += header->sack_permitted ? 4 : 0;
    size += header->has_timestamps ? TCP_TIMESTAMPS_SIZE : 0;
    size += header->sack_count ? 4 + (size_t)header->sack_count * SACK_BLOCK_SIZE : 0;
    return size;
}

/* Pads in front so that the option ends on a word. Returns where its value goes. */
static uint8_t *begin_option(uint8_t **at, enum option_kind kind, size_t value_length)
{
    const size_t length = OPTION_PREFIX + value_length;
    for (size_t padded = length; padded % 4; padded++)
        *(*at)++ = OPTION_NOP;
    uint8_t *option = *at;
    option[0] = (uint8_t)kind;
    option[1] = (uint8_t)length;
    *at += length;
    return option + OPTION_PREFIX;
}

void tcp_header_emit(const struct tcp_header *header, uint16_t checksum, uint8_t *bytes)
{
    uint8_t *at = bytes + TCP_HEADER_SIZE;
    if (header->mss)
        store16(begin_option(&at, OPTION_MSS, 2), header->mss);
    if (header->has_window_scale)
        *begin_option(&at, OPTION_WINDOW_SCALE, 1) = header->window_scale;
    if (header->sack_permitted)
        begin_option(&at, OPTION_SACK_PERMITTED, 0);
    if (header->has_timestamps) {
        uint8_t *value = begin_option(&at, OPTION_TIMESTAMPS, 8);
        store32(value, header->timestamp);
        store32(value + 4, header->timestamp_echo);
    }
    if (header->sack_count) {
        uint8_t *value =
            begin_option(&at, OPTION_SACK, (size_t)header->sack_count * SACK_BLOCK_SIZE);
        for (size_t i = 0; i < header->sack_count; i++, value += SACK_BLOCK_SIZE) {
            store32(value, header->sacks[i].start);
            store32(value + 4, header->sacks[i].end);
        }
    }
    store16(bytes, header->source_port);
    store16(bytes + 2, header->destination_port);
    store32(bytes + TCP_SEQUENCE_OFFSET, header->sequence);
    store32(bytes + 8, header->ack);
    bytes[12] = (uint8_t)((at - bytes) / 4 << 4);
    bytes[TCP_FLAGS_OFFSET] = header->flags;
    store16(bytes + 14, header->window);
    memcpy(bytes + TCP_CHECKSUM_OFFSET, &checksum, sizeof checksum);
    store16(bytes + 18, header->urgent_pointer);
}

struct tcp_header tcp_reset_for(const struct tcp_header *segment, size_t length)
{
    struct tcp_header reset = {.source_port = segment->destination_port,
                               .destination_port = segment->source_port,
                               .flags = TCP_RST};
    if (segment->flags & TCP_ACK) {
        reset.sequence = segment->ack;
        return reset;
    }
    reset.flags |= TCP_ACK;
    reset.ack = segment->sequence + (uint32_t)length + ((segment->flags & TCP_SYN) != 0) +
                ((segment->flags & TCP_FIN) != 0);
    return reset;
}
