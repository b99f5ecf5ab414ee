/* Bridges and routes on a stack. */
#include "stack/switch.h"

#include <errno.h>

#include "forward/bridge.h"
#include "forward/forwarder.h"
#include "forward/router.h"
#include "net/route.h"
#include "stack/internal.h"

int stack_start_switching(struct sheaf_stack *stack, bool routes)
{
    return net_start_switching(stack->net, routes);
}

int stack_add_bridge(struct sheaf_stack *stack, const struct mac_address *mac,
                     struct sheaf_link **bridge)
{
    struct link_queue *link = NULL;
    int error = bridge_new(stack->net, mac, &link);
    if (error == 0)
        error = stack_attach(stack, link, bridge);
    if (error == 0)
        bridge_start((*bridge)->interface);
    return error;
}

int stack_bridge_join(struct sheaf_link *bridge, struct sheaf_link *port)
{
    return bridge->stack == port->stack ? bridge_join(bridge->interface, port->interface) : -EINVAL;
}

uint32_t stack_bridge_mtu(const struct sheaf_link *bridge)
{
    return bridge_mtu(bridge->interface);
}

int stack_add_route(struct sheaf_stack *stack, struct sheaf_link *link,
                    const struct ip_address *prefix, unsigned length,
                    const struct ip_address *gateway)
{
    struct interface *interface = link ? link->interface : route_find_link(stack->net, gateway);
    return interface ? interface_add_exclusive_route(interface, prefix, length, gateway)
                     : -ENETUNREACH;
}

int stack_compile_routes(struct sheaf_stack *stack)
{
    return router_prepare(stack->net);
}

void stack_force_shared_buffers(struct sheaf_stack *stack)
{
    net_force_sharing(stack->net);
}
