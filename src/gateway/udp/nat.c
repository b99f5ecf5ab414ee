/* What a guest sends: each datagram and echo request finds its talk, or opens one. */
#include <errno.h>
#include <stdlib.h>

#include "api/stack.h"
#include "api/transparent.h"
#include "gateway/autoconf/server.h"
#include "gateway/udp/state.h"
#include "wire/icmp.h"

static bool has_fragment_header(const struct ip_info *ip_info)
{
    uint8_t kind = ip_info->header[IPV6_NEXT_HEADER_OFFSET];
    for (size_t at = IPV6_HEADER_SIZE; at < ip_info->header_length && kind != IPV6_FRAGMENT;) {
        const uint8_t *extension = ip_info->header + at;
        at += ipv6_extension_size(kind, extension);
        kind = extension[0];
    }
    return kind == IPV6_FRAGMENT;
}

/* Linux gives the id 0 to the datagrams of an unconnected socket that has asked for DF. */
static enum fragmenting fragmenting_of(const struct ip_info *ip_info)
{
    const uint8_t *header = ip_info->header;
    if (!ip_is_v4(&ip_info->source))
        return has_fragment_header(ip_info) ? FRAGMENTING_ALLOWED : FRAGMENTING_UNKNOWN;
    if (!(load16(header + IPV4_FRAGMENT_OFFSET_AT) & IPV4_DONT_FRAGMENT))
        return FRAGMENTING_ALLOWED;
    return load16(header + IPV4_ID_OFFSET) ? FRAGMENTING_UNKNOWN : FRAGMENTING_FORBIDDEN;
}

static struct marks marks_of(const struct ip_info *ip_info)
{
    const struct ip_params fields = ip_info_params(ip_info);
    return (struct marks){
        .hop_limit = fields.hop_limit,
        .traffic_class = fields.traffic_class,
        .fragmenting = (uint8_t)fragmenting_of(ip_info),
    };
}

/* A server with several addresses may answer from another than the one that a client reached. */
static struct talk *find_answered(const struct datagrams *datagrams,
                                  const struct sheaf_endpoint *guest,
                                  const struct sheaf_endpoint *peer)
{
    const struct sheaf_endpoint published = {
        .address = autoconf_guest_address(datagrams->guest->lease, family_of(&guest->address)),
        .port = guest->port,
    };
    if (endpoint_equal(&published, guest))
        return NULL;
    struct talk *talk = udp_flow_find(datagrams, FLOW_UDP, &published, peer);
    return talk && talk->kind == UDP_FLOW_INBOUND ? talk : NULL;
}

static struct talk *obtain_flow(struct datagrams *datagrams, enum flow_protocol protocol,
                                const struct sheaf_endpoint *guest,
                                const struct sheaf_endpoint *peer)
{
    struct talk *talk = datagrams->hub->batch.talk;
    if (talk && talk->owner == datagrams && talk->flow.protocol == protocol &&
        endpoint_equal(&talk->flow.guest, guest) && endpoint_equal(&talk->shown, peer))
        return talk;
    talk = udp_flow_find(datagrams, protocol, guest, peer);
    if (!talk && protocol == FLOW_UDP)
        talk = find_answered(datagrams, guest, peer);
    return talk ? talk : udp_flow_open_out(datagrams, protocol, guest, peer);
}

static void carry(struct datagrams *datagrams, enum flow_protocol protocol,
                  const struct ip_info *ip_info, const uint16_t ports[2], struct packet *packet)
{
    const struct sheaf_endpoint guest = endpoint_from_ip(&ip_info->source, ports[0]);
    const struct sheaf_endpoint peer = endpoint_from_ip(&ip_info->destination, ports[1]);
    struct talk *talk = obtain_flow(datagrams, protocol, &guest, &peer);
    struct marks marks = marks_of(ip_info);
    if (!talk) {
        packet_drop(datagrams->pool, packet, DROP_NO_MEMORY);
    } else if (talk->kind == UDP_FLOW_REFUSED) {
        nat_error_reject(talk, talk->error, packet);
    } else if (ip_info->non_unicast) {
        marks.hop_limit = multicast_hop_limit(&ip_info->destination, marks.hop_limit);
        marks.fragmenting = FRAGMENTING_ALLOWED;
        send_batch_add(talk, marks, packet);
    } else if (ip_info->nonlocal && marks.hop_limit <= 1) {
        nat_error_reject(talk, -ETIME, packet);
    } else {
        marks.hop_limit = (uint8_t)MAX(marks.hop_limit - 1, 1);
        send_batch_add(talk, marks, packet);
    }
}

