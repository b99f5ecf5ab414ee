#include "sim/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire/byte_order.h"

#define ETHERNET_LEAST 60
#define IPV6_HOP_BY_HOP 0
#define IPV6_FRAGMENT 44

struct frame *frame_new(size_t length)
{
    struct frame *frame = must_have(malloc(sizeof *frame + MAX(length, ETHERNET_LEAST)));
    *frame = (struct frame){.length = length};
    return frame;
}

struct frame *frame_copy(const struct frame *frame)
{
    struct frame *copy = frame_new(frame->length);
    copy->offload = frame->offload;
    copy->layout = frame->layout;
    memcpy(copy->bytes, frame->bytes, frame->length);
    return copy;
}

struct frame *frame_gather(const struct sheaf_frame *spans)
{
    size_t length = 0;
    for (size_t i = 0; i < spans->span_count; i++)
        length += spans->spans[i].length;
    struct frame *frame = frame_new(length);
    frame->offload = *spans;
    frame->offload.spans = NULL;
    uint8_t *at = frame->bytes;
    for (size_t i = 0; i < spans->span_count; i++)
        at = mempcpy(at, spans->spans[i].data, spans->spans[i].length);
    return frame;
}

void frame_pad(struct frame *frame)
{
    while (frame->length < ETHERNET_LEAST)
        frame->bytes[frame->length++] = 0x55;
}

void frames_free(struct list *frames)
{
    LIST_EACH (entry, frames)
        free(CONTAINER_OF(entry, struct frame, entry));
    list_init(frames);
}

static void dissect_ipv4(const uint8_t *ip, struct layout *layout)
{
    const uint16_t fragment = load16(ip + 6);
    layout->transport = layout->ip + (size_t)(ip[0] & 0xf) * 4;
    layout->protocol = ip[9];
    layout->may_fragment = !(fragment & 0x4000);
    layout->is_fragment = (fragment & 0x3fff) != 0;
    layout->has_transport = (fragment & 0x1fff) == 0;
}

static void dissect_ipv6(const uint8_t *ip, struct layout *layout)
{
    size_t offset = 40;
    layout->protocol = ip[6];
    layout->has_transport = true;
    if (layout->protocol == IPV6_HOP_BY_HOP) {
        layout->protocol = ip[offset];
        offset += ((size_t)ip[offset + 1] + 1) * 8;
    }
    if (layout->protocol == IPV6_FRAGMENT) {
        layout->protocol = ip[offset];
        layout->is_fragment = true;
        layout->has_transport = (load16(ip + offset + 2) & 0xfff8) == 0;
        offset += 8;
    }
    layout->transport = layout->ip + offset;
}

static bool is_tcp(const struct layout *layout)
{
    return layout->protocol == SHEAF_TCP && !layout->is_fragment;
}

void frame_dissect(struct frame *frame, bool bare_ip)
{
    struct layout *layout = &frame->layout;
    *layout = (struct layout){.ip = bare_ip ? 0 : ETHERNET_SIZE};
    if (!bare_ip && load16(frame->bytes + 12) == 0x0806)
        return;
    const uint8_t *ip = frame->bytes + layout->ip;
    layout->version = ip[0] >> 4;
    if (layout->version == 4)
        dissect_ipv4(ip, layout);
    else
        dissect_ipv6(ip, layout);
    layout->payload = layout->transport;
    if (is_tcp(layout) && frame->length >= layout->transport + 20)
        layout->payload += (size_t)(frame->bytes[layout->transport + 12] >> 4) * 4;
}

bool frame_read_segment(const struct frame *frame, struct segment *segment)
{
    if (!is_tcp(&frame->layout) || frame->layout.payload == frame->layout.transport)
        return false;
    const uint8_t *tcp = frame->bytes + frame->layout.transport;
    *segment = (struct segment){
        .source_port = load16(tcp),
        .destination_port = load16(tcp + 2),
        .sequence = load32(tcp + 4),
        .acknowledged = load32(tcp + 8),
        .flags = tcp[13],
        .window = load16(tcp + 14),
        .length = frame->length - frame->layout.payload,
    };
    return true;
}

size_t frame_packet_size(const struct frame *frame)
{
    const size_t size = frame->offload.segment_size;
    const size_t end = size ? MIN(frame->layout.payload + size, frame->length) : frame->length;
    return end - frame->layout.ip;
}

bool address_is_ipv4(const struct sheaf_address *address)
{
    return address->bytes[0] == 0 && address->bytes[11] == 0xff;
}

static struct sheaf_address read_address(const struct frame *frame, size_t which)
{
    struct sheaf_address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    const uint8_t *ip = frame->bytes + frame->layout.ip;
    if (frame->layout.version == 4)
        memcpy(address.bytes + 12, ip + 12 + 4 * which, 4);
    else
        memcpy(address.bytes, ip + 8 + 16 * which, 16);
    return address;
}

struct sheaf_address frame_source(const struct frame *frame)
{
    return read_address(frame, 0);
}

struct sheaf_address frame_destination(const struct frame *frame)
{
    return read_address(frame, 1);
}

void frame_describe(const struct frame *frame, char *text, size_t size)
{
    const struct layout *layout = &frame->layout;
    struct segment tcp;
    if (!layout->version) {
        snprintf(text, size, "ARP");
    } else if (!frame_read_segment(frame, &tcp)) {
        snprintf(text, size, "IPv%u protocol %u%s, %zu bytes", layout->version, layout->protocol,
                 layout->is_fragment ? " fragment" : "", frame->length - layout->ip);
    } else {
        char flags[9] = "";
        for (size_t bit = 0, count = 0; bit < 8; bit++) {
            if (tcp.flags >> bit & 1)
                flags[count++] = "FSRP.UEW"[bit];
        }
        snprintf(text, size, "%u>%u [%s] seq %u ack %u win %u options %zu length %zu",
                 tcp.source_port, tcp.destination_port, flags, tcp.sequence, tcp.acknowledged,
                 tcp.window, layout->payload - layout->transport - 20, tcp.length);
    }
}
