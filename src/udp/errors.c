/* Reports ICMP errors to UDP sockets, and keeps their error queues. */
#include "udp/udp.h"

#include <errno.h>

#include "wire/ethernet.h"

/* The most of a sent datagram that the report of its time of sending holds. */
#define STAMPED_PAYLOAD_MAX (2 * KIB)

struct queued_error {
    struct list_node node;
    struct datagram_error error;
    uint8_t data[];
};

static struct queued_error *oldest(const struct udp_socket *own)
{
    return LIST_FIRST_OF(&own->errors, struct queued_error, node);
}

const struct datagram_error *stack_peek_error(const struct sheaf_socket *socket)
{
    const struct queued_error *entry = oldest(udp_socket_of(socket));
    return entry ? &entry->error : NULL;
}

void stack_consume_error(struct sheaf_socket *socket)
{
    struct queued_error *entry = oldest(udp_socket_of(socket));
    udp_socket_of(socket)->error_count--;
    list_remove(&entry->node);
    memory_release(&socket->cq->pool->runtime->memory, entry, sizeof *entry + entry->error.length);
}

/* Returns the room for its data, or NULL if the entry is dropped. */
static uint8_t *enqueue(struct udp_socket *own, const struct datagram_error *error)
{
    struct runtime *runtime = own->socket.cq->pool->runtime;
    struct queued_error *entry = NULL;
    if (own->error_count < ERROR_QUEUE_MAX && !memory_is_tight(&runtime->memory))
        entry = memory_allocate(&runtime->memory, sizeof *entry + error->length);
    if (!entry)
        return NULL;
    entry->error = *error;
    entry->error.data = entry->data;
    entry->error.envelope.arrived_at = runtime->now;
    list_append(&own->errors, &entry->node);
    own->error_count++;
    socket_notify(&own->socket, SOCKET_SOFT_ERROR);
    return entry->data;
}

static struct datagram_info envelope_of(const struct net_path *path, uint16_t port)
{
    return (struct datagram_info){.source = endpoint_export(&path->remote, port, path->scope),
                                  .destination = address_from_ip(path->local),
                                  .link = interface_index(path->interface)};
}

void udp_report_too_big(struct udp_socket *sender, const struct net_path *path, uint16_t port,
                        uint32_t mtu)
{
    if (socket_ip_options(&sender->socket, &path->remote)->icmp_errors == ICMP_ERRORS_ALL)
        enqueue(sender, &(struct datagram_error){.envelope = envelope_of(path, port),
                                                 .origin = ORIGIN_LOCAL,
                                                 .error = -EMSGSIZE,
                                                 .info = mtu});
}

/* Programs find their datagram by parsing this frame. It has no destination MAC and no checksum. */
static void write_frame(uint8_t *frame, const struct net_path *path, const uint16_t ports[2],
                        const struct chain *payload)
{
    const bool is_ipv4 = ip_is_v4(&path->remote);
    const struct ip_header header = {.source = path->local,
                                     .destination = path->remote,
                                     .payload_length = UDP_HEADER_SIZE + payload->length,
                                     .protocol = PROTOCOL_UDP};
    uint8_t *udp = frame + ETHERNET_HEADER_SIZE + ip_header_size(&path->remote);
    ethernet_emit(frame, &path->link->device->mac, is_ipv4 ? ETHERNET_IPV4 : ETHERNET_IPV6);
    if (is_ipv4)
        ipv4_emit(&header, frame + ETHERNET_HEADER_SIZE);
    else
        ipv6_emit(&header, frame + ETHERNET_HEADER_SIZE);
    store16(udp, ports[0]);
    store16(udp + 2, ports[1]);
    store16(udp + 4, (uint16_t)header.payload_length);
    chain_read_at(path->link->pool, payload, 0, COPY_KEEP, udp + UDP_HEADER_SIZE,
                  STAMPED_PAYLOAD_MAX);
}

