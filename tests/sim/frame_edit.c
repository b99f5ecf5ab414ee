/* Changes, corrupts and forges frames, as devices, routers and noise do. */
#include <string.h>

#include "base/checksum.h"
#include "sim/frame.h"
#include "sim/port.h"
#include "wire/byte_order.h"

static uint16_t sum(const void *data, size_t length)
{
    static checksum_function *fastest;
    if (!fastest)
        fastest = checksum_select();
    return fastest(data, length);
}

static void store_sum(uint8_t *field, uint64_t total)
{
    uint16_t value = (uint16_t)~checksum_fold(total);
    value = value ? value : 0xffff; /* UDP keeps 0 for "none" */
    memcpy(field, &value, sizeof value);
}

/* Sets the IP header's length and checksum. */
static void set_ip_checksum(struct frame *frame)
{
    const struct layout *layout = &frame->layout;
    uint8_t *ip = frame->bytes + layout->ip;
    if (layout->version == 6) {
        store16(ip + 4, (uint16_t)(frame->length - layout->ip - 40));
        return;
    }
    store16(ip + 2, (uint16_t)(frame->length - layout->ip));
    store16(ip + 10, 0);
    store_sum(ip + 10, sum(ip, layout->transport - layout->ip));
}

static void set_transport_checksum(struct frame *frame)
{
    const struct layout *layout = &frame->layout;
    const uint8_t *ip = frame->bytes + layout->ip;
    uint8_t *header = frame->bytes + layout->transport;
    const size_t length = frame->length - layout->transport;
    size_t field = 2;
    if (layout->protocol == SHEAF_TCP)
        field = 16;
    else if (layout->protocol == SHEAF_UDP)
        field = 6;
    if (length < field + 2)
        return;
    store16(header + field, 0);
    uint64_t total = sum(header, length);
    if (layout->protocol != FRAME_ICMP) {
        const uint8_t rest[] = {0, layout->protocol, (uint8_t)(length >> 8), (uint8_t)length};
        total += sum(rest, sizeof rest);
        total += layout->version == 4 ? sum(ip + 12, 8) : sum(ip + 8, 32);
    }
    store_sum(header + field, total);
}

void frame_finish_checksum(struct frame *frame)
{
    uint8_t *start = frame->bytes + frame->offload.checksum_start;
    store_sum(start + frame->offload.checksum_offset,
              sum(start, frame->length - frame->offload.checksum_start));
    frame->offload = (struct sheaf_frame){0};
}

struct frame *frame_cut(const struct frame *large, size_t offset)
{
    const size_t headers = large->layout.payload;
    const size_t left = large->length - headers - offset;
    const size_t length = MIN(left, large->offload.segment_size);
    struct frame *frame = frame_new(headers + length);
    frame->layout = large->layout;
    memcpy(frame->bytes, large->bytes, headers);
    memcpy(frame->bytes + headers, large->bytes + headers + offset, length);
    uint8_t *tcp = frame->bytes + frame->layout.transport;
    store32(tcp + 4, load32(tcp + 4) + (uint32_t)offset);
    if (offset)
        tcp[13] &= (uint8_t)~FLAG_CWR;
    if (length < left)
        tcp[13] &= (uint8_t) ~(FLAG_FIN | FLAG_PSH);
    set_ip_checksum(frame);
    set_transport_checksum(frame);
    return frame;
}

void frame_strip_options(struct frame *syn, unsigned stripped)
{
    static const uint8_t strips[] = {[3] = STRIP_SCALING, [4] = STRIP_SACK, [8] = STRIP_TIMESTAMPS};
    for (size_t at = syn->layout.transport + 20; at < syn->layout.payload;) {
        const uint8_t kind = syn->bytes[at];
        const size_t length = kind > 1 ? syn->bytes[at + 1] : 1;
        if (kind < sizeof strips && strips[kind] & stripped)
            memset(syn->bytes + at, 1, length);
        at += length;
    }
    set_transport_checksum(syn);
    syn->offload = (struct sheaf_frame){0};
}

