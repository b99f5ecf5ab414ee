/* One direction of a path in virtual time. */
#include "delay_line.h"

#include <string.h>

#include "program.h"
#include "wire/byte_order.h"

#define ETHER_TYPE_OFFSET 12
#define ETHER_TYPE_IPV4 0x0800
#define TCP_START 34 /* Sheaf sends no IP options */
#define FRAME_MAX 1514

const struct delayed_frame *delay_line_push(struct delay_line *line,
                                            const struct sheaf_frame *frame, uint64_t due)
{
    if (line->pushed - line->popped >= DELAY_LINE_FRAMES - DELAY_LINE_BATCH)
        fail("more frames are under way than the path holds");
    struct delayed_frame *kept = &line->frames[line->pushed++ % DELAY_LINE_FRAMES];
    *kept = (struct delayed_frame){
        .due = due,
        .checksum = frame->checksum,
        .checksum_start = frame->checksum_start,
        .checksum_offset = frame->checksum_offset,
    };
    size_t length = 0;
    for (size_t i = 0; i < frame->span_count; i++) {
        const struct sheaf_span *span = &frame->spans[i];
        if (length < sizeof kept->header)
            memcpy(kept->header + length, span->data,
                   MIN(span->length, sizeof kept->header - length));
        length += span->length;
    }
    if (length > FRAME_MAX)
        fail("a frame of %zu bytes is not wire-sized", length);
    kept->header_length = (uint16_t)MIN(length, sizeof kept->header);
    if (load16(kept->header + ETHER_TYPE_OFFSET) == ETHER_TYPE_IPV4) {
        const uint8_t *tcp = kept->header + TCP_START;
        kept->sequence = load32(tcp + 4);
        kept->header_length = (uint16_t)(TCP_START + (tcp[12] >> 4) * 4);
    }
    kept->payload_length = (uint16_t)(length - kept->header_length);
    return kept;
}

const struct delayed_frame *delay_line_pop(struct delay_line *line, uint64_t now)
{
    const struct delayed_frame *next = &line->frames[line->popped % DELAY_LINE_FRAMES];
    if (line->popped == line->pushed || next->due > now)
        return NULL;
    line->popped++;
    return next;
}

void frame_batch_add(struct frame_batch *batch, const struct delayed_frame *frame)
{
    static const uint8_t zeros[FRAME_MAX];
    struct sheaf_span *spans = batch->spans[batch->count];
    spans[0] = (struct sheaf_span){frame->header, frame->header_length};
    spans[1] = (struct sheaf_span){zeros, frame->payload_length};
    batch->frames[batch->count++] = (struct sheaf_frame){
        .spans = spans,
        .span_count = frame->payload_length ? 2 : 1,
        .checksum = frame->checksum,
        .checksum_start = frame->checksum_start,
        .checksum_offset = frame->checksum_offset,
    };
}
