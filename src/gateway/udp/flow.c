/* Talks: finding them from either side, their verdicts, their standing and their end. */
#include <errno.h>

#include "gateway/autoconf/server.h"
#include "gateway/udp/state.h"

#define SPARE_PORT_FIRST 1024U
#define SPARE_PORT_TRIES 16

struct talk *udp_flow_find(const struct datagrams *owner, enum flow_protocol protocol,
                           const struct sheaf_endpoint *guest, const struct sheaf_endpoint *shown)
{
    const struct nat_table *hub = owner->hub;
    for (struct table_node *entry = table_find(&hub->by_guest, nat_hash(hub, owner, guest, shown));
         entry; entry = table_find_next(entry)) {
        struct talk *talk = CONTAINER_OF(entry, struct talk, by_guest);
        if (talk->owner == owner && talk->flow.protocol == protocol &&
            endpoint_equal(&talk->flow.guest, guest) && endpoint_equal(&talk->shown, shown))
            return talk;
    }
    return NULL;
}

/* Outlets that share a port share their hash. */
static uint32_t hash_at(const struct outlet *outlet, const struct sheaf_endpoint *remote)
{
    const struct sheaf_endpoint port = {.port = outlet->protocol == FLOW_UDP ? outlet->host.port
                                                                             : outlet->guest.port};
    return nat_hash(outlet->owner->hub, outlet->owner, remote, &port);
}

static bool is_at(const struct talk *talk, const struct outlet *outlet,
                  const struct sheaf_address *local)
{
    const struct outlet *own = talk->outlet;
    if (talk->kind == UDP_FLOW_INBOUND)
        return own == outlet &&
               (!local || !talk->sends_from_local || address_equal(&talk->local, local));
    return own == outlet ||
           (outlet->is_published && own->owner == outlet->owner &&
            own->host.port == outlet->host.port && own->guest.port == outlet->guest.port);
}

struct talk *udp_flow_find_at(const struct outlet *outlet, const struct sheaf_endpoint *remote,
                              const struct sheaf_address *local)
{
    const struct nat_table *hub = outlet->owner->hub;
    for (struct table_node *entry = table_find(&hub->by_host, hash_at(outlet, remote)); entry;
         entry = table_find_next(entry)) {
        struct talk *talk = CONTAINER_OF(entry, struct talk, by_host);
        if (endpoint_equal(&talk->remote, remote) && is_at(talk, outlet, local))
            return talk;
    }
    return NULL;
}

static bool make_room(struct datagrams *owner, enum udp_flow_kind kind)
{
    const struct ages *ages = &owner->flows[kind];
    if (!expiry_list_is_full(ages))
        return true;
    struct age *age = expiry_list_victim(ages, sheaf_now());
    if (age)
        udp_flow_end(CONTAINER_OF(age, struct talk, age));
    return age != NULL;
}

static void enter_by_guest(struct talk *talk)
{
    struct nat_table *hub = talk->owner->hub;
    talk->path = (struct net_path){.local = address_to_ip(&talk->shown.address),
                                   .remote = address_to_ip(&talk->flow.guest.address)};
    table_insert(&hub->by_guest, &talk->by_guest,
                 nat_hash(hub, talk->owner, &talk->flow.guest, &talk->shown));
}