static void take_datagram(struct datagram_handler *handler, const struct ip_info *ip_info,
                          uint16_t source_port, uint16_t destination_port, struct packet *packet)
{
    const uint16_t ports[] = {source_port, destination_port};
    struct datagrams *datagrams = CONTAINER_OF(handler, struct datagrams, handler);
    if (ip_info->non_unicast && !multicast_is_forwarded(datagrams, ip_info, destination_port))
        packet_drop(datagrams->pool, packet, DROP_NO_SOCKET);
    else
        carry(datagrams, FLOW_UDP, ip_info, ports, packet);
}

static void take_echo(struct datagram_handler *handler, const struct ip_info *ip_info,
                      struct packet *packet)
{
    struct datagrams *datagrams = CONTAINER_OF(handler, struct datagrams, handler);
    uint8_t header[ICMP_HEADER_SIZE];
    if (!chain_peek(&packet->chain, 0, header, sizeof header) || header[1] != 0 || ip_info->scope) {
        packet_drop(datagrams->pool, packet, DROP_ICMP_IGNORED);
        return;
    }
    const uint16_t ports[] = {load16(header + ICMP_ECHO_ID_OFFSET), 0};
    carry(datagrams, FLOW_PING, ip_info, ports, packet);
}

/*
 * An ordinary socket cannot send an ICMP error. But once an outlet has closed, the host refuses
 * the peer's next datagram as the guest refused this one.
 */
static void take_error(struct datagram_handler *handler, const struct net_error *error)
{
    struct datagrams *datagrams = CONTAINER_OF(handler, struct datagrams, handler);
    const struct sheaf_endpoint guest = endpoint_from_ip(&error->remote, load16(error->quoted + 2));
    const struct sheaf_endpoint shown = endpoint_from_ip(&error->local, load16(error->quoted));
    struct talk *talk = udp_flow_find(datagrams, FLOW_UDP, &guest, &shown);
    if (error->error == -ECONNREFUSED)
        fallback_count_refusal(datagrams, &shown.address);
    if (talk && talk->kind == UDP_FLOW_INBOUND) {
        talk->error = error->error;
        if (error->error == -ECONNREFUSED)
            fallback_refused(talk);
    } else if (talk && talk->kind == UDP_FLOW_OUTBOUND && error->error == -ECONNREFUSED) {
        udp_flow_end(talk);
    }
}

int nat_new(struct guest *guest, struct datagrams **datagrams)
{
    struct datagrams *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->hub = guest->gateway->nat_table;
    made->pool = stack_pool(guest->stack);
    made->handler = (struct datagram_handler){
        .echo_request = take_echo, .udp = take_datagram, .udp_error = take_error};
    list_init(&made->published);
    nat_expiry_init(made);
    stack_set_datagram_handler(guest->stack, &made->handler);
    *datagrams = made;
    return 0;
}

void nat_end_all(struct datagrams *datagrams)
{
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++) {
        for (size_t eviction_class = 0; eviction_class < EVICTION_CLASS_COUNT; eviction_class++) {
            LIST_EACH (node, &datagrams->flows[kind].lines[eviction_class])
                udp_flow_end(CONTAINER_OF(node, struct talk, age.node));
        }
    }
    if (datagrams->guest->is_down)
        published_discard_all(datagrams);
}

void nat_free(struct datagrams *datagrams)
{
    if (!datagrams)
        return;
    stack_set_datagram_handler(datagrams->guest->stack, NULL);
    nat_end_all(datagrams);
    gateway_disarm(datagrams->guest->gateway, &datagrams->expiry);
    free(datagrams);
}
