/*
 * Each fragment is copied on arrival, so that it holds neither a peer's memory nor a cluster far
 * larger than itself. Fragments never overlap here (RFC 5722, applied to IPv4 too), so a datagram
 * is whole when it has as many bytes as its last fragment says.
 */
#include "net/icmp.h"

#define MEMORY_SHARE 16
#define IDLE_DATAGRAMS 8
#define IDLE_PIECES 128
/* A buffer, the head of its cluster and a share of the table, rounded up. */
#define BOOKKEEPING 192

struct piece {
    struct list_node node;
    struct chain chain;
    size_t offset;
};

struct datagram {
    struct table_node entry;
    struct list_node node;
    struct list pieces; /* by offset */
    uint64_t key;       /* what tells it from others between the same addresses */
    struct timer expiry;
    uint64_t serial;
    size_t piece_count;
    size_t received;
    size_t length; /* 0 until the last fragment is here */
    size_t cost;
    unsigned ecn_seen;    /* a bit for each codepoint */
    struct inbound first; /* of any fragment, until the one at offset 0 is here */
};

static struct piece *piece_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct piece, node);
}

static struct datagram *datagram_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct datagram, node);
}

static size_t end_of(const struct piece *piece)
{
    return piece->offset + piece->chain.length;
}

static void copy_inbound(struct inbound *to, const struct inbound *from)
{
    memcpy(to, from, offsetof(struct inbound, headers) + from->ip_info.header_length);
    to->ip_info.header = to->headers;
}

/* Frees the datagram and returns its pieces, joined. */
static struct chain free_and_join(struct net *net, struct datagram *datagram)
{
    struct reassembly *reassembly = &net->reassembly;
    struct chain payload = {0};
    LIST_EACH (node, &datagram->pieces) {
        chain_join(&payload, &piece_of(node)->chain);
        slab_put(&reassembly->pieces, piece_of(node));
    }
    reassembly->used -= datagram->cost;
    table_remove(&reassembly->table, &datagram->entry);
    list_remove(&datagram->node);
    net_disarm(net, &datagram->expiry);
    slab_put(&reassembly->datagrams, datagram);
    return payload;
}

static void discard(struct net *net, struct datagram *datagram, enum drop_reason reason)
{
    net->runtime->counters.dropped[reason] += datagram->piece_count;
    struct chain payload = free_and_join(net, datagram);
    chain_clear(net->pool, &payload);
}

static void expire(struct timer *timer)
{
    struct datagram *datagram = CONTAINER_OF(timer, struct datagram, expiry);
    const struct piece *piece = piece_of(datagram->pieces.ends.next);
    if (piece->offset == 0)
        icmp_send_error(&datagram->first.ip_info, &piece->chain, ICMP_ERROR_REASSEMBLY_TIME, 0);
    discard(datagram->first.ip_info.interface->net, datagram, DROP_REASSEMBLY_TIMEOUT);
}

int reassembly_init(struct net *net)
{
    struct reassembly *reassembly = &net->reassembly;
    struct memory *memory = &net->runtime->memory;
    reassembly->share = MIN(REASSEMBLY_MEMORY_MAX, memory->limit / MEMORY_SHARE);
    list_init(&reassembly->by_age);
    slab_init(&reassembly->datagrams, memory, sizeof(struct datagram), IDLE_DATAGRAMS);
    slab_init(&reassembly->pieces, memory, sizeof(struct piece), IDLE_PIECES);
    return table_init(&reassembly->table, memory);
}

void reassembly_destroy(struct net *net)
{
    slab_destroy(&net->reassembly.pieces);
    slab_destroy(&net->reassembly.datagrams);
    table_destroy(&net->reassembly.table);
}

void reassembly_forget(const struct interface *interface)
{
    LIST_EACH (node, &interface->net->reassembly.by_age) {
        if (datagram_of(node)->first.ip_info.interface == interface)
            discard(interface->net, datagram_of(node), DROP_LINK_DOWN);
    }
}

