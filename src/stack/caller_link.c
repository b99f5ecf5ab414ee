/* The link whose driver is the application: sheaf_link_new() and sheaf_link_input(). */
#include "stack/internal.h"

#include <errno.h>

#define KNOWN_FLAGS (SHEAF_LINK_BARE_IP | SHEAF_LINK_CHECKSUM | SHEAF_LINK_SEGMENTATION)

_Static_assert((int)SHEAF_CHECKSUM_COMPLETE == (int)CHECKSUM_COMPLETE &&
                   (int)SHEAF_CHECKSUM_PARTIAL == (int)CHECKSUM_PARTIAL &&
                   (int)SHEAF_CHECKSUM_VERIFIED == (int)CHECKSUM_VERIFIED,
               "checksum states pass unchanged");

struct caller_link {
    struct link_device device;
    struct link_queue link;
    int (*transmit)(void *context, const struct sheaf_frame *frame);
    void *context;
    bool paused;
};

static int call_transmit(struct caller_link *caller, struct packet *packet)
{
    struct dma_segment segments[SHEAF_MAX_SPANS];
    struct sheaf_span spans[SHEAF_MAX_SPANS];
    const struct sheaf_link *attached = caller->link.upper;
    if (attached && attached->is_closing)
        return -ENETDOWN;
    const int count =
        dma_load(caller->link.pool, &caller->device.caps.dma, &packet->chain, NULL, segments);
    if (count < 0)
        return count;
    for (int i = 0; i < count; i++)
        spans[i] = (struct sheaf_span){segments[i].data, segments[i].length};
    const struct sheaf_frame frame = {
        .spans = spans,
        .span_count = (size_t)count,
        .checksum = packet->checksum,
        .checksum_start = packet->checksum_start,
        .checksum_offset = packet->checksum_offset,
        .segment_size = packet->segment_size,
    };
    return caller->transmit(caller->context, &frame);
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct caller_link *caller = CONTAINER_OF(link, struct caller_link, link);
    while (queue->head && !caller->paused) {
        const int error = call_transmit(caller, queue->head);
        if (error == -EAGAIN)
            caller->paused = true;
        else if (error < 0)
            packet_drop(link->pool, packet_queue_pop(queue), DROP_LINK_ERROR);
        else
            packet_free(link->pool, packet_queue_pop(queue));
    }
}

static void destroy(struct link_queue *link)
{
    struct caller_link *caller = CONTAINER_OF(link, struct caller_link, link);
    memory_release(&link->pool->runtime->memory, caller, sizeof *caller);
}

static const struct link_driver driver = {.transmit = transmit, .destroy = destroy};

int sheaf_link_new(struct sheaf_stack *stack, const struct sheaf_link_options *options,
                   struct sheaf_link **link)
{
    struct sheaf_link_options own;
    const int error =
        versioned_read(&own, sizeof own, SIZE_THROUGH(struct sheaf_link_options, mac), options);
    if (error)
        return error;
    if (own.flags & ~KNOWN_FLAGS)
        return -E2BIG;
    const bool is_multicast = (own.mac[0] & 1) != 0;
    if (!own.transmit || is_multicast ||
        (own.mtu && (own.mtu < LINK_MTU_MIN || own.mtu > LINK_MTU_MAX)) ||
        ((own.flags & SHEAF_LINK_SEGMENTATION) && !(own.flags & SHEAF_LINK_CHECKSUM)))
        return -EINVAL;
    struct caller_link *caller = memory_allocate(&stack->runtime.memory, sizeof *caller);
    if (!caller)
        return -ENOMEM;
    struct link_settings settings = {.mtu = own.mtu};
    memcpy(settings.mac.bytes, own.mac, MAC_SIZE);
    link_init(&caller->link, &caller->device, &driver, &stack->pool, &settings);
    caller->device.bare_ip = (own.flags & SHEAF_LINK_BARE_IP) != 0;
    caller->transmit = own.transmit;
    caller->context = own.context;
    caller->device.caps.dma = link_dma_limits(SHEAF_MAX_SPANS);
    if (own.flags & SHEAF_LINK_CHECKSUM)
        caller->device.caps.offloads |= LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6;
    if (own.flags & SHEAF_LINK_SEGMENTATION)
        caller->device.caps.offloads |= LINK_TSO_IPV4 | LINK_TSO_IPV6;
    link_set_up(&caller->device, &caller->device.caps);
    return stack_attach(stack, &caller->link, link);
}

static struct caller_link *caller_of(const struct sheaf_link *link)
{
    return link->link->device->driver == &driver
               ? CONTAINER_OF(link->link, struct caller_link, link)
               : NULL;
}

static void release_nothing(struct store *store)
{
    (void)store;
}

static void take_frame(struct sheaf_link *link, const struct sheaf_frame *frame,
                       struct store *store)
{
    struct pool *pool = link->link->pool;
    struct packet *packet = packet_new(pool);
    bool is_whole = packet != NULL;
    for (size_t i = 0; is_whole && i < frame->span_count; i++)
        is_whole = chain_attach(pool, &packet->chain, store, (uint8_t *)frame->spans[i].data,
                                frame->spans[i].length);
    if (!is_whole) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
    } else if (!link->link->device->up || link->is_closing) {
        packet_drop(pool, packet, DROP_LINK_DOWN);
    } else if (frame->checksum > SHEAF_CHECKSUM_VERIFIED ||
               !is_all_zeros(frame->reserved, sizeof frame->reserved)) {
        packet_drop(pool, packet, DROP_BAD_OFFLOAD);
    } else {
        packet->checksum = (uint8_t)frame->checksum;
        packet->checksum_start = frame->checksum_start;
        packet->checksum_offset = frame->checksum_offset;
        packet->segment_size = frame->segment_size;
        link_deliver(link->link, packet);
    }
}

int sheaf_link_input(struct sheaf_link *link, const struct sheaf_frame *frames, size_t count)
{
    struct sheaf_stack *stack = link->stack;
    if (!caller_of(link))
        return -EINVAL;
    if (stack->holds_output)
        return -EBUSY;
    count = MIN(count, INT32_MAX);
    struct store store;
    store_init(&store, STORE_TRANSIENT, NULL, 0, release_nothing);
    stack_begin_poll(stack);
    link_begin_batch(link->link);
    for (size_t i = 0; i < count; i++)
        take_frame(link, &frames[i], &store);
    link_end_batch(link->link);
    if (store.references > 1 && !stack->fault)
        stack->fault = "a frame that was valid for only one call is still in use";
    stack_end_poll(stack);
    stack_free_deferred(stack);
    return (int)count;
}

int sheaf_link_resume(struct sheaf_link *link)
{
    struct caller_link *caller = caller_of(link);
    if (!caller)
        return -EINVAL;
    caller->paused = false;
    stack_flush(link->stack);
    return 0;
}

int sheaf_link_set_carrier(struct sheaf_link *link, bool up)
{
    struct caller_link *caller = caller_of(link);
    if (!caller)
        return -EINVAL;
    if (up == caller->device.up)
        return 0;
    caller->paused = false;
    if (up)
        link_set_up(&caller->device, &caller->device.caps);
    else
        link_set_down(&caller->device, "the caller took it down");
    return 0;
}
