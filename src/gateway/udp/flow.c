/* Opens, finds and ends UDP flows, and keeps their eviction class up to date. */
#include <errno.h>

#include "gateway/udp/state.h"

#define SPARE_PORT_FIRST 1024U
#define SPARE_PORT_TRIES 16
#define LONG_LIVED_AFTER SECOND

struct udp_flow *udp_flow_find(const struct nat *nat, enum flow_protocol protocol,
                               const struct sheaf_endpoint *guest,
                               const struct sheaf_endpoint *apparent_peer)
{
    TABLE_EACH_MATCH (entry, &nat->by_guest, nat_hash(nat, guest, apparent_peer)) {
        struct udp_flow *flow = CONTAINER_OF(entry, struct udp_flow, by_guest);
        if (flow->record.protocol == protocol && endpoint_equal(&flow->record.guest, guest) &&
            endpoint_equal(&flow->apparent_peer, apparent_peer))
            return flow;
    }
    return NULL;
}

/* Bindings that share a port share their hash. */
static uint32_t hash_at(const struct nat_binding *binding, const struct sheaf_endpoint *remote)
{
    const struct sheaf_endpoint port = {
        .port = binding->protocol == FLOW_UDP ? binding->host.port : binding->guest.port};
    return nat_hash(binding->nat, remote, &port);
}

static bool is_at(const struct udp_flow *flow, const struct nat_binding *binding,
                  const struct sheaf_address *local)
{
    const struct nat_binding *own = flow->binding;
    if (flow->kind == UDP_FLOW_INBOUND)
        return own == binding &&
               (!local || !flow->sends_from_local || address_equal(&flow->local, local));
    return own == binding || (binding->is_published && own->host.port == binding->host.port &&
                              own->guest.port == binding->guest.port);
}

struct udp_flow *udp_flow_find_at(const struct nat_binding *binding,
                                  const struct sheaf_endpoint *remote,
                                  const struct sheaf_address *local)
{
    const struct nat *nat = binding->nat;
    TABLE_EACH_MATCH (entry, &nat->by_host, hash_at(binding, remote)) {
        struct udp_flow *flow = CONTAINER_OF(entry, struct udp_flow, by_host);
        if (endpoint_equal(&flow->remote, remote) && is_at(flow, binding, local))
            return flow;
    }
    return NULL;
}

static void insert_by_guest(struct udp_flow *flow)
{
    struct nat *nat = flow->nat;
    flow->path = (struct net_path){.local = address_to_ip(&flow->apparent_peer.address),
                                   .remote = address_to_ip(&flow->record.guest.address)};
    table_insert(&nat->by_guest, &flow->by_guest,
                 nat_hash(nat, &flow->record.guest, &flow->apparent_peer));
}

/* Adds a flow whose addresses and binding are set to the tables. */
static void insert(struct udp_flow *flow, enum udp_flow_kind kind)
{
    flow->kind = (uint8_t)kind;
    flow->opened = sheaf_now();
    insert_by_guest(flow);
    if (flow->binding) {
        table_insert(&flow->nat->by_host, &flow->by_host, hash_at(flow->binding, &flow->remote));
        list_append(&flow->binding->flows, &flow->node);
    }
    expiry_list_touch(&flow->nat->flows[kind], &flow->expiry, EVICTION_SHORT_LIVED, flow->opened);
}

static void report_refusal(struct gateway *gateway, int error)
{
    gateway_report_exhaustion(gateway, "a UDP flow or ping", error);
    if (error == -ENOBUFS)
        gateway_report_once(gateway,
                            "refused a UDP flow or ping: the guest has reached its limit of %d "
                            "active flows; send to fewer peers at once",
                            UDP_FLOWS_MAX);
}

/* If the flow's own binding has the target port, then no program on the host listens there. */
static bool is_to_itself(const struct udp_flow *flow)
{
    const struct nat_binding *binding = flow->binding;
    return !binding->is_published && binding->host.port == flow->remote.port &&
           nat_binding_find(flow->nat, &flow->remote) == binding;
}

/* Returns 0, or the error for the guest once the flow has ended. */
static int admit(struct udp_flow *flow)
{
    struct gateway *gateway = flow->nat->gateway;
    int result = flow_start_out(gateway, &flow->record, &flow->remote);
    if (result < 0)
        return result;
    flow->uses_outbound = host_socket_needs_outbound(gateway, &flow->remote.address);
    result = expiry_list_make_room(&flow->nat->flows[UDP_FLOW_OUTBOUND], sheaf_now())
                 ? nat_binding_obtain(flow)
                 : -ENOBUFS;
    if (!result && is_to_itself(flow)) {
        nat_binding_release(flow->binding);
        flow->binding = NULL;
        result = -ECONNREFUSED;
    }
    if (result < 0) {
        report_refusal(gateway, result);
        flow_end(gateway, &flow->record, result);
    }
    return result;
}

struct udp_flow *udp_flow_open_out(struct nat *nat, enum flow_protocol protocol,
                                   const struct sheaf_endpoint *guest,
                                   const struct sheaf_endpoint *peer)
{
    struct gateway *gateway = nat->gateway;
    const struct flow record = {.guest = *guest,
                                .peer = *peer,
                                .protocol = (uint8_t)protocol,
                                .guest_number = nat->guest->number};
    struct udp_flow *flow = memory_allocate(&nat->guest->memory, sizeof *flow);
    if (!flow) {
        struct flow lost = record;
        if (flow_start_out(gateway, &lost, &(struct sheaf_endpoint){0}) == 0)
            flow_end(gateway, &lost, -ENOMEM);
        report_refusal(gateway, -ENOMEM);
        return NULL;
    }
    flow->record = record;
    flow->nat = nat;
    flow->apparent_peer = *peer;
    flow->is_to_group = multicast_has_address(&peer->address);
    flow->error = admit(flow);
    if (flow->error)
        expiry_list_make_room(&nat->flows[UDP_FLOW_REFUSED], sheaf_now());
    insert(flow, flow->error ? UDP_FLOW_REFUSED : UDP_FLOW_OUTBOUND);
    return flow;
}

