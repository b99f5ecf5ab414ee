/* Implements api/transparent.h on top of the IP layer and UDP. */
#include "api/transparent.h"

#include "net/nd.h"
#include "net/transparent.h"
#include "stack/internal.h"

void stack_set_datagram_handler(struct sheaf_stack *stack, struct datagram_handler *handler)
{
    net_set_transparent(stack->net);
    stack->net->datagram_handler = handler;
    stack->udp.transparent = handler;
}

int stack_resolve_path(struct sheaf_stack *stack, struct net_path *path)
{
    return net_path_resolve(stack->net, path);
}

void stack_send_udp(struct sheaf_stack *stack, struct net_path *path, uint16_t source_port,
                    uint16_t destination_port, struct ip_params fields, struct packet *packet)
{
    if (!udp_output(stack->net, path, source_port, destination_port,
                    net_header_flags(fields.traffic_class, fields.hop_limit), packet))
        packet_drop(&stack->pool, packet, DROP_NO_MEMORY);
    if (path->link && !link_backlog_is_short(path->link))
        stack_flush(stack);
}

void stack_send_echo_reply(struct sheaf_stack *stack, struct net_path *path, uint16_t id,
                           uint16_t sequence, struct ip_params fields, struct packet *packet)
{
    transparent_send_echo_reply(stack->net, path, id, sequence,
                                net_header_flags(fields.traffic_class, fields.hop_limit), packet);
}

void stack_send_icmp_error(struct sheaf_stack *stack, const struct icmp_error_info *info)
{
    transparent_send_icmp_error(stack->net, info);
    stack_flush(stack);
}

void stack_set_router_handler(struct sheaf_link *link, struct router_handler *handler)
{
    link->interface->router_handler = handler;
}

int stack_set_link_local(struct sheaf_link *link, const struct ip_address *address)
{
    return transparent_set_link_local(link->interface, address);
}

void stack_advertise_router(struct sheaf_link *link, const struct advertisement *advertisement)
{
    transparent_advertise_router(link->interface, advertisement);
    stack_flush(link->stack);
}

bool stack_resolve_neighbour(struct sheaf_link *link, const struct ip_address *address)
{
    if (link->link->device->bare_ip)
        return true;
    struct neighbour *neighbour = neighbour_find_or_add(link->interface, address);
    if (neighbour && neighbour_resolve(neighbour))
        return true;
    stack_flush(link->stack);
    return false;
}

void stack_solicit_neighbour(struct sheaf_link *link, const struct ip_address *address)
{
    if (interface_has_neighbours(link->interface, true))
        nd_solicit(link->interface, address, false);
    stack_flush(link->stack);
}

void stack_set_proxy_handler(struct sheaf_link *link, struct proxy_handler *handler)
{
    link->interface->proxy = handler;
    link->link->device->is_proxy = handler != NULL;
}