/* Returns NULL without memory. A new datagram is empty, and must get a piece or be discarded. */
static struct datagram *obtain(struct net *net, const struct inbound *inbound, uint32_t id)
{
    struct reassembly *reassembly = &net->reassembly;
    const struct ip_info *ip_info = &inbound->ip_info;
    const uint64_t key = (uint64_t)ip_info->scope << 40 | (uint64_t)ip_info->protocol << 32 | id;
    const uint32_t hash = (uint32_t)net_hash_pair(net, NET_HASH_REASSEMBLY, &ip_info->source,
                                                  &ip_info->destination, key);
    TABLE_EACH_MATCH (entry, &reassembly->table, hash) {
        struct datagram *known = CONTAINER_OF(entry, struct datagram, entry);
        if (known->key == key && ip_equal(&known->first.ip_info.source, &ip_info->source) &&
            ip_equal(&known->first.ip_info.destination, &ip_info->destination))
            return known;
    }
    struct list_node *oldest = list_first(&reassembly->by_age);
    if (oldest && reassembly->started - datagram_of(oldest)->serial >= REASSEMBLY_DISTANCE)
        discard(net, datagram_of(oldest), DROP_REASSEMBLY_TIMEOUT);
    struct datagram *datagram = slab_get(&reassembly->datagrams);
    if (!datagram)
        return NULL;
    memset(datagram, 0, offsetof(struct datagram, first));
    datagram->key = key;
    datagram->serial = reassembly->started++;
    datagram->expiry.fire = expire;
    datagram->cost = sizeof *datagram;
    reassembly->used += datagram->cost;
    copy_inbound(&datagram->first, inbound);
    list_init(&datagram->pieces);
    list_append(&reassembly->by_age, &datagram->node);
    table_insert(&reassembly->table, &datagram->entry, hash);
    net_arm(net, &datagram->expiry, REASSEMBLY_TIME);
    return datagram;
}

/* The longest payload that these headers can be put in front of. */
static size_t payload_limit(const struct ip_info *ip_info)
{
    const size_t uncounted = ip_is_v4(&ip_info->source) ? 0 : IPV6_HEADER_SIZE + IPV6_FRAGMENT_SIZE;
    return IP_LENGTH_MAX + uncounted - ip_info->header_length;
}

static bool agrees_on_length(const struct datagram *datagram, size_t end, bool is_last)
{
    struct list_node *last = list_last(&datagram->pieces);
    if (datagram->length != 0)
        return is_last ? end == datagram->length : end < datagram->length;
    return !is_last || !last || end_of(piece_of(last)) < end;
}

static size_t cost_of(const struct chain *chain)
{
    size_t cost = sizeof(struct piece);
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        cost += buf->store->size + BOOKKEEPING;
    return cost;
}

/* Whether the chain has the pool's clusters to itself, and uses a fair part of them. */
static bool can_wait_in_place(const struct chain *chain)
{
    size_t held = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        if (buf->store->kind != STORE_CLUSTER || !store_is_writable(buf->store))
            return false;
        held += buf->store->size;
    }
    return held <= 4 * chain->length + CLUSTER_MIN;
}

/* Evicts the oldest other datagrams. Returns false if this one alone exceeds the limit. */
static bool make_room(struct net *net, const struct datagram *datagram, size_t cost)
{
    struct reassembly *reassembly = &net->reassembly;
    if (datagram->cost + cost > reassembly->share)
        return false;
    LIST_EACH (node, &reassembly->by_age) {
        if (reassembly->used + cost <= reassembly->share)
            break;
        if (datagram_of(node) != datagram)
            discard(net, datagram_of(node), DROP_REASSEMBLY_FULL);
    }
    return true;
}

static bool give_up(struct net *net, struct datagram *datagram, struct packet *packet,
                    enum drop_reason reason)
{
    discard(net, datagram, reason);
    packet_drop(net->pool, packet, reason);
    return false;
}

