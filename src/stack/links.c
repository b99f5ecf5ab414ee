/* Attaches, configures and closes the links of a stack, and reports their state and its changes. */
#include "stack/internal.h"

#include <errno.h>

#include "forward/forwarder.h"
#include "link/impair.h"
#include "link/multipoint.h"
#include "net/peer_state.h"
#include "net/route.h"

static void on_link_change(void *upper)
{
    struct sheaf_link *attached = upper;
    attached->changed = true;
    link_wake(attached->link);
    attached->stack->links_changed = true;
    if (!attached->link->device->up) {
        attached->went_down = true;
        memcpy(attached->reason, attached->link->device->down_reason, sizeof attached->reason);
    }
}

static void on_peer_pause(void *upper)
{
    const struct sheaf_link *attached = upper;
    if (attached->port)
        switch_port_peer_paused(attached->port);
    else if (attached->link->port)
        multipoint_port_paused(attached->link->port);
    else
        interface_peer_paused(attached->interface);
}

static void on_host_change(void *upper, enum peer_status_kind kind,
                           const struct ip_address *address)
{
    const struct sheaf_link *attached = upper;
    interface_host_changed(attached->interface, kind, address);
}

static void report_change(struct sheaf_link *attached)
{
    const bool went_down = attached->went_down;
    attached->changed = false;
    attached->went_down = false;
    if (attached->port)
        switch_port_link_changed(attached->port);
    else
        interface_link_changed(attached->interface);
    if (went_down) {
        attached->reported_up = false;
        if (attached->handler)
            attached->handler(attached, attached->reason, attached->context);
    }
    if (attached->link->device->up && !attached->reported_up) {
        attached->reported_up = true;
        if (attached->handler)
            attached->handler(attached, NULL, attached->context);
    }
}

void stack_report_link_changes(struct sheaf_stack *stack)
{
    stack->links_changed = false;
    LIST_EACH (node, &stack->links) {
        struct sheaf_link *attached = CONTAINER_OF(node, struct sheaf_link, node);
        for (struct sheaf_link *port = NULL; (port = stack_next_port(attached, port));) {
            if (!port->changed)
                continue;
            port->changed = false;
            stack_port_changed(port);
            /* The loss of one peer is acted on before the link comes up for the next. */
            if (attached->changed)
                report_change(attached);
        }
        if (attached->changed)
            report_change(attached);
    }
}

/* Nothing is placed while a change is unreported, since the link's handler would run first. */
static bool find_flow(void *upper, const struct tcp_flow_key *key, struct tcp_flow_state *state)
{
    const struct sheaf_link *attached = upper;
    return !attached->stack->links_changed &&
           tcp_find_flow(attached->stack->tcp, key, interface_index(attached->interface), state);
}

/* The cached next hops are stale until a change is reported. */
static size_t receive_burst(void *upper, const struct dma_segment *frames, size_t count)
{
    const struct sheaf_link *attached = upper;
    return attached->stack->links_changed ? 0
                                          : switch_port_input_burst(attached->port, frames, count);
}

int stack_attach(struct sheaf_stack *stack, struct link_queue *link, struct sheaf_link **attached)
{
    static const struct link_upcalls upcalls = {.receive = stack_receive,
                                                .changed = on_link_change,
                                                .paused = on_peer_pause,
                                                .host_changed = on_host_change};
    struct memory *memory = &stack->runtime.memory;
    struct sheaf_link *added = memory_allocate(memory, sizeof *added);
    stack_update_time(stack);
    int error = added ? interface_new(stack->net, link, &added->interface) : -ENOMEM;
    if (!error && stack->forwarder &&
        !(added->port = switch_port_new(stack->forwarder, added->interface))) {
        interface_free(added->interface);
        error = -ENOMEM;
    }
    if (error) {
        memory_release(memory, added, sizeof *added);
        link_destroy(link);
        return error;
    }
    added->stack = stack;
    added->link = link;
    added->reported_up = link->device->up;
    link->upcalls = &upcalls;
    link->device->is_switch_port = added->port != NULL;
    if (link->device->is_switch_port)
        link->receive_burst = receive_burst;
    else
        link->find_flow = find_flow;
    link->upper = added;
    list_append(&stack->links, &added->node);
    list_append(&stack->active_links, &link->poll_node);
    stack->link_count++;
    /* What the interface has to announce leaves with the first poll, once the caller is ready. */
    stack->links_changed = true;
    *attached = added;
    return 0;
}

struct link_queue *stack_link(const struct sheaf_link *link)
{
    return link->link;
}

void stack_link_set_name(struct sheaf_link *link, const char *name)
{
    const size_t length = MIN(strlen(name), LINK_NAME_SIZE - 1);
    memmove(link->link->device->name, name, length);
    link->link->device->name[length] = '\0';
}

