#include "support/segment_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"

static const char flag_letters[] = "FSRP.UEW";

uint32_t load_be(const uint8_t *at, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | at[i];
    return value;
}

void store_be(uint8_t *at, size_t size, size_t value)
{
    for (; size--; value >>= 8)
        at[size] = (uint8_t)value;
}

uint16_t internet_sum(const uint8_t *bytes, size_t length, size_t sum)
{
    for (size_t i = 0; i < length; i++)
        sum += i % 2 ? bytes[i] : (size_t)bytes[i] << 8;
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

static bool take_word(const char **text, const char *word)
{
    *text += strspn(*text, " ");
    if (strncmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    return true;
}

static uint32_t take_number(const char **text)
{
    char *end = NULL;
    *text += strspn(*text, ":/");
    const long long number = strtoll(*text, &end, 10);
    assert_ptr_not_equal(end, *text);
    *text = end;
    return (uint32_t)number;
}

static void take_field(const char **text, struct segment_text *segment)
{
    if (take_word(text, "ack")) {
        segment->ack = take_number(text);
    } else if (take_word(text, "win")) {
        segment->window = (int)take_number(text);
    } else if (take_word(text, "mss")) {
        segment->mss = (int)take_number(text);
    } else if (take_word(text, "ws")) {
        segment->scale = (int)take_number(text);
    } else if (take_word(text, "sackok")) {
        segment->sack_permitted = true;
    } else if (take_word(text, "sack")) {
        segment->sacks[segment->sack_count][0] = take_number(text);
        segment->sacks[segment->sack_count++][1] = take_number(text);
    } else if (take_word(text, "ts")) {
        segment->has_timestamps = true;
        segment->timestamp = take_number(text);
        segment->echo = take_number(text);
    } else if (take_word(text, "ect")) {
        segment->ecn = 2;
    } else if (take_word(text, "ce")) {
        segment->ecn = 3;
    } else if (take_word(text, "raw ")) {
        for (; **text && **text != ' '; *text += 2)
            segment->raw[segment->raw_length++] =
                (uint8_t)strtoul((char[]){(*text)[0], (*text)[1], 0}, NULL, 16);
    } else {
        assert_string_equal(*text, "");
    }
}

struct segment_text segment_text_parse(const char *text)
{
    struct segment_text segment = {.window = -1, .mss = -1, .scale = -1};
    for (; *text != ' '; text++) {
        if (*text != '-')
            segment.flags |= (uint8_t)(1U << (strchr(flag_letters, *text) - flag_letters));
    }
    segment.start = take_number(&text);
    if (*text == ':')
        segment.length = take_number(&text) - segment.start;
    while (*text)
        take_field(&text, &segment);
    return segment;
}

void segment_text_format(const struct segment_text *segment, char text[SEGMENT_TEXT_SIZE])
{
    FILE *out = fmemopen(text, SEGMENT_TEXT_SIZE, "w");
    assert_non_null(out);
    for (unsigned bit = 0; bit < 8; bit++) {
        if (segment->flags >> bit & 1)
            fputc(flag_letters[bit], out);
    }
    fprintf(out, " %d:%d", (int)segment->start, (int)(segment->start + segment->length));
    if (segment->flags & SEGMENT_ACK)
        fprintf(out, " ack %d", (int)segment->ack);
    if (segment->window >= 0)
        fprintf(out, " win %d", segment->window);
    if (segment->mss >= 0)
        fprintf(out, " mss %d", segment->mss);
    if (segment->scale >= 0)
        fprintf(out, " ws %d", segment->scale);
    if (segment->sack_permitted)
        fputs(" sackok", out);
    if (segment->has_timestamps)
        fprintf(out, " ts %u/%u", segment->timestamp, segment->echo);
    for (size_t i = 0; i < segment->sack_count; i++)
        fprintf(out, " sack %d:%d", (int)segment->sacks[i][0], (int)segment->sacks[i][1]);
    fputs((const char *[]){"", " ect1", " ect", " ce"}[segment->ecn], out);
    fclose(out);
}

static void append(uint8_t **at, size_t size, size_t value)
{
    store_be(*at, size, value);
    *at += size;
}

/* The options are packed without alignment, which a receiver must cope with. */
size_t segment_text_encode(const struct segment_text *segment, uint8_t *header)
{
    uint8_t *at = header + 20;
    if (segment->mss >= 0)
        append(&at, 4, 0x02040000U | (unsigned)segment->mss);
    if (segment->scale >= 0)
        append(&at, 3, 0x030300U | (unsigned)segment->scale);
    if (segment->sack_permitted)
        append(&at, 2, 0x0402);
    if (segment->has_timestamps) {
        append(&at, 2, 0x080a);
        append(&at, 4, segment->timestamp);
        append(&at, 4, segment->echo);
    }
    if (segment->sack_count)
        append(&at, 2, 0x0502U + 8U * segment->sack_count);
    for (size_t i = 0; i < 2 * (size_t)segment->sack_count; i++)
        append(&at, 4, segment->sacks[i / 2][i % 2]);
    for (size_t i = 0; i < segment->raw_length; i++)
        append(&at, 1, segment->raw[i]);
    while ((at - header) % 4)
        append(&at, 1, 0);
    const size_t size = (size_t)(at - header);
    store_be(header + 4, 4, segment->start);
    store_be(header + 8, 4, segment->ack);
    store_be(header + 12, 2, size / 4 << 12 | segment->flags);
    store_be(header + 14, 2, (size_t)segment->window);
    store_be(header + 16, 4, segment->flags & 0x20 ? 1 : 0); /* one urgent byte */
    return size;
}

static void decode_option(const uint8_t *option, struct segment_text *segment)
{
    const uint32_t kind_and_length = load_be(option, 2);
    if (kind_and_length == 0x0204) {
        segment->mss = (int)load_be(option + 2, 2);
    } else if (kind_and_length == 0x0303) {
        segment->scale = option[2];
    } else if (kind_and_length == 0x0402) {
        segment->sack_permitted = true;
    } else if (kind_and_length == 0x080a) {
        segment->has_timestamps = true;
        segment->timestamp = load_be(option + 2, 4);
        segment->echo = load_be(option + 6, 4);
    } else {
        assert_true(option[0] == 5 && option[1] % 8 == 2);
        segment->sack_count = option[1] / 8;
        for (size_t i = 0; i < 2 * (size_t)segment->sack_count; i++)
            segment->sacks[i / 2][i % 2] = load_be(option + 2 + 4 * i, 4);
    }
}

size_t segment_text_decode(const uint8_t *header, size_t length, struct segment_text *segment)
{
    const size_t size = (size_t)(header[12] >> 4) * 4;
    assert_in_range(size, 20, length);
    *segment = (struct segment_text){.start = load_be(header + 4, 4),
                                     .length = (uint32_t)(length - size),
                                     .ack = load_be(header + 8, 4),
                                     .flags = header[13],
                                     .window = (int)load_be(header + 14, 2),
                                     .mss = -1,
                                     .scale = -1};
    for (size_t at = 20; at < size; at += header[at] == 1 ? 1 : header[at + 1]) {
        if (header[at] != 1)
            decode_option(header + at, segment);
    }
    return size;
}