void udp_report_sending(struct udp_socket *sender, const struct net_path *path, uint16_t port,
                        const struct outgoing_datagram *outgoing, const struct chain *payload)
{
    for (enum error_origin origin = ORIGIN_SCHEDULED; origin <= ORIGIN_SENT; origin++) {
        if (!(outgoing->flags &
              (origin == ORIGIN_SENT ? DATAGRAM_STAMP_SENT : DATAGRAM_STAMP_SCHEDULED)))
            continue;
        const struct datagram_error stamp = {
            .envelope = envelope_of(path, port),
            .length = ETHERNET_HEADER_SIZE + ip_header_size(&path->remote) + UDP_HEADER_SIZE +
                      MIN(payload->length, STAMPED_PAYLOAD_MAX),
            .origin = origin,
            .error = -ENOMSG,
            .info = outgoing->stamp_id,
        };
        uint8_t *frame = enqueue(sender, &stamp);
        if (frame)
            write_frame(frame, path, (uint16_t[]){sender->socket.local_port, port}, payload);
    }
}

static void enqueue_icmp_error(struct udp_socket *sender, const struct net_error *error)
{
    const uint8_t *icmp = error->icmp_header;
    const bool is_ipv4 = ip_is_v4(&error->remote);
    const uint32_t pointer = is_ipv4 ? icmp[4] : load32(icmp + 4);
    const struct datagram_error entry = {
        .envelope = {.source =
                         endpoint_export(&error->remote, load16(error->quoted + 2), error->scope),
                     .destination = address_from_ip(error->local),
                     .destination_port = load16(error->quoted + 2),
                     .link = error->link,
                     .hop_limit = error->report_params.hop_limit,
                     .traffic_class = error->report_params.traffic_class},
        .reporter = address_from_ip(error->reporter),
        .length = error->rest_length,
        .origin = ORIGIN_ICMP,
        .error = error->error,
        .info = error->error == -EMSGSIZE ? error->mtu : pointer,
        .icmp_type = icmp[0],
        .icmp_code = icmp[1],
    };
    uint8_t *data = enqueue(sender, &entry);
    if (data)
        memcpy(data, error->rest, error->rest_length);
}

/* Without an error queue only a connected socket is told, since an error names no datagram. */
static void tell_sender(struct udp_socket *sender, const struct net_error *error)
{
    const struct socket_ip_options *options = socket_ip_options(&sender->socket, &error->remote);
    const bool is_too_big = error->error == -EMSGSIZE;
    bool tells = sender->socket.remote_port && !is_too_big;
    if (options->icmp_errors == ICMP_ERRORS_ALL) {
        enqueue_icmp_error(sender, error);
        tells = true;
    } else if (options->icmp_errors == ICMP_ERRORS_HARD) {
        tells = sender->socket.remote_port &&
                icmp_error_is_hard(error->icmp_header, !ip_is_v4(&error->remote)) &&
                !(is_too_big && options->fragmentation == FRAGMENTATION_BY_ROUTERS);
    }
    if (!tells)
        return;
    sender->socket.error = (int16_t)error->error;
    socket_notify(&sender->socket, SHEAF_FAILED);
}

static void lower_mtu(struct net *net, const struct net_error *error)
{
    struct net_path path = {.local = error->local, .remote = error->remote, .scope = error->scope};
    if (net_path_resolve(net, &path) == 0 && error->mtu < path.mtu)
        net_path_lower_mtu(net, &path, error->mtu);
}

void udp_icmp_error(void *context, const struct net_error *error)
{
    struct udp *udp = context;
    const struct endpoint local = {error->local, load16(error->quoted), error->scope};
    struct udp_socket *sender = NULL;
    if (net_has_address(udp->net, &error->local))
        sender = udp_find(udp, &local, &error->remote, load16(error->quoted + 2));
    const bool learns_mtu =
        sender ? !(socket_ip_options(&sender->socket, &error->remote)->fragmentation &
                   FRAGMENTATION_IGNORE_ICMP)
               : udp->transparent || udp->interceptor;
    if (error->error == -EMSGSIZE && learns_mtu)
        lower_mtu(udp->net, error);
    if (sender)
        tell_sender(sender, error);
    else if (udp->transparent && error->error != -EMSGSIZE)
        udp->transparent->udp_error(udp->transparent, error);
}