/* Enters a talk whose addresses and outlet are set. */
static void enter(struct talk *talk, enum udp_flow_kind kind)
{
    talk->kind = (uint8_t)kind;
    talk->opened = sheaf_now();
    enter_by_guest(talk);
    if (talk->outlet) {
        table_insert(&talk->owner->hub->by_host, &talk->by_host,
                     hash_at(talk->outlet, &talk->remote));
        list_append(&talk->outlet->talks, &talk->node);
    }
    expiry_list_touch(&talk->owner->flows[kind], &talk->age, EVICTION_SHORT_LIVED, talk->opened);
    nat_expiry_schedule(talk->owner);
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

/* A guest that sends from a port to the same one of the host's finds that nobody else has it. */
static bool leads_to_itself(const struct talk *talk)
{
    const struct outlet *outlet = talk->outlet;
    return !outlet->is_published && outlet->host.port == talk->remote.port &&
           nat_binding_find(talk->owner->hub, &talk->remote) == outlet;
}

/* Returns 0, or the error for the guest once the flow has ended. */
static int admit(struct talk *talk)
{
    struct gateway *gateway = talk->owner->hub->gateway;
    int result = flow_start_out(gateway, &talk->flow, &talk->remote);
    if (result < 0)
        return result;
    talk->uses_outbound = host_socket_needs_outbound(gateway, &talk->remote.address);
    result = make_room(talk->owner, UDP_FLOW_OUTBOUND) ? nat_binding_obtain(talk) : -ENOBUFS;
    if (!result && leads_to_itself(talk)) {
        nat_binding_release(talk->outlet);
        talk->outlet = NULL;
        result = -ECONNREFUSED;
    }
    if (result < 0) {
        report_refusal(gateway, result);
        flow_end(gateway, &talk->flow, result);
    }
    return result;
}

struct talk *udp_flow_open_out(struct datagrams *owner, enum flow_protocol protocol,
                               const struct sheaf_endpoint *guest,
                               const struct sheaf_endpoint *peer)
{
    struct gateway *gateway = owner->hub->gateway;
    const struct flow flow = {.guest = *guest,
                              .peer = *peer,
                              .protocol = (uint8_t)protocol,
                              .guest_number = owner->guest->number};
    struct talk *talk = memory_allocate(&gateway->memory, sizeof *talk);
    if (!talk) {
        struct flow lost = flow;
        if (flow_start_out(gateway, &lost, &(struct sheaf_endpoint){0}) == 0)
            flow_end(gateway, &lost, -ENOMEM);
        report_refusal(gateway, -ENOMEM);
        return NULL;
    }
    talk->flow = flow;
    talk->owner = owner;
    talk->shown = *peer;
    talk->is_to_group = multicast_has_address(&peer->address);
    talk->error = admit(talk);
    if (talk->error)
        make_room(owner, UDP_FLOW_REFUSED);
    enter(talk, talk->error ? UDP_FLOW_REFUSED : UDP_FLOW_OUTBOUND);
    return talk;
}

/* Clients that would look alike to the guest are told apart by the port that it is shown. */
static bool choose_shown_port(struct talk *talk)
{
    for (unsigned i = 0; i < SPARE_PORT_TRIES; i++) {
        struct talk *rival = udp_flow_find(talk->owner, FLOW_UDP, &talk->flow.guest, &talk->shown);
        if (!rival)
            return true;
        if (rival->kind == UDP_FLOW_REFUSED) {
            udp_flow_end(rival);
            return true;
        }
        const uint64_t random = gateway_random(talk->owner->hub->gateway);
        talk->shown.port = (uint16_t)(SPARE_PORT_FIRST + random % (UINT16_MAX - SPARE_PORT_FIRST));
    }
    return false;
}

/* Sets how the guest and the client see each other. */
static bool translate_client(struct talk *talk, enum family family)
{
    const struct guest *guest = talk->owner->guest;
    talk->flow.guest.address = autoconf_guest_address(guest->lease, family);
    talk->shown = (struct sheaf_endpoint){
        .address = host_network_translate_client(guest->gateway, family, &talk->remote.address),
        .port = talk->remote.port};
    return choose_shown_port(talk);
}

bool udp_flow_set_family(struct talk *talk, enum family family)
{
    struct talk moved = *talk;
    if (!translate_client(&moved, family))
        return false;
    table_remove(&talk->owner->hub->by_guest, &talk->by_guest);
    talk->flow.guest = moved.flow.guest;
    talk->shown = moved.shown;
    enter_by_guest(talk);
    return true;
}

struct talk *udp_flow_open_in(struct outlet *outlet, const union host_address *client,
                              const struct sheaf_address *local)
{
    struct datagrams *owner = outlet->owner;
    struct gateway *gateway = owner->hub->gateway;
    const struct sheaf_endpoint remote = host_address_endpoint(client);
    const enum family family = family_of(&remote.address);
    make_room(owner, UDP_FLOW_INBOUND);
    struct talk *talk = memory_allocate(&gateway->memory, sizeof *talk);
    if (!talk) {
        report_refusal(gateway, -ENOMEM);
        return NULL;
    }
    *talk = (struct talk){
        .flow.guest.port = outlet->guest.port,
        .flow.peer = remote,
        .flow.protocol = FLOW_UDP,
        .flow.guest_number = owner->guest->number,
        .flow.inbound = true,
        .owner = owner,
        .outlet = outlet,
        .sends_from_local = true,
        .remote = remote,
        .remote_scope = family == FAMILY_IPV6 ? client->ipv6.sin6_scope_id : 0,
        .local = *local,
    };
    if (!translate_client(talk, fallback_first_family(outlet, &remote.address))) {
        gateway_release(gateway, talk, sizeof *talk);
        return NULL;
    }
    flow_start_in(gateway, &talk->flow);
    enter(talk, UDP_FLOW_INBOUND);
    fallback_start(talk);
    return talk;
}

void udp_flow_touch(struct talk *talk, bool by_guest)
{
    struct outlet *outlet = talk->outlet;
    const uint64_t now = sheaf_now();
    enum eviction_class eviction_class = EVICTION_SHORT_LIVED;
    if (by_guest == talk->flow.inbound) {
        talk->was_answered = true;
        talk->error = 0;
        if (talk->fallback)
            fallback_end(talk);
    } else if (now >= talk->opened + LONG_LIVED_AFTER) {
        eviction_class = EVICTION_LONG_LIVED;
    } else if (talk->was_answered) {
        eviction_class = EVICTION_ASSURED;
    }
    expiry_list_touch(&talk->owner->flows[talk->kind], &talk->age, eviction_class, now);
    (by_guest ? &outlet->incoming : &outlet->outgoing)->count = 0;
    if (talk->is_to_group)
        outlet->latest_multicast = talk;
    if (outlet->is_published)
        return;
    expiry_list_touch(&talk->owner->bindings, &outlet->age, eviction_class, now);
    if (!talk->was_answered)
        outlet->latest_unanswered = talk;
    else if (outlet->latest_unanswered == talk)
        outlet->latest_unanswered = NULL;
}

void udp_flow_end(struct talk *talk)
{
    struct nat_table *hub = talk->owner->hub;
    struct outlet *outlet = talk->outlet;
    if (hub->batch.talk == talk)
        send_batch_flush(&hub->batch);
    fallback_end(talk);
    nat_error_cancel(talk);
    table_remove(&hub->by_guest, &talk->by_guest);
    list_remove(&talk->node);
    expiry_list_remove(&talk->owner->flows[talk->kind], &talk->age);
    if (outlet) {
        table_remove(&hub->by_host, &talk->by_host);
        flow_end(hub->gateway, &talk->flow, talk->error);
        if (outlet->latest_unanswered == talk)
            outlet->latest_unanswered = NULL;
        if (outlet->latest_multicast == talk)
            outlet->latest_multicast = NULL;
        nat_binding_release(outlet);
    }
    gateway_release(hub->gateway, talk, sizeof *talk);
}
