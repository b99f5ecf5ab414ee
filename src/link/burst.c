#include "link/burst.h"

#include "link/internal.h"
#include "wire/ethernet.h"

static size_t add_traffic(struct link_traffic *traffic, const struct dma_segment *frames,
                          size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += frames[i].length;
    traffic->frames += count;
    traffic->bytes += bytes;
    return bytes;
}

size_t link_deliver_burst(struct link_queue *link, const struct dma_segment *frames, size_t count)
{
    uint64_t *events = link->pool->runtime->counters.events;
    const size_t taken = count > 0 ? link->receive_burst(link->upper, frames, count) : 0;
    events[EVENT_FRAMES_RECEIVED] += taken;
    events[EVENT_FRAME_BYTES_RECEIVED] += add_traffic(&link->received, frames, taken);
    return taken;
}

static inline void record_reserved(struct link_queue *link, const struct dma_segment *buffers,
                                   size_t count)
{
    uint64_t *events = link->pool->runtime->counters.events;
    events[EVENT_FRAMES_SENT] += count;
    events[EVENT_FRAME_BYTES_SENT] += add_traffic(&link->sent, buffers, count);
    link->has_unpublished_burst |= count > 0;
    link_wake(link);
}

size_t link_reserve_burst(struct link_queue *link, struct dma_segment *buffers, size_t count)
{
    if (!link->device->driver->reserve_burst || !link->device->up || link->impairment ||
        link->capture)
        return 0;
    if (link->backlog.head)
        backlog_transmit(link);
    if (link->backlog.head)
        return 0;
    const size_t longest = (size_t)link->device->caps.mtu + ETHERNET_HEADER_SIZE;
    size_t fit = 0;
    while (fit < count && buffers[fit].length >= ETHERNET_HEADER_SIZE &&
           buffers[fit].length <= longest)
        fit++;
    const size_t reserved = link->device->driver->reserve_burst(link, buffers, fit);
    record_reserved(link, buffers, reserved);
    return reserved;
}

uint8_t *link_reserve_frame(struct link_queue *link, size_t length, bool is_ipv6)
{
    const struct link_device *device = link->device;
    if (!device->driver->reserve_frame || !device->up || link->impairment || link->capture ||
        link->backlog.head ||
        !(device->caps.offloads & (is_ipv6 ? LINK_CHECKSUM_IPV6 : LINK_CHECKSUM_IPV4)))
        return NULL;
    const struct dma_segment frame = {device->driver->reserve_frame(link, length), length};
    if (frame.data)
        record_reserved(link, &frame, 1);
    return frame.data;
}