bool frame_mark_congested(struct frame *frame)
{
    uint8_t *traffic_class = frame->bytes + frame->layout.ip + 1;
    const uint8_t bits = frame->layout.version == 4 ? 0x03 : 0x30;
    if (!frame->layout.version || !(*traffic_class & bits))
        return false;
    *traffic_class |= bits;
    set_ip_checksum(frame);
    return true;
}

/*
 * Two flips in one datagram could cancel out, so of fragments only the first is hit. A flip in a
 * length moves the end of what is summed, which goes unnoticed once in 65,536 times.
 */
bool frame_corrupt(struct frame *frame, struct world *world)
{
    const struct layout *layout = &frame->layout;
    if (!layout->has_transport || frame->offload.checksum != SHEAF_CHECKSUM_COMPLETE)
        return false;
    size_t at = layout->transport + world_scale(world, 1, frame->length - layout->transport) - 1;
    if (layout->protocol == SHEAF_UDP && (at - layout->transport) / 2 == 2)
        at = layout->transport;
    if (layout->version == 4 && world_chance(world, 20 * PERCENT))
        at = layout->ip + world_between(world, 1, 19);
    frame->bytes[at] ^= (uint8_t)(1U << world_between(world, 0, 7));
    return true;
}

static size_t write_ipv4(uint8_t *ip, const struct forgery *forgery)
{
    ip[0] = (uint8_t)(0x45 + forgery->option_words);
    store16(ip + 4, (uint16_t)forgery->fragment_id);
    if (forgery->fragment_id)
        store16(ip + 6, (uint16_t)(forgery->fragment_offset / 8 | forgery->more_fragments << 13));
    ip[8] = 255;
    ip[9] = forgery->protocol;
    memcpy(ip + 12, forgery->source.bytes + 12, 4);
    memcpy(ip + 16, forgery->destination.bytes + 12, 4);
    memcpy(ip + 20, forgery->options, sizeof forgery->options);
    return 20 + 4 * (size_t)forgery->option_words;
}

static size_t write_ipv6(uint8_t *ip, const struct forgery *forgery)
{
    ip[0] = 0x60;
    ip[6] = forgery->fragment_id ? 44 : forgery->protocol;
    ip[7] = 255;
    memcpy(ip + 8, forgery->source.bytes, 16);
    memcpy(ip + 24, forgery->destination.bytes, 16);
    if (!forgery->fragment_id)
        return 40;
    ip[40] = forgery->protocol;
    store16(ip + 42, (uint16_t)((forgery->fragment_offset & ~7U) | forgery->more_fragments));
    store32(ip + 44, forgery->fragment_id);
    return 48;
}

struct frame *frame_forge(const struct port *to, const struct forgery *forgery, const void *payload,
                          size_t length)
{
    const bool is_ipv4 = address_is_ipv4(&forgery->destination);
    uint8_t headers[ETHERNET_SIZE + 60] = {0};
    const size_t ip = to->plan.bare_ip ? 0 : ETHERNET_SIZE;
    if (ip) {
        memcpy(headers, to->mac, sizeof to->mac);
        memcpy(headers + 6, to->peer->mac, sizeof to->mac);
        store16(headers + 12, is_ipv4 ? 0x0800 : 0x86dd);
    }
    const size_t transport = ip + (is_ipv4 ? write_ipv4 : write_ipv6)(headers + ip, forgery);
    struct frame *frame = frame_new(transport + length);
    memcpy(mempcpy(frame->bytes, headers, transport), payload, length);
    frame->layout = (struct layout){.ip = ip,
                                    .transport = transport,
                                    .payload = transport,
                                    .version = is_ipv4 ? 4 : 6,
                                    .protocol = forgery->protocol};
    set_ip_checksum(frame);
    if (!forgery->fragment_id)
        set_transport_checksum(frame);
    return frame;
}

void segment_write(const struct segment *segment, uint8_t *header)
{
    store16(header, segment->source_port);
    store16(header + 2, segment->destination_port);
    store32(header + 4, segment->sequence);
    store32(header + 8, segment->acknowledged);
    header[12] = 5 << 4;
    header[13] = segment->flags;
    store16(header + 14, segment->window);
    store32(header + 16, 0);
}
