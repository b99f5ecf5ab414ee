/*
 * Keeps the tables and limits of UDP flows, and finds or opens the flow of each datagram, ping and
 * ICMP error that a guest sends.
 */
#include <errno.h>
#include <stdlib.h>

#include "api/stack.h"
#include "gateway/udp/state.h"

uint32_t nat_hash(const struct nat *nat, const struct sheaf_endpoint *one,
                  const struct sheaf_endpoint *other)
{
    uint64_t words[5] = {one->port};
    memcpy(&words[1], one->address.bytes, sizeof one->address.bytes);
    if (other) {
        words[0] |= (uint64_t)other->port << 16;
        memcpy(&words[3], other->address.bytes, sizeof other->address.bytes);
    }
    return (uint32_t)hash_words(&nat->gateway->secret, words, other ? 5 : 3);
}

/* ---- The batches that the guests of a thread share ---- */

struct nat_batches *nat_batches_new(struct sheaf_loop *loop)
{
    struct nat_batches *made = malloc(sizeof *made);
    if (made)
        *made = (struct nat_batches){.loop = loop};
    return made;
}

void nat_batches_flush(struct nat_batches *batches)
{
    receive_batch_free(batches);
}

void nat_batches_free(struct nat_batches *batches)
{
    if (batches)
        nat_batches_flush(batches);
    free(batches);
}

/* ---- Limits and eviction ---- */

/* For each guest. */
#define BINDINGS_MAX 8192 /* or half of the descriptors that the process may have */
#define REFUSALS_MAX 1024

#define SHORT_LIFETIME (30 * SECOND)
#define LIFETIME (180 * SECOND)
#define PROTECTION (30 * SECOND)
#define REFUSAL_LIFETIME (2 * SECOND) /* from the verdict, however often it is used */

static void end_flow(struct expiry_list *list, struct expiry_entry *entry)
{
    (void)list;
    udp_flow_end(CONTAINER_OF(entry, struct udp_flow, expiry));
}

static void nat_expiry_init(struct nat *nat)
{
    static const struct expiry_limits flows[UDP_FLOW_KIND_COUNT] = {
        [UDP_FLOW_OUTBOUND] = {UDP_FLOWS_MAX, SHORT_LIFETIME, LIFETIME, PROTECTION},
        /* Remote clients must not be able to block a published port by filling the table. */
        [UDP_FLOW_INBOUND] = {UDP_FLOWS_MAX, SHORT_LIFETIME, LIFETIME, 0},
        [UDP_FLOW_REFUSED] = {.count = REFUSALS_MAX, .short_lifetime = REFUSAL_LIFETIME},
    };
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++)
        expiry_list_init(&nat->flows[kind], &flows[kind], end_flow, nat->guest->loop);
    /* The other half is for TCP, and for whoever opens a descriptor without asking for room. */
    const struct expiry_limits bindings = {
        .count = MIN(nat->gateway->descriptor_limit / 2, BINDINGS_MAX) / nat->guest->queue_count,
        .protection = PROTECTION};
    /* A binding has no timeout: it ends with its last flow. */
    expiry_list_init(&nat->bindings, &bindings, NULL, NULL);
}

bool nat_reclaim(struct nat *nat)
{
    struct expiry_entry *entry = expiry_list_victim(&nat->bindings, sheaf_now());
    struct nat_binding *binding = entry ? CONTAINER_OF(entry, struct nat_binding, expiry) : NULL;
    if (!binding || binding->is_held)
        return false;
    nat_binding_end(binding);
    return true;
}

bool nat_reserve_descriptor(struct nat *nat)
{
    while (!fair_share_has_room(&nat->gateway->descriptors, nat->guest->number)) {
        if (!nat_reclaim(nat))
            return false;
    }
    return true;
}

bool nat_table_reclaim(struct gateway *gateway)
{
    struct nat *largest = NULL;
    for (const struct guest *guest = NULL; (guest = guests_next(gateway, guest));) {
        struct nat *its = guest->nat;
        if (workers_may_use(guest->loop) &&
            (!largest || its->bindings.count > largest->bindings.count))
            largest = its;
    }
    return largest && nat_reclaim(largest);
}

/* ---- What a guest sends ---- */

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

static struct header_fields fields_of(const struct ip_info *ip_info)
{
    const struct ip_params fields = ip_info_params(ip_info);
    return (struct header_fields){
        .hop_limit = fields.hop_limit,
        .traffic_class = fields.traffic_class,
        .fragmenting = (uint8_t)fragmenting_of(ip_info),
    };
}

/* A server with several addresses may answer from one that its client did not send to. */
static struct udp_flow *find_answered(const struct nat *nat, const struct sheaf_endpoint *guest,
                                      const struct sheaf_endpoint *peer)
{
    const struct sheaf_endpoint published = {
        .address = nat->guest->addresses[family_of(&guest->address)],
        .port = guest->port,
    };
    if (endpoint_equal(&published, guest))
        return NULL;
    struct udp_flow *flow = udp_flow_find(nat, FLOW_UDP, &published, peer);
    return flow && flow->kind == UDP_FLOW_INBOUND ? flow : NULL;
}

