/* Attaches a multipoint link and its ports to a stack, and passes on what becomes of the ports. */
#include "stack/internal.h"

#include <errno.h>

#include "link/multipoint.h"

int stack_add_multipoint(struct sheaf_stack *stack, const struct link_settings *settings,
                         struct multipoint_owner *owner, const char *reason,
                         struct sheaf_link **link)
{
    struct multipoint *multipoint = multipoint_new(&stack->pool, settings, owner);
    if (!multipoint) {
        owner->calls->destroy(owner);
        return -ENOMEM;
    }
    link_set_down(&multipoint->device, reason);
    return stack_attach(stack, &multipoint->link, link);
}

int stack_multipoint_join(struct sheaf_link *link, struct sheaf_link *port)
{
    const int error = multipoint_join(link->link->multipoint, port->link);
    if (error)
        return error;
    interface_free(port->interface);
    port->interface = link->interface;
    list_remove(&port->node);
    port->stack->link_count--;
    return 0;
}

struct sheaf_link *stack_next_port(const struct sheaf_link *link, const struct sheaf_link *port)
{
    if (!link->link->multipoint)
        return NULL;
    const struct list *ports = &link->link->multipoint->ports;
    struct list_node *node = port ? list_next(ports, &port->link->port->node) : list_first(ports);
    return node ? multipoint_port_of(node)->link->upper : NULL;
}

const struct ip_address *stack_port_address(const struct sheaf_link *port)
{
    return port->link->port->is_switch ? NULL : multipoint_port_address(port->link->port);
}

void stack_link_watch_ports(struct sheaf_link *link)
{
    link->watches_ports = true;
}

void stack_port_changed(struct sheaf_link *attached)
{
    struct multipoint_port *port = attached->link->port;
    const struct multipoint *multipoint = port->multipoint;
    struct sheaf_link *link = multipoint->link.upper;
    const size_t up_before = multipoint->up_count;
    if (attached->link->device->up && !port->is_up && stack_hide_buffers(link, attached) < 0)
        multipoint->owner->calls->refuse(multipoint->owner, attached->link, PORT_BUFFERS_SHARED,
                                         NULL);
    multipoint_port_changed(port);
    const bool stays_up = up_before > 0 && multipoint->up_count > 0;
    /* The hosts behind a switch may remember an earlier listener's MAC address. */
    interface_ports_changed(link->interface, stays_up && port->is_up && port->is_switch);
    if (stays_up && multipoint->up_count != up_before && link->watches_ports && link->handler)
        link->handler(link, NULL, link->context);
}
