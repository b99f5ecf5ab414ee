/* Reports the state and statistics of a stack's links. */
#include "stack/internal.h"

struct sheaf_link *stack_next_link(const struct sheaf_stack *stack, const struct sheaf_link *link)
{
    struct list_node *node =
        link ? list_next(&stack->links, &link->node) : list_first(&stack->links);
    return node ? CONTAINER_OF(node, struct sheaf_link, node) : NULL;
}

uint16_t sheaf_link_index(const struct sheaf_link *link)
{
    return interface_index(link->interface);
}

bool sheaf_link_is_up(const struct sheaf_link *link)
{
    return link->link->device->up;
}

static uint32_t flag_if_all(unsigned offloads, unsigned wanted, uint32_t flag)
{
    return (offloads & wanted) == wanted ? flag : 0;
}

int sheaf_link_info(const struct sheaf_link *link, struct sheaf_link_info *info)
{
    const struct link_queue *queue = link->link;
    const unsigned offloads = queue->device->caps.offloads;
    struct sheaf_link_info own = {
        .down_reason = queue->device->up ? NULL : queue->device->down_reason,
        .flags =
            flag_if_all(offloads, LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6, SHEAF_LINK_CHECKSUM) |
            flag_if_all(offloads, LINK_TSO_IPV4 | LINK_TSO_IPV6, SHEAF_LINK_SEGMENTATION),
        .mtu = queue->device->caps.mtu,
    };
    if (queue->device->bare_ip)
        own.flags |= SHEAF_LINK_BARE_IP;
    else
        memcpy(own.mac, queue->device->mac.bytes, MAC_SIZE);
    return versioned_write(info, SIZE_THROUGH(struct sheaf_link_info, mac), &own, sizeof own);
}

struct link_status stack_link_status(const struct sheaf_link *link)
{
    const struct link_queue *queue = link->link;
    return (struct link_status){
        .name = queue->device->name,
        .down_reason = queue->device->down_reason,
        .buffer_memory = queue->region,
        .mtu = queue->device->caps.mtu,
        .inbound_frames = queue->device->inbound_frames,
        .queued_frames = (uint32_t)queue->backlog.count,
        .borrows_frames = rx_budget_applies(&queue->rx_budget),
        .should_read_first = rx_budget_should_read_first(&queue->rx_budget),
        .sent = queue->sent,
        .received = queue->received,
        .up = queue->device->up,
        .bare_ip = queue->device->bare_ip,
        .is_loopback = queue->device->is_loopback,
        .has_peer = link_has_peer(queue->device),
        .peer_paused = queue->peer_paused,
    };
}

struct link_usage stack_link_usage(const struct sheaf_link *link)
{
    struct link_queue *queue = link->link;
    return queue->device->up && queue->device->driver->usage ? queue->device->driver->usage(queue)
                                                             : (struct link_usage){0};
}

bool stack_link_is_sending(const struct sheaf_link *link)
{
    return link_is_sending(link->link);
}
