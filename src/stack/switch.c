/* Implements api/switch.h: it finds the port or the bridge of a link, and calls forward/. */
#include "api/switch.h"

#include <errno.h>

#include "forward/bridge.h"
#include "forward/router.h"
#include "stack/internal.h"

int stack_start_switching(struct sheaf_stack *stack, bool is_router)
{
    return packet_forwarder_new(stack->net, is_router, &stack->forwarder);
}

int stack_add_bridge(struct sheaf_stack *stack, const struct mac_address *mac,
                     struct sheaf_link **link)
{
    struct bridge *bridge = bridge_new(stack->net, mac);
    const int error = bridge ? stack_attach(stack, &bridge->link, link) : -ENOMEM;
    if (error == 0)
        bridge->interface = (*link)->interface;
    return error;
}

int stack_bridge_join(struct sheaf_link *link, struct sheaf_link *port)
{
    struct bridge *bridge = bridge_of_link(link->link);
    return bridge && link->stack == port->stack ? bridge_join(bridge, port->port) : -EINVAL;
}

uint32_t stack_bridge_mtu(const struct sheaf_link *link)
{
    return bridge_of_link(link->link)->mtu;
}

int stack_add_route(struct sheaf_stack *stack, struct sheaf_link *link,
                    const struct ip_address *prefix, unsigned length,
                    const struct ip_address *gateway)
{
    struct interface *interface =
        link ? link->interface : route_find_link(stack->net, gateway, NULL);
    return interface ? interface_add_exclusive_route(interface, prefix, length, gateway)
                     : -ENETUNREACH;
}

int stack_compile_routes(struct sheaf_stack *stack)
{
    return router_compile(stack->forwarder->router);
}
