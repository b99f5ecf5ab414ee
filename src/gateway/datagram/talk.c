/* Talks: finding them from either side, their verdicts, their standing and their end. */
#include <errno.h>

#include "gateway/datagram/state.h"
#include "gateway/lease/lease.h"

#define SPARE_PORT_FIRST 1024U
#define SPARE_PORT_TRIES 16

struct talk *talk_find(const struct datagrams *owner, enum flow_protocol protocol,
                       const struct sheaf_endpoint *guest, const struct sheaf_endpoint *shown)
{
    const struct datagram_hub *hub = owner->hub;
    for (struct table_node *entry = table_find(&hub->by_guest, hub_hash(hub, owner, guest, shown));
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
    return hub_hash(outlet->owner->hub, outlet->owner, remote, &port);
}

static bool is_at(const struct talk *talk, const struct outlet *outlet,
                  const struct sheaf_address *local)
{
    const struct outlet *own = talk->outlet;
    if (talk->kind == TALK_INBOUND)
        return own == outlet &&
               (!local || !talk->sends_from_local || address_equal(&talk->local, local));
    return own == outlet ||
           (outlet->is_published && own->owner == outlet->owner &&
            own->host.port == outlet->host.port && own->guest.port == outlet->guest.port);
}

struct talk *talk_find_at(const struct outlet *outlet, const struct sheaf_endpoint *remote,
                          const struct sheaf_address *local)
{
    const struct datagram_hub *hub = outlet->owner->hub;
    for (struct table_node *entry = table_find(&hub->by_host, hash_at(outlet, remote)); entry;
         entry = table_find_next(entry)) {
        struct talk *talk = CONTAINER_OF(entry, struct talk, by_host);
        if (endpoint_equal(&talk->remote, remote) && is_at(talk, outlet, local))
            return talk;
    }
    return NULL;
}

static bool make_room(struct datagrams *owner, enum talk_kind kind)
{
    const struct ages *ages = &owner->talk_ages[kind];
    if (!ages_are_full(ages))
        return true;
    struct age *age = ages_least_missed(ages, sheaf_now());
    if (age)
        talk_end(CONTAINER_OF(age, struct talk, age));
    return age != NULL;
}

static void enter_by_guest(struct talk *talk)
{
    struct datagram_hub *hub = talk->owner->hub;
    talk->path = (struct net_path){.local = address_to_ip(&talk->shown.address),
                                   .remote = address_to_ip(&talk->flow.guest.address)};
    table_insert(&hub->by_guest, &talk->by_guest,
                 hub_hash(hub, talk->owner, &talk->flow.guest, &talk->shown));
}

/* Enters a talk whose addresses and outlet are set. */
static void enter(struct talk *talk, enum talk_kind kind)
{
    talk->kind = (uint8_t)kind;
    talk->opened = sheaf_now();
    enter_by_guest(talk);
    if (talk->outlet) {
        table_insert(&talk->owner->hub->by_host, &talk->by_host,
                     hash_at(talk->outlet, &talk->remote));
        list_append(&talk->outlet->talks, &talk->node);
    }
    ages_use(&talk->owner->talk_ages[kind], &talk->age, STANDING_BRIEF, talk->opened);
    limits_watch_ages(talk->owner);
}

static void tell_of_want(struct gateway *gateway, int error)
{
    if (error == -EMFILE || error == -ENFILE)
        gateway_report_once(gateway,
                            "refused a UDP flow or ping: out of descriptors for the guest's "
                            "ports; raise 'ulimit -Hn', or send from fewer ports at once");
    else if (error == -EADDRINUSE)
        gateway_report_once(gateway,
                            "refused a UDP flow: the host has no free port; widen the "
                            "sysctl net.ipv4.ip_local_port_range, or publish fewer of them");
    else if (error == -ENOBUFS)
        gateway_report_once(gateway,
                            "refused a UDP flow or ping: the guest has %d that are in use; "
                            "talk to fewer peers at once",
                            TALKS_MAX);
    else if (error == -ENOMEM || error == -ENOSPC)
        gateway_report_once(gateway,
                            "refused a UDP flow or ping: out of memory; check the limits in "
                            "'ulimit -a', and the sysctl fs.epoll.max_user_watches");
}

/* A guest that sends from a port to the same one of the host's finds that nobody else has it. */
static bool leads_to_itself(const struct talk *talk)
{
    const struct outlet *outlet = talk->outlet;
    return !outlet->is_published && outlet->host.port == talk->remote.port &&
           binding_find(talk->owner->hub, &talk->remote) == outlet;
}

/* Returns 0, or the error for the guest once the flow has ended. */
static int admit(struct talk *talk)
{
    struct gateway *gateway = talk->owner->hub->gateway;
    int result = flow_start_out(gateway, &talk->flow, &talk->remote);
    if (result < 0)
        return result;
    talk->is_steered = host_socket_needs_steering(gateway, &talk->remote.address);
    result = make_room(talk->owner, TALK_OUTBOUND) ? binding_obtain(talk) : -ENOBUFS;
    if (!result && leads_to_itself(talk)) {
        outlet_release(talk->outlet);
        talk->outlet = NULL;
        result = -ECONNREFUSED;
    }
    if (result < 0) {
        tell_of_want(gateway, result);
        flow_end(gateway, &talk->flow, result);
    }
    return result;
}

struct talk *talk_open_out(struct datagrams *owner, enum flow_protocol protocol,
                           const struct sheaf_endpoint *guest, const struct sheaf_endpoint *peer)
{
    struct gateway *gateway = owner->hub->gateway;
    const struct flow flow = {.guest = *guest,
                              .peer = *peer,
                              .protocol = (uint8_t)protocol,
                              .guest_number = owner->guest->number};
    struct talk *talk = memory_allocate(&gateway->runtime.memory, sizeof *talk);
    if (!talk) {
        struct flow lost = flow;
        if (flow_start_out(gateway, &lost, &(struct sheaf_endpoint){0}) == 0)
            flow_end(gateway, &lost, -ENOMEM);
        tell_of_want(gateway, -ENOMEM);
        return NULL;
    }
    talk->flow = flow;
    talk->owner = owner;
    talk->shown = *peer;
    talk->is_to_group = group_has_address(&peer->address);
    talk->error = admit(talk);
    if (talk->error)
        make_room(owner, TALK_REFUSED);
    enter(talk, talk->error ? TALK_REFUSED : TALK_OUTBOUND);
    return talk;
}

/* Clients that would look alike to the guest are told apart by the port that it is shown. */
static bool choose_shown_port(struct talk *talk)
{
    for (unsigned i = 0; i < SPARE_PORT_TRIES; i++) {
        struct talk *rival = talk_find(talk->owner, FLOW_UDP, &talk->flow.guest, &talk->shown);
        if (!rival)
            return true;
        if (rival->kind == TALK_REFUSED) {
            talk_end(rival);
            return true;
        }
        const uint64_t random = runtime_random(&talk->owner->hub->gateway->runtime);
        talk->shown.port = (uint16_t)(SPARE_PORT_FIRST + random % (UINT16_MAX - SPARE_PORT_FIRST));
    }
    return false;
}

/* Sets how the guest and the client see each other. */
static bool show_client(struct talk *talk, enum family family)
{
    const struct guest *guest = talk->owner->guest;
    talk->flow.guest.address = lease_guest_address(guest->lease, family);
    talk->shown = (struct sheaf_endpoint){
        .address = host_network_show_client(guest->gateway, family, &talk->remote.address),
        .port = talk->remote.port};
    return choose_shown_port(talk);
}

bool talk_lead_to(struct talk *talk, enum family family)
{
    struct talk moved = *talk;
    if (!show_client(&moved, family))
        return false;
    table_remove(&talk->owner->hub->by_guest, &talk->by_guest);
    talk->flow.guest = moved.flow.guest;
    talk->shown = moved.shown;
    enter_by_guest(talk);
    return true;
}

struct talk *talk_open_in(struct outlet *outlet, const union host_address *client,
                          const struct sheaf_address *local)
{
    struct datagrams *owner = outlet->owner;
    struct gateway *gateway = owner->hub->gateway;
    const struct sheaf_endpoint remote = host_address_endpoint(client);
    const enum family family = family_of(&remote.address);
    make_room(owner, TALK_INBOUND);
    struct talk *talk = memory_allocate(&gateway->runtime.memory, sizeof *talk);
    if (!talk) {
        tell_of_want(gateway, -ENOMEM);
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
    if (!show_client(talk, fallback_first_family(outlet, &remote.address))) {
        memory_release(&gateway->runtime.memory, talk, sizeof *talk);
        return NULL;
    }
    flow_start_in(gateway, &talk->flow);
    enter(talk, TALK_INBOUND);
    fallback_start(talk);
    return talk;
}

void talk_note_use(struct talk *talk, bool by_guest)
{
    struct outlet *outlet = talk->outlet;
    const uint64_t now = sheaf_now();
    enum standing standing = STANDING_BRIEF;
    if (by_guest == talk->flow.inbound) {
        talk->was_answered = true;
        talk->error = 0;
        if (talk->fallback)
            fallback_end(talk);
    } else if (now >= talk->opened + STANDING_LASTING_AFTER) {
        standing = STANDING_LASTING;
    } else if (talk->was_answered) {
        standing = STANDING_REPEATED;
    }
    ages_use(&talk->owner->talk_ages[talk->kind], &talk->age, standing, now);
    (by_guest ? &outlet->incoming : &outlet->outgoing)->count = 0;
    if (talk->is_to_group)
        outlet->asking_group = talk;
    if (outlet->is_published)
        return;
    ages_use(&talk->owner->outlet_ages, &outlet->age, standing, now);
    if (!talk->was_answered)
        outlet->asking = talk;
    else if (outlet->asking == talk)
        outlet->asking = NULL;
}

void talk_end(struct talk *talk)
{
    struct datagram_hub *hub = talk->owner->hub;
    struct outlet *outlet = talk->outlet;
    if (hub->batch.talk == talk)
        batch_send(&hub->batch);
    fallback_end(talk);
    errors_cancel(talk);
    table_remove(&hub->by_guest, &talk->by_guest);
    list_remove(&talk->node);
    ages_remove(&talk->owner->talk_ages[talk->kind], &talk->age);
    if (outlet) {
        table_remove(&hub->by_host, &talk->by_host);
        flow_end(hub->gateway, &talk->flow, talk->error);
        if (outlet->asking == talk)
            outlet->asking = NULL;
        if (outlet->asking_group == talk)
            outlet->asking_group = NULL;
        outlet_release(outlet);
    }
    memory_release(&hub->gateway->runtime.memory, talk, sizeof *talk);
}