/* Moves the packet's chain into the datagram; or drops the packet and returns false. */
static bool insert(struct net *net, struct datagram *datagram, struct ip_fragment fragment,
                   struct packet *packet)
{
    const size_t end = fragment.offset + packet->chain.length;
    struct list_node *before = datagram->pieces.ends.previous;
    while (before != &datagram->pieces.ends && piece_of(before)->offset >= end)
        before = before->previous;
    if (before != &datagram->pieces.ends && end_of(piece_of(before)) > fragment.offset) {
        if (piece_of(before)->offset != fragment.offset || end_of(piece_of(before)) != end)
            return give_up(net, datagram, packet, DROP_FRAGMENT_OVERLAP);
        packet_drop(net->pool, packet, DROP_FRAGMENT_DUPLICATE);
        return false;
    }
    if (!agrees_on_length(datagram, end, !fragment.more))
        return give_up(net, datagram, packet, DROP_BAD_FRAGMENT);
    if (!can_wait_in_place(&packet->chain) &&
        !chain_defragment(net->pool, &packet->chain, NULL, COPY_KEEP))
        return give_up(net, datagram, packet, DROP_NO_MEMORY);
    const size_t cost = cost_of(&packet->chain);
    if (datagram->piece_count == REASSEMBLY_PIECES_MAX || !make_room(net, datagram, cost))
        return give_up(net, datagram, packet, DROP_REASSEMBLY_FULL);
    struct piece *piece = slab_get(&net->reassembly.pieces);
    if (!piece)
        return give_up(net, datagram, packet, DROP_NO_MEMORY);
    *piece = (struct piece){.chain = packet->chain, .offset = fragment.offset};
    packet->chain = (struct chain){0};
    list_insert_after(before, &piece->node);
    datagram->piece_count++;
    datagram->received += piece->chain.length;
    datagram->cost += cost;
    net->reassembly.used += cost;
    if (!fragment.more)
        datagram->length = end;
    return true;
}

/* RFC 3168 5.3: a congestion mark on any fragment is kept, and is invalid beside a Not-ECT one. */
static bool finish(struct net *net, struct datagram *datagram, struct inbound *inbound,
                   struct packet *packet)
{
    const bool is_marked = (datagram->ecn_seen & 1U << ECN_CONGESTED) != 0;
    if (datagram->length > payload_limit(&datagram->first.ip_info) ||
        (is_marked && (datagram->ecn_seen & 1U << ECN_NOT_CAPABLE))) {
        discard(net, datagram, DROP_BAD_FRAGMENT);
        packet_free(net->pool, packet);
        return false;
    }
    copy_inbound(inbound, &datagram->first);
    if (is_marked)
        inbound->ip_info.ecn = ECN_CONGESTED;
    *packet = (struct packet){.chain = free_and_join(net, datagram), .checksum = CHECKSUM_COMPLETE};
    net_count(net, EVENT_REASSEMBLED);
    return true;
}

bool reassembly_add(struct inbound *inbound, struct ip_fragment fragment, struct packet *packet)
{
    struct net *net = inbound->ip_info.interface->net;
    const size_t length = packet->chain.length;
    if (length == 0 || (fragment.more && length % IP_FRAGMENT_UNIT != 0) ||
        fragment.offset + length > payload_limit(&inbound->ip_info)) {
        packet_drop(net->pool, packet, DROP_BAD_FRAGMENT);
        return false;
    }
    struct datagram *datagram = obtain(net, inbound, fragment.id);
    if (!datagram) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return false;
    }
    if (!insert(net, datagram, fragment, packet))
        return false;
    datagram->ecn_seen |= 1U << inbound->ip_info.ecn;
    if (fragment.offset == 0)
        copy_inbound(&datagram->first, inbound);
    if (datagram->received == datagram->length)
        return finish(net, datagram, inbound, packet);
    packet_free(net->pool, packet);
    return false;
}
