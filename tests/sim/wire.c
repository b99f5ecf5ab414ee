#include "sim/wire.h"

#include <stdlib.h>
#include <string.h>

#include "sim/port.h"
#include "wire/byte_order.h"

#define QUOTE_MAX ((size_t)520)

static void log_frame(const struct wire *wire, const struct frame *frame, const char *outcome)
{
    if (!wire->world->verbose)
        return;
    char text[160];
    frame_describe(frame, text, sizeof text);
    world_log(wire->world, "  %c>%c %s%s", wire->from->node->name, wire->from->peer->node->name,
              text, outcome);
}

static void lose(struct wire *wire, struct frame *frame, const char *outcome)
{
    log_frame(wire, frame, outcome);
    world_disrupt(wire->world, 0);
    free(frame);
}

static void arrive(struct alarm *alarm)
{
    struct frame *frame = CONTAINER_OF(alarm, struct frame, arrival);
    list_remove(&frame->entry);
    port_receive(frame->destination, frame);
}

/* Even a perfect wire takes a moment, so that a busy pair of stacks cannot stop the clock. */
static void launch(struct wire *wire, struct frame *frame, struct port *to, uint64_t delay)
{
    if (wire->plan.pads && !to->plan.bare_ip)
        frame_pad(frame);
    frame->destination = to;
    list_append(&wire->in_flight, &frame->entry);
    alarm_set(wire->world, &frame->arrival, MAX(delay, MICROSECOND), arrive);
}

static void report_too_big(struct wire *wire, const struct frame *frame)
{
    const bool is_ipv4 = frame->layout.version == 4;
    const size_t quoted = MIN(frame->length - frame->layout.ip, QUOTE_MAX);
    uint8_t message[8 + QUOTE_MAX] = {is_ipv4 ? 3 : 2, is_ipv4 ? 4 : 0};
    store32(message + 4, wire->plan.path_mtu);
    memcpy(message + 8, frame->bytes + frame->layout.ip, quoted);
    const struct forgery forgery = {.source = frame_destination(frame),
                                    .destination = frame_source(frame),
                                    .protocol = is_ipv4 ? FRAME_ICMP : FRAME_ICMPV6};
    if (!world_fault_chance(wire->world, wire->plan.loss))
        launch(wire, frame_forge(wire->from, &forgery, message, 8 + quoted), wire->from,
               wire->plan.delay);
}

static bool is_too_big(const struct wire *wire, const struct frame *frame)
{
    return wire->plan.path_mtu && frame_packet_size(frame) > wire->plan.path_mtu &&
           !frame->layout.may_fragment;
}

static bool is_window_update(struct wire *wire, const struct segment *segment)
{
    struct segment *latest =
        &wire->latest[(segment->source_port + 3U * segment->destination_port) % WIRE_FLOWS];
    const bool is_update = segment->length == 0 && segment->acknowledged == latest->acknowledged &&
                           segment->window > latest->window;
    *latest = *segment;
    return is_update;
}

static bool is_lost(struct wire *wire, const struct frame *frame)
{
    struct world *world = wire->world;
    const struct wire_plan *plan = &wire->plan;
    if (wire->filter && !wire->filter(wire->filter_context, frame))
        return true;
    if (world_healed(world))
        return false;
    if (world_chance(world, plan->link_down))
        wire->link_down_until = world->now + world_scale(world, MICROSECOND, plan->link_down_time);
    if (world->now < wire->link_down_until || world_chance(world, plan->loss))
        return true;
    struct segment segment;
    if (!frame_read_segment(frame, &segment))
        return false;
    return (is_window_update(wire, &segment) && world_chance(world, plan->update_loss)) ||
           (segment.flags & FLAG_SYN && world_chance(world, plan->syn_loss)) ||
           (segment.flags & FLAG_FIN && world_chance(world, plan->fin_loss));
}

/* How long until the frame has passed the bottleneck, or NEVER if its queue is full. */
static uint64_t enqueue(struct wire *wire, size_t length)
{
    const uint64_t rate = wire->plan.rate;
    const uint64_t now = wire->world->now;
    if (!rate)
        return 0;
    const uint64_t wait = MAX(wire->busy_until, now) - now;
    if (wait > wire->plan.queue * 8 * SECOND / rate)
        return NEVER;
    wire->busy_until = now + wait + length * 8 * SECOND / rate;
    return wire->busy_until - now;
}

static uint64_t max_lateness(struct wire *wire)
{
    world_disrupt(wire->world, wire->plan.max_lateness);
    return world_between(wire->world, 0, wire->plan.max_lateness);
}

static void carry_packet(struct wire *wire, struct frame *frame)
{
    struct world *world = wire->world;
    const struct wire_plan *plan = &wire->plan;
    if (is_lost(wire, frame)) {
        lose(wire, frame, " LOST");
        return;
    }
    if (is_too_big(wire, frame)) {
        if (!plan->black_hole)
            report_too_big(wire, frame);
        lose(wire, frame, " TOO BIG");
        return;
    }
    uint64_t delay = enqueue(wire, frame->length);
    if (delay == NEVER) {
        lose(wire, frame, " QUEUE FULL");
        return;
    }
    delay += plan->delay;
    if (world_fault_chance(world, plan->marking) && frame_mark_congested(frame))
        LOG(world, "  the next frame is marked");
    if (world_fault_chance(world, plan->duplication)) {
        log_frame(wire, frame, " DUPLICATE");
        launch(wire, frame_copy(frame), wire->from->peer, delay + max_lateness(wire));
    }
    const bool is_late = world_fault_chance(world, plan->reordering);
    log_frame(wire, frame, is_late ? " LATE" : "");
    if (world_fault_chance(world, plan->corruption) && frame_corrupt(frame, world)) {
        LOG(world, "  that frame is CORRUPTED");
        world_disrupt(world, 0);
        world->corrupted = true;
    }
    launch(wire, frame, wire->from->peer, delay + (is_late ? max_lateness(wire) : 0));
}

void wire_carry(struct wire *wire, struct frame *frame)
{
    const size_t size = frame->offload.segment_size;
    struct segment segment;
    if (wire->plan.stripped && frame_read_segment(frame, &segment) && segment.flags & FLAG_SYN)
        frame_strip_options(frame, wire->plan.stripped);
    if (size && (wire->plan.cuts || is_too_big(wire, frame))) {
        for (size_t offset = 0; frame->layout.payload + offset < frame->length; offset += size)
            carry_packet(wire, frame_cut(frame, offset));
        free(frame);
        return;
    }
    if (wire->plan.cuts && frame->offload.checksum == SHEAF_CHECKSUM_PARTIAL)
        frame_finish_checksum(frame);
    carry_packet(wire, frame);
}
