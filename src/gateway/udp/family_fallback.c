/*
 * A client on the host's loopback is led to the guest's other family if the first has no such
 * service. It could not be refused instead, since an ordinary socket sends no ICMP. So its first
 * datagrams are kept, to be sent again.
 */
#include <errno.h>

#include "api/links.h"
#include "api/stack.h"
#include "api/transparent.h"
#include "gateway/family_probe.h"
#include "gateway/udp/state.h"

/* Linux sends an address six ICMP errors at once, and then one a second. */
#define REFUSAL_COST SECOND
#define REFUSAL_CREDIT (6 * REFUSAL_COST)
#define REFUSAL_RESERVE (2 * REFUSAL_COST)

struct fallback {
    struct talk *talk;
    struct timer timer;
    uint64_t ends;
    bool was_refused;
    struct packet_queue copies;
};

static size_t cost_of(size_t length)
{
    return length + FALLBACK_OVERHEAD;
}

static enum family family_tried(const struct talk *talk)
{
    return family_of(&talk->flow.guest.address);
}

void fallback_count_refusal(struct datagrams *owner, const struct sheaf_address *receiver)
{
    const enum family family = family_of(receiver);
    const struct sheaf_address loopback = family_loopback(family);
    const struct sheaf_address shown =
        network_translate_client(&owner->guest->network, family, &loopback);
    const uint64_t now = sheaf_now();
    uint64_t *paid_at = &owner->refusals_paid_at[family];
    if (address_equal(receiver, &shown))
        *paid_at = MIN(MAX(*paid_at, now) + REFUSAL_COST, now + REFUSAL_CREDIT);
}

/* A family that is running out of refusals would leave the client in silence. */
enum family fallback_first_family(const struct outlet *outlet, const struct sheaf_address *client)
{
    const struct datagrams *owner = outlet->owner;
    const uint64_t *paid_at = owner->refusals_paid_at;
    if (!family_may_be_chosen(owner->guest, client))
        return family_of(client);
    enum family family = outlet->loopback_leads_to[family_of(client)];
    if (paid_at[family] > sheaf_now() + REFUSAL_CREDIT - REFUSAL_RESERVE &&
        paid_at[family] > paid_at[family_other(family)])
        family = family_other(family);
    return family_choose(owner->guest, family);
}

void fallback_end(struct talk *talk)
{
    struct fallback *fallback = talk->fallback;
    struct datagrams *owner = talk->owner;
    if (!fallback)
        return;
    for (struct packet *copy; (copy = packet_queue_pop(&fallback->copies));) {
        owner->fallback_bytes -= cost_of(copy->chain.length);
        packet_free(owner->pool, copy);
    }
    gateway_disarm(owner->hub->gateway, &fallback->timer);
    gateway_release(owner->hub->gateway, fallback, sizeof *fallback);
    talk->fallback = NULL;
}

/* The port's next client starts where this one is. */
static bool change_family(struct talk *talk)
{
    const enum family family = family_other(family_tried(talk));
    if (!udp_flow_set_family(talk, family))
        return false;
    talk->outlet->loopback_leads_to[family_of(&talk->remote.address)] = (uint8_t)family;
    return true;
}

static void send_again(struct talk *talk, const struct packet *copy)
{
    struct datagrams *owner = talk->owner;
    struct cursor cursor = chain_start(&copy->chain);
    struct packet *packet = packet_new(owner->pool);
    if (!packet || !chain_share(owner->pool, &packet->chain, &cursor, copy->chain.length))
        packet_drop(owner->pool, packet, DROP_NO_MEMORY);
    else if (stack_resolve_path(owner->guest->stack, &talk->path) < 0)
        packet_drop(owner->pool, packet, DROP_NO_ROUTE);
    else
        stack_send_udp(owner->guest->stack, &talk->path, talk->shown.port, talk->flow.guest.port,
                       (struct ip_params){0}, packet);
}

/* After a failure in both families it is back where it began. */
static void move_on(struct fallback *fallback, bool is_refusal)
{
    struct talk *talk = fallback->talk;
    if (!change_family(talk) || fallback->was_refused) {
        talk->error = -ECONNREFUSED;
        fallback_end(talk);
        return;
    }
    fallback->was_refused = is_refusal;
    talk->error = 0;
    gateway_arm(talk->owner->hub->gateway, &fallback->timer, FAMILY_PROBE_INTERVAL);
    for (const struct packet *copy = fallback->copies.head; copy; copy = copy->next)
        send_again(talk, copy);
    stack_flush(talk->owner->guest->stack);
}

static void look(struct timer *timer)
{
    struct fallback *fallback = CONTAINER_OF(timer, struct fallback, timer);
    struct talk *talk = fallback->talk;
    const enum presence presence = family_probe(talk->owner->guest, family_tried(talk));
    if (stack_link_status(talk->owner->guest->link).peer_paused)
        fallback->ends = sheaf_now() + FALLBACK_TIME;
    if (presence == FAMILY_ABSENT)
        move_on(fallback, false);
    else if (sheaf_now() >= fallback->ends)
        fallback_end(talk);
    else
        loop_arm_timer(talk->owner->hub->gateway->loop, timer,
                       presence == FAMILY_PRESENT ? fallback->ends
                                                  : sheaf_now() + FAMILY_PROBE_INTERVAL);
}

void fallback_start(struct talk *talk)
{
    struct gateway *gateway = talk->owner->hub->gateway;
    if (talk->fallback || !family_may_be_chosen(talk->owner->guest, &talk->remote.address))
        return;
    talk->fallback = memory_allocate(&gateway->memory, sizeof *talk->fallback);
    if (!talk->fallback)
        return;
    *talk->fallback =
        (struct fallback){.talk = talk, .timer.fire = look, .ends = sheaf_now() + FALLBACK_TIME};
    gateway_arm(gateway, &talk->fallback->timer, FAMILY_PROBE_INTERVAL);
}

void fallback_keep(struct talk *talk, const uint8_t *data, size_t length)
{
    struct datagrams *owner = talk->owner;
    struct packet_queue *copies = &talk->fallback->copies;
    if (copies->bytes + copies->count * FALLBACK_OVERHEAD >= FALLBACK_BYTES_PER_FLOW ||
        owner->fallback_bytes >= FALLBACK_BYTES)
        return;
    struct packet *copy = packet_new(owner->pool);
    if (!copy)
        return;
    if (chain_write(owner->pool, &copy->chain, NULL, COPY_KEEP, data, length) < length) {
        packet_free(owner->pool, copy);
        return;
    }
    owner->fallback_bytes += cost_of(length);
    packet_queue_push(copies, copy);
}

void fallback_refused(struct talk *talk)
{
    fallback_start(talk);
    if (talk->fallback)
        move_on(talk->fallback, true);
}
