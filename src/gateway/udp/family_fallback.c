/*
 * Forwards a UDP client on the host's loopback to the guest's other address family, if the port is
 * closed in the first. The client cannot be left to try that itself, since an ordinary socket
 * cannot send it an ICMP error. So its first datagrams are kept, to be sent again.
 */
#include <errno.h>

#include "api/stack.h"
#include "gateway/udp/state.h"

/* How long a client's first datagrams are kept, and how many. */
#define FALLBACK_TIME (3 * SECOND)
#define FALLBACK_BYTES_PER_GUEST (4 * MIB)
#define FALLBACK_BYTES_PER_FLOW MIB
#define FALLBACK_OVERHEAD (2 * KIB) /* what each datagram counts beyond its length */

/* A model of the guest's ICMP rate limit: Linux sends six errors at once, then one a second. */
#define REFUSAL_COST SECOND
#define REFUSAL_CREDIT (6 * REFUSAL_COST)
#define REFUSAL_RESERVE (2 * REFUSAL_COST)

struct fallback {
    struct udp_flow *flow;
    struct timer timer;
    uint64_t ends;
    bool was_refused;
    struct packet_queue copies;
};

static size_t cost_of(size_t length)
{
    return length + FALLBACK_OVERHEAD;
}

static enum family family_tried(const struct udp_flow *flow)
{
    return family_of(&flow->record.guest.address);
}

void fallback_count_refusal(struct nat *nat, const struct sheaf_address *receiver)
{
    const enum family family = family_of(receiver);
    const struct sheaf_address loopback = family_loopback(family);
    const struct sheaf_address apparent_peer =
        network_translate_client(&nat->guest->network, family, &loopback);
    const uint64_t now = sheaf_now();
    uint64_t *full_at = &nat->icmp_bucket_full_at[family];
    if (address_equal(receiver, &apparent_peer))
        *full_at = MIN(MAX(*full_at, now) + REFUSAL_COST, now + REFUSAL_CREDIT);
}

/* In a family that is near its ICMP rate limit, a closed port would go unnoticed. */
enum family fallback_first_family(const struct nat_binding *binding,
                                  const struct sheaf_address *client)
{
    const struct nat *nat = binding->nat;
    const uint64_t *full_at = nat->icmp_bucket_full_at;
    if (!family_may_be_chosen(nat->guest, client))
        return family_of(client);
    enum family family = binding->loopback_family[family_of(client)];
    if (full_at[family] > sheaf_now() + REFUSAL_CREDIT - REFUSAL_RESERVE &&
        full_at[family] > full_at[family_other(family)])
        family = family_other(family);
    return family_choose(nat->guest, family);
}

void fallback_end(struct udp_flow *flow)
{
    struct fallback *fallback = flow->fallback;
    struct nat *nat = flow->nat;
    if (!fallback)
        return;
    for (struct packet *copy; (copy = packet_queue_pop(&fallback->copies));) {
        nat->fallback_bytes -= cost_of(copy->chain.length);
        packet_free(nat->pool, copy);
    }
    guest_disarm(nat->guest, &fallback->timer);
    memory_release(&nat->guest->memory, fallback, sizeof *fallback);
    flow->fallback = NULL;
}

static void send_again(struct udp_flow *flow, const struct packet *copy)
{
    struct nat *nat = flow->nat;
    struct cursor cursor = chain_start(&copy->chain);
    struct packet *packet = packet_new(nat->pool);
    if (!packet || !chain_share(nat->pool, &packet->chain, &cursor, copy->chain.length))
        packet_drop(nat->pool, packet, DROP_NO_MEMORY);
    else if (stack_resolve_path(nat->guest->stack, &flow->path) < 0)
        packet_drop(nat->pool, packet, DROP_NO_ROUTE);
    else
        stack_send_udp(nat->guest->stack, &flow->path, flow->apparent_peer.port,
                       flow->record.guest.port, (struct ip_params){0}, packet);
}

/* After a failure in both families, the flow is back in the first. */
static void try_other_family(struct fallback *fallback, bool is_refusal)
{
    struct udp_flow *flow = fallback->flow;
    const enum family family = family_other(family_tried(flow));
    const bool has_moved = udp_flow_set_family(flow, family);
    if (has_moved) /* the port's next client starts there */
        flow->binding->loopback_family[family_of(&flow->remote.address)] = (uint8_t)family;
    if (!has_moved || fallback->was_refused) {
        flow->error = -ECONNREFUSED;
        fallback_end(flow);
        return;
    }
    fallback->was_refused = is_refusal;
    flow->error = 0;
    guest_arm(flow->nat->guest, &fallback->timer, FAMILY_PROBE_INTERVAL);
    for (const struct packet *copy = fallback->copies.head; copy; copy = copy->next)
        send_again(flow, copy);
    stack_flush(flow->nat->guest->stack);
}

static void check(struct timer *timer)
{
    struct fallback *fallback = CONTAINER_OF(timer, struct fallback, timer);
    struct udp_flow *flow = fallback->flow;
    const enum family_state state = family_probe(flow->nat->guest, family_tried(flow));
    if (stack_link_status(flow->nat->guest->link).peer_paused)
        fallback->ends = sheaf_now() + FALLBACK_TIME;
    if (state == FAMILY_ABSENT)
        try_other_family(fallback, false);
    else if (sheaf_now() >= fallback->ends)
        fallback_end(flow);
    else
        loop_arm_timer(flow->nat->guest->loop, timer,
                       state == FAMILY_PRESENT ? fallback->ends
                                               : sheaf_now() + FAMILY_PROBE_INTERVAL);
}

void fallback_start(struct udp_flow *flow)
{
    struct guest *guest = flow->nat->guest;
    if (flow->fallback || !family_may_be_chosen(flow->nat->guest, &flow->remote.address))
        return;
    flow->fallback = memory_allocate(&guest->memory, sizeof *flow->fallback);
    if (!flow->fallback)
        return;
    *flow->fallback =
        (struct fallback){.flow = flow, .timer.fire = check, .ends = sheaf_now() + FALLBACK_TIME};
    guest_arm(guest, &flow->fallback->timer, FAMILY_PROBE_INTERVAL);
}

void fallback_keep(struct udp_flow *flow, const uint8_t *data, size_t length)
{
    struct nat *nat = flow->nat;
    struct packet_queue *copies = &flow->fallback->copies;
    if (copies->bytes + copies->count * FALLBACK_OVERHEAD >= FALLBACK_BYTES_PER_FLOW ||
        nat->fallback_bytes >= FALLBACK_BYTES_PER_GUEST)
        return;
    struct packet *copy = packet_new(nat->pool);
    if (!copy)
        return;
    if (chain_write(nat->pool, &copy->chain, NULL, COPY_KEEP, data, length) < length) {
        packet_free(nat->pool, copy);
        return;
    }
    nat->fallback_bytes += cost_of(length);
    packet_queue_push(copies, copy);
}

void fallback_refused(struct udp_flow *flow)
{
    fallback_start(flow);
    if (flow->fallback)
        try_other_family(flow->fallback, true);
}