static struct udp_flow *obtain_flow(struct nat *nat, enum flow_protocol protocol,
                                    const struct sheaf_endpoint *guest,
                                    const struct sheaf_endpoint *peer)
{
    struct udp_flow *flow = LIST_LAST_OF(&nat->send_queue.of_round, struct udp_flow, batch.node);
    if (flow && flow->record.protocol == protocol && endpoint_equal(&flow->record.guest, guest) &&
        endpoint_equal(&flow->apparent_peer, peer))
        return flow;
    flow = udp_flow_find(nat, protocol, guest, peer);
    if (!flow && protocol == FLOW_UDP)
        flow = find_answered(nat, guest, peer);
    return flow ? flow : udp_flow_open_out(nat, protocol, guest, peer);
}

static void forward(struct nat *nat, enum flow_protocol protocol, const struct ip_info *ip_info,
                    const uint16_t ports[2], struct packet *packet)
{
    const struct sheaf_endpoint guest = endpoint_from_ip(&ip_info->source, ports[0]);
    const struct sheaf_endpoint peer = endpoint_from_ip(&ip_info->destination, ports[1]);
    struct udp_flow *flow = obtain_flow(nat, protocol, &guest, &peer);
    struct header_fields fields = fields_of(ip_info);
    if (!flow) {
        packet_drop(nat->pool, packet, DROP_NO_MEMORY);
    } else if (flow->kind == UDP_FLOW_REFUSED) {
        nat_error_reject(flow, flow->error, 0, packet);
    } else if (ip_info->non_unicast) {
        fields.hop_limit = multicast_hop_limit(&ip_info->destination, fields.hop_limit);
        fields.fragmenting = FRAGMENTING_ALLOWED;
        send_batch_add(flow, fields, packet);
    } else if (ip_info->nonlocal && fields.hop_limit <= 1) {
        nat_error_reject(flow, -ETIME, 0, packet);
    } else {
        fields.hop_limit = (uint8_t)MAX(fields.hop_limit - 1, 1);
        send_batch_add(flow, fields, packet);
    }
}

static void take_datagram(struct datagram_handler *handler, const struct ip_info *ip_info,
                          uint16_t source_port, uint16_t destination_port, struct packet *packet)
{
    const uint16_t ports[] = {source_port, destination_port};
    struct nat *nat = CONTAINER_OF(handler, struct nat, handler);
    if (ip_info->non_unicast && !multicast_is_forwarded(nat, ip_info, destination_port))
        packet_drop(nat->pool, packet, DROP_NO_SOCKET);
    else
        forward(nat, FLOW_UDP, ip_info, ports, packet);
}

static void take_echo(struct datagram_handler *handler, const struct ip_info *ip_info,
                      struct packet *packet)
{
    struct nat *nat = CONTAINER_OF(handler, struct nat, handler);
    uint8_t header[ICMP_HEADER_SIZE];
    if (!chain_peek(&packet->chain, 0, header, sizeof header) || header[1] != 0 || ip_info->scope) {
        packet_drop(nat->pool, packet, DROP_ICMP_IGNORED);
        return;
    }
    const uint16_t ports[] = {load16(header + ICMP_ECHO_ID_OFFSET), 0};
    forward(nat, FLOW_PING, ip_info, ports, packet);
}

/*
 * An ordinary socket cannot send an ICMP error. But once the binding has closed, the host refuses
 * the peer's next datagram as the guest refused this one.
 */
static void take_error(struct datagram_handler *handler, const struct net_error *error)
{
    struct nat *nat = CONTAINER_OF(handler, struct nat, handler);
    const struct sheaf_endpoint guest = endpoint_from_ip(&error->remote, load16(error->quoted + 2));
    const struct sheaf_endpoint apparent_peer =
        endpoint_from_ip(&error->local, load16(error->quoted));
    struct udp_flow *flow = udp_flow_find(nat, FLOW_UDP, &guest, &apparent_peer);
    if (error->error == -ECONNREFUSED)
        fallback_count_refusal(nat, &apparent_peer.address);
    if (flow && flow->kind == UDP_FLOW_INBOUND) {
        flow->error = error->error;
        if (error->error == -ECONNREFUSED)
            fallback_refused(flow);
    } else if (flow && flow->kind == UDP_FLOW_OUTBOUND && error->error == -ECONNREFUSED) {
        udp_flow_end(flow);
    }
}

int nat_start(struct guest *guest)
{
    struct nat *made = guest->nat = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->gateway = guest->gateway;
    made->pool = stack_pool(guest->stack);
    made->handler = (struct datagram_handler){
        .echo_request = take_echo, .udp = take_datagram, .udp_error = take_error};
    list_init(&made->published);
    send_queue_init(made);
    nat_expiry_init(made);
    struct memory *memory = &guest->memory;
    if (table_init(&made->bindings_by_guest, memory) < 0 ||
        table_init(&made->by_guest, memory) < 0 || table_init(&made->by_host, memory) < 0 ||
        table_init(&made->by_port, memory) < 0)
        return -ENOMEM;
    stack_set_datagram_handler(guest->stack, &made->handler);
    return 0;
}

void nat_end_all(struct nat *nat)
{
    for (size_t kind = 0; kind < UDP_FLOW_KIND_COUNT; kind++)
        expiry_list_clear(&nat->flows[kind]);
    if (nat->guest->is_down)
        published_discard_all(nat);
}

void nat_free(struct nat *nat)
{
    if (!nat)
        return;
    stack_set_datagram_handler(nat->guest->stack, NULL);
    nat_end_all(nat);
    send_queue_destroy(nat);
    table_destroy(&nat->by_port);
    table_destroy(&nat->by_host);
    table_destroy(&nat->by_guest);
    table_destroy(&nat->bindings_by_guest);
    free(nat);
}