void stack_link_set_capture(struct sheaf_link *link, struct link_capture *capture)
{
    link->link->capture = capture;
}

struct link_capture *stack_link_capture(const struct sheaf_link *link)
{
    return link->link->capture;
}

int stack_link_impair(struct link_queue *link, const struct impair_settings *settings)
{
    const int error = link_impair(link, settings);
    if (error)
        link_destroy(link);
    return error;
}

bool stack_link_wait_for_room(struct sheaf_link *link, struct link_waiter *waiter)
{
    if (link_has_room(link->link))
        return false;
    link_wait(link->link, waiter);
    return true;
}

void stack_forget_peer(struct sheaf_link *link)
{
    interface_forget_peer(link->interface);
    stack_flush(link->stack);
}

void stack_send_host_status(struct sheaf_link *link, enum peer_status_kind kind,
                            const struct ip_address *addresses, size_t count)
{
    peer_status_send(link->interface, kind, addresses, count);
    stack_flush(link->stack);
}

void stack_send_own_status(struct sheaf_link *link, enum peer_status_kind kind)
{
    peer_status_send_own(link->interface, kind);
    link_flush(link->link);
}

static void close_link(struct sheaf_link *link)
{
    struct sheaf_stack *stack = link->stack;
    link_flush(link->link);
    link->link->upcalls = NULL;
    if (link->link->port) {
        multipoint_leave(link->link->port);
        interface_ports_changed(link->interface, false);
    } else {
        list_remove(&link->node);
        if (link->port)
            switch_port_free(link->port);
        interface_free(link->interface);
        stack->link_count--;
    }
    list_remove(&link->link->poll_node);
    link->link->active_list = NULL;
    link_destroy(link->link);
    memory_release(&stack->runtime.memory, link, sizeof *link);
}

void sheaf_link_close(struct sheaf_link *link)
{
    if (!link)
        return;
    struct sheaf_stack *stack = link->stack;
    if (stack->in_poll) {
        stack_close_link_later(link);
        return;
    }
    for (struct sheaf_link *port; (port = stack_next_port(link, NULL));)
        close_link(port);
    close_link(link);
    stack_flush(stack);
}

void sheaf_link_watch(struct sheaf_link *link, sheaf_link_handler *handler, void *context)
{
    link->handler = handler;
    link->context = context;
}

bool sheaf_address_is_ipv4(const struct sheaf_address *address)
{
    const struct ip_address own = address_to_ip(address);
    return ip_is_v4(&own);
}

int sheaf_link_add_address(struct sheaf_link *link, const struct sheaf_address *address,
                           unsigned prefix_length)
{
    const struct ip_address own = address_to_ip(address);
    stack_update_time(link->stack);
    link->stack->links_changed = true;
    return interface_add_address(link->interface, &own, prefix_length);
}

int sheaf_link_set_gateway(struct sheaf_link *link, const struct sheaf_address *gateway)
{
    const struct ip_address own = address_to_ip(gateway);
    stack_update_time(link->stack);
    return interface_set_gateway(link->interface, &own);
}

int sheaf_link_add_route(struct sheaf_link *link, const struct sheaf_address *prefix,
                         unsigned prefix_length, const struct sheaf_address *gateway)
{
    const struct ip_address network = address_to_ip(prefix);
    const struct ip_address next_hop = gateway ? address_to_ip(gateway) : (struct ip_address){0};
    if (link->link->device->is_loopback)
        return -EINVAL;
    return interface_add_route(link->interface, &network, prefix_length,
                               gateway ? &next_hop : NULL);
}

/* ---- Status ---- */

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

int sheaf_link_info(const struct sheaf_link *link, struct sheaf_link_info *info)
{
    const struct link_queue *queue = link->link;
    const unsigned lacking = ~queue->device->caps.offloads;
    struct sheaf_link_info own = {
        .down_reason = queue->device->up ? NULL : queue->device->down_reason,
        .flags = (lacking & (LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6) ? 0 : SHEAF_LINK_CHECKSUM) |
                 (lacking & (LINK_TSO_IPV4 | LINK_TSO_IPV6) ? 0 : SHEAF_LINK_SEGMENTATION),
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
        .sent = queue->sent,
        .received = queue->received,
        .up = queue->device->up,
        .bare_ip = queue->device->bare_ip,
        .has_more = queue->has_more,
        .is_loopback = queue->device->is_loopback,
        .has_peer = link_has_peer(queue->device),
        .peer_serves_many = queue->device->caps.peer_serves_many,
        .is_refused = queue->device->is_refused,
        .peer_paused = queue->multipoint ? queue->multipoint->paused_count > 0 : queue->peer_paused,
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
    for (const struct sheaf_link *port = NULL; (port = stack_next_port(link, port));) {
        if (link_is_sending(port->link))
            return true;
    }
    return link_is_sending(link->link);
}