/* Clients that would have the same address and port in the guest get different ports. */
static bool choose_apparent_port(struct udp_flow *flow)
{
    for (unsigned i = 0; i < SPARE_PORT_TRIES; i++) {
        struct udp_flow *conflict =
            udp_flow_find(flow->nat, FLOW_UDP, &flow->record.guest, &flow->apparent_peer);
        if (!conflict)
            return true;
        if (conflict->kind == UDP_FLOW_REFUSED) {
            udp_flow_end(conflict);
            return true;
        }
        const uint64_t random = gateway_random(flow->nat->gateway);
        flow->apparent_peer.port =
            (uint16_t)(SPARE_PORT_FIRST + random % (UINT16_MAX - SPARE_PORT_FIRST));
    }
    return false;
}

/* Sets how the guest and the client see each other. */
static bool translate_client(struct udp_flow *flow, enum family family)
{
    const struct guest *guest = flow->nat->guest;
    flow->record.guest.address = guest->addresses[family];
    flow->apparent_peer = (struct sheaf_endpoint){
        .address = host_network_translate_client(guest->gateway, family, &flow->remote.address),
        .port = flow->remote.port};
    return choose_apparent_port(flow);
}

bool udp_flow_set_family(struct udp_flow *flow, enum family family)
{
    struct udp_flow moved = *flow;
    if (!translate_client(&moved, family))
        return false;
    table_remove(&flow->nat->by_guest, &flow->by_guest);
    flow->record.guest = moved.record.guest;
    flow->apparent_peer = moved.apparent_peer;
    insert_by_guest(flow);
    return true;
}

struct udp_flow *udp_flow_open_in(struct nat_binding *binding, const union host_address *client,
                                  const struct sheaf_address *local)
{
    struct nat *nat = binding->nat;
    struct gateway *gateway = nat->gateway;
    const struct sheaf_endpoint remote = host_address_endpoint(client);
    const enum family family = family_of(&remote.address);
    expiry_list_make_room(&nat->flows[UDP_FLOW_INBOUND], sheaf_now());
    struct udp_flow *flow = memory_allocate(&nat->guest->memory, sizeof *flow);
    if (!flow) {
        report_refusal(gateway, -ENOMEM);
        return NULL;
    }
    *flow = (struct udp_flow){
        .record.guest.port = binding->guest.port,
        .record.peer = remote,
        .record.protocol = FLOW_UDP,
        .record.guest_number = nat->guest->number,
        .record.inbound = true,
        .nat = nat,
        .binding = binding,
        .sends_from_local = true,
        .remote = remote,
        .remote_scope = family == FAMILY_IPV6 ? client->ipv6.sin6_scope_id : 0,
        .local = *local,
    };
    if (!translate_client(flow, fallback_first_family(binding, &remote.address))) {
        memory_release(&nat->guest->memory, flow, sizeof *flow);
        return NULL;
    }
    flow_start_in(gateway, &flow->record);
    insert(flow, UDP_FLOW_INBOUND);
    fallback_start(flow);
    return flow;
}

void udp_flow_touch(struct udp_flow *flow, bool by_guest, size_t count)
{
    struct nat_binding *binding = flow->binding;
    const uint64_t now = sheaf_now();
    enum eviction_class eviction_class = EVICTION_SHORT_LIVED;
    if (by_guest == flow->record.inbound) {
        flow->was_answered = true;
        flow->error = 0;
        if (flow->fallback)
            fallback_end(flow);
    } else if (now >= flow->opened + LONG_LIVED_AFTER) {
        eviction_class = EVICTION_LONG_LIVED;
    } else if (flow->was_answered) {
        eviction_class = EVICTION_ASSURED;
    }
    expiry_list_touch(&flow->nat->flows[flow->kind], &flow->expiry, eviction_class, now);
    stream_run_add(&binding->run, by_guest, count);
    if (flow->is_to_group)
        binding->latest_multicast = flow;
    if (binding->is_published)
        return;
    expiry_list_touch(&flow->nat->bindings, &binding->expiry, eviction_class, now);
    if (!flow->was_answered)
        binding->latest_unanswered = flow;
    else if (binding->latest_unanswered == flow)
        binding->latest_unanswered = NULL;
}

void udp_flow_end(struct udp_flow *flow)
{
    struct nat *nat = flow->nat;
    struct nat_binding *binding = flow->binding;
    send_batch_flush(flow);
    fallback_end(flow);
    nat_error_cancel(flow);
    table_remove(&nat->by_guest, &flow->by_guest);
    list_remove(&flow->node);
    expiry_list_remove(&flow->nat->flows[flow->kind], &flow->expiry);
    if (binding) {
        table_remove(&nat->by_host, &flow->by_host);
        flow_end(nat->gateway, &flow->record, flow->error);
        if (binding->latest_unanswered == flow)
            binding->latest_unanswered = NULL;
        if (binding->latest_multicast == flow)
            binding->latest_multicast = NULL;
        nat_binding_release(binding);
    }
    memory_release(&nat->guest->memory, flow, sizeof *flow);
}
