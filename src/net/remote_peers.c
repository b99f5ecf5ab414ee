/* A pause is believed only while its notice is repeated, so a notice that is lost does no harm. */
#include "net/remote_peers.h"

#include "net/internal.h"
#include "net/output.h"

#define PAUSE_LIFETIME (3 * LINK_PAUSE_REPORT_INTERVAL)

struct paused_host {
    struct ip_address address;
    uint64_t expires;
};

/* It exists while a host is paused. */
struct paused_hosts {
    struct interface *interface;
    struct timer sweeper;
    size_t count;
    struct paused_host hosts[PAUSED_HOSTS_MAX];
};

void peer_status_send(struct interface *interface, enum peer_status_kind kind,
                      const struct ip_address *addresses, size_t count)
{
    struct link_queue *link = interface->link;
    /* A pause is told again, so it need not queue up for a peer that is paused itself. */
    if (!link->device->up || !link->device->abilities.takes_notices ||
        (kind == PEER_STATUS_PAUSED && link->peer_paused))
        return;
    for (size_t done = 0; done < count; done += PEER_STATUS_ADDRESSES_MAX) {
        uint8_t frame[PEER_STATUS_SIZE_MAX];
        struct peer_status notice = {.kind = kind,
                                     .count = MIN(count - done, PEER_STATUS_ADDRESSES_MAX)};
        memcpy(notice.addresses, addresses + done, notice.count * sizeof *addresses);
        struct packet *packet = packet_from_bytes(
            interface->net, frame, peer_status_emit(&notice, &link->device->mac, frame));
        if (packet)
            link_send(link, packet);
    }
}

void peer_status_send_own(struct interface *interface, enum peer_status_kind kind)
{
    for (size_t family = 0; family < ARRAY_LENGTH(interface->locals); family++) {
        LIST_EACH (node, &interface->locals[family]) {
            const struct local_address *local = CONTAINER_OF(node, struct local_address, node);
            peer_status_send(interface, kind, &local->address, 1);
        }
    }
}

static struct paused_host *find(struct paused_hosts *paused, const struct ip_address *address)
{
    for (size_t i = 0; paused && i < paused->count; i++) {
        if (ip_equal(&paused->hosts[i].address, address))
            return &paused->hosts[i];
    }
    return NULL;
}

bool remote_peers_is_paused(const struct interface *interface, const struct ip_address *address)
{
    return find(interface->peers.paused_hosts, address) != NULL;
}

void remote_peers_free(struct interface *interface)
{
    struct paused_hosts *paused = interface->peers.paused_hosts;
    if (!paused)
        return;
    net_disarm(interface->net, &paused->sweeper);
    memory_release(&interface->net->runtime->memory, paused, sizeof *paused);
    interface->peers.paused_hosts = NULL;
}

static void sweep(struct timer *timer)
{
    struct paused_hosts *paused = CONTAINER_OF(timer, struct paused_hosts, sweeper);
    struct interface *interface = paused->interface;
    for (size_t i = paused->count; i-- > 0;) {
        const struct paused_host host = paused->hosts[i];
        if (host.expires <= interface->net->runtime->now)
            remote_peers_note(interface, PEER_STATUS_RESUMED, &host.address);
    }
    if (paused->count > 0)
        net_arm(interface->net, timer, LINK_PAUSE_REPORT_INTERVAL);
    else
        remote_peers_free(interface);
}

static void add(struct interface *interface, const struct ip_address *address)
{
    struct runtime *runtime = interface->net->runtime;
    struct paused_hosts *paused = interface->peers.paused_hosts;
    if (!paused) {
        paused = memory_allocate(&runtime->memory, sizeof *paused);
        if (!paused)
            return;
        paused->interface = interface;
        paused->sweeper.fire = sweep;
        net_arm(interface->net, &paused->sweeper, PAUSE_LIFETIME);
        interface->peers.paused_hosts = paused;
    }
    struct paused_host *host = find(paused, address);
    if (!host && paused->count < PAUSED_HOSTS_MAX)
        host = &paused->hosts[paused->count++];
    if (host)
        *host = (struct paused_host){*address, runtime->now + PAUSE_LIFETIME};
}

void remote_peers_note(struct interface *interface, enum peer_status_kind kind,
                       const struct ip_address *address)
{
    if (kind == PEER_STATUS_PAUSED) {
        add(interface, address);
        return;
    }
    struct paused_hosts *paused = interface->peers.paused_hosts;
    struct paused_host *host = find(paused, address);
    if (host)
        *host = paused->hosts[--paused->count];
    if (kind == PEER_STATUS_RESUMED) {
        if (host)
            peers_tell(interface, address, PEER_RESUMED);
        return;
    }
    neighbour_remove(interface, address);
    peers_tell(interface, address, kind == PEER_STATUS_GONE ? PEER_GONE : PEER_RETURNED);
}

bool remote_peers_read(const struct interface *interface, const struct chain *frame,
                       struct peer_status *notice)
{
    uint8_t bytes[PEER_STATUS_SIZE_MAX];
    const size_t length = MIN(frame->length, sizeof bytes);
    return interface->link->device->abilities.takes_notices &&
           chain_peek(frame, 0, bytes, length) && peer_status_parse(bytes, length, notice);
}

/* Only a peer that carries all of the link's frames is believed. It could as well forge resets. */
void remote_peers_input(struct interface *interface, struct packet *packet)
{
    struct peer_status notice;
    if (interface->net->is_switch || !remote_peers_read(interface, &packet->chain, &notice)) {
        packet_drop(interface->net->pool, packet, DROP_UNKNOWN_PROTOCOL);
        return;
    }
    packet_free(interface->net->pool, packet);
    for (size_t i = 0; i < notice.count; i++)
        remote_peers_note(interface, notice.kind, &notice.addresses[i]);
}
