/*
 * A burst goes through in stages: its headers are copied, their ways are found, and each frame is
 * copied into room that its outgoing link hands out. The lane only goes where the bridge has
 * learnt, and to neighbours that are known. It ends at the first frame that needs more, and that
 * one is read afresh as a packet.
 */
#include "forward/fast_path.h"

#include "forward/bridge.h"
#include "forward/router_rules.h"
#include "link/burst.h"

#define NOBODY UINT64_MAX /* as a station's key */

_Static_assert(BURST_FRAMES <= FIB_QUERIES_MAX, "a burst is looked up at once");

/* A frame's private headers. It leaves with these, whatever its sender writes meanwhile. */
struct rider {
    uint8_t link_header[BRIDGE_HEADER_SIZE];
    uint8_t ip[IPV6_HEADER_SIZE];
    uint8_t ip_size; /* 0 if it is bridged */
};

struct lane {
    struct net *net;
    const struct bridge_port *port; /* or NULL */
    struct interface *entry;        /* the port's bridge, or else the link's own interface */
    const struct dma_segment *frames;
    struct rider riders[BURST_FRAMES];
    size_t asked;
    struct fib_query queries[BURST_FRAMES]; /* one for each frame that is to be routed */
    struct link_queue *links[BURST_FRAMES];
    struct dma_segment rooms[BURST_FRAMES];
};

/* Each size is a constant, so that neither copy is a call. */
static inline void copy_ip_header(uint8_t *to, const uint8_t *from, size_t size)
{
    if (size == IPV4_HEADER_SIZE)
        memcpy(to, from, IPV4_HEADER_SIZE);
    else
        memcpy(to, from, IPV6_HEADER_SIZE);
}

static inline size_t ip_size_for(const struct rider *rider)
{
    const uint16_t type = load16(rider->link_header + ETHERNET_TYPE_OFFSET);
    if (type == ETHERNET_IPV4)
        return IPV4_HEADER_SIZE;
    return type == ETHERNET_IPV6 ? IPV6_HEADER_SIZE : 0;
}

/* This stage and the others return how many frames are still in the lane. */
static size_t copy_headers(struct lane *lane, size_t count)
{
    const struct router *router = lane->net->router;
    const bool can_route = router && router->fib.version == lane->net->routes.version;
    const struct mac_address own = lane->entry->link->device->mac;
    const struct dma_segment *frames = lane->frames;
    size_t asked = 0;
    size_t i = 0;
    for (; i < count && frames[i].length >= BRIDGE_HEADER_SIZE; i++) {
        const struct dma_segment frame = frames[i];
        struct rider *rider = &lane->riders[i];
        memcpy(rider->link_header, frame.data, BRIDGE_HEADER_SIZE);
        rider->ip_size = 0;
        if (memcmp(rider->link_header, own.bytes, MAC_SIZE) != 0) {
            /* A port's hosts are learnt from ARP. */
            if (!lane->port || load16(rider->link_header + ETHERNET_TYPE_OFFSET) == ETHERNET_ARP)
                break;
            continue;
        }
        const size_t size = ip_size_for(rider);
        if (!can_route || size == 0 || frame.length < ETHERNET_HEADER_SIZE + size)
            break;
        rider->ip_size = (uint8_t)size;
        copy_ip_header(rider->ip, frame.data + ETHERNET_HEADER_SIZE, size);
        lane->queries[asked++] = router_ask(router, rider->ip, size == IPV6_HEADER_SIZE);
    }
    lane->asked = asked;
    return i;
}

/* No group address is ever learnt, and neither is a sender that the bridge refuses. */
static size_t find_ports(struct lane *lane, size_t count)
{
    const struct stations *stations = &lane->port->bridge->stations;
    uint64_t latest_sender = NOBODY;
    uint64_t latest_receiver = NOBODY;
    const struct bridge_port *to = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct rider *rider = &lane->riders[i];
        const uint16_t vlan = bridge_vlan_of(rider->link_header);
        const uint64_t sender = fdb_key(rider->link_header + MAC_SIZE, vlan);
        if (sender != latest_sender && !fdb_refresh(stations, sender, lane->port))
            return i;
        latest_sender = sender;
        if (rider->ip_size)
            continue;
        const uint64_t receiver = fdb_key(rider->link_header, vlan);
        if (receiver != latest_receiver)
            to = fdb_lookup(stations, receiver);
        latest_receiver = receiver;
        if (!to || to == lane->port || !to->link)
            return i;
        lane->links[i] = to->link;
        lane->rooms[i].length = lane->frames[i].length;
    }
    return count;
}

/* The packet's length by its header, or 0 unless that is sound and plain. */
static inline size_t plain_length(const struct interface *entry, const struct rider *rider)
{
    const uint8_t *ip = rider->ip;
    if (rider->ip_size == IPV6_HEADER_SIZE) {
        const bool is_plain = ip_version(ip) == 6 && interface_has_ipv6(entry) &&
                              judge_ipv6(entry, ip) == VERDICT_PLAIN;
        return is_plain ? IPV6_HEADER_SIZE + load16(ip + IPV6_LENGTH_OFFSET) : 0;
    }
    const bool is_plain = ip_version(ip) == 4 && judge_ipv4(entry, ip) == VERDICT_PLAIN &&
                          ipv4_header_sum(ip, IPV4_HEADER_SIZE) == UINT16_MAX;
    return is_plain ? load16(ip + IPV4_LENGTH_OFFSET) : 0;
}

static size_t check_packets(struct lane *lane, size_t count)
{
    const struct fib *fib = &lane->net->router->fib;
    const struct fib_query *query = lane->queries;
    for (size_t i = 0; i < count; i++) {
        const struct rider *rider = &lane->riders[i];
        if (!rider->ip_size)
            continue;
        fib_prefetch_node(fib, *query++);
        const size_t length = plain_length(lane->entry, rider);
        if (length < rider->ip_size || ETHERNET_HEADER_SIZE + length > lane->frames[i].length)
            return i;
        lane->rooms[i].length = ETHERNET_HEADER_SIZE + length;
    }
    return count;
}

static size_t find_ways(struct lane *lane, size_t count)
{
    const struct net *net = lane->net;
    struct router *router = net->router;
    const struct fib_query *query = lane->queries;
    fib_lookup_finish(&router->fib, lane->queries, lane->asked);
    for (size_t i = 0; i < count; i++) {
        struct rider *rider = &lane->riders[i];
        if (!rider->ip_size)
            continue;
        const uint32_t answer = query++->answer;
        if (answer < FIB_FIRST_HOP)
            return i;
        const bool is_ipv6 = rider->ip_size == IPV6_HEADER_SIZE;
        const struct way_key key = way_key_for(router->fib.hops[answer], rider->ip, is_ipv6);
        struct cached_way *cached = way_cache_place(router, answer, key);
        if (!(way_is_cached(net, cached, key) || way_renew(cached, key, rider->ip, is_ipv6)) ||
            lane->rooms[i].length - ETHERNET_HEADER_SIZE > cached->way.mtu)
            return i;
        memcpy(rider->link_header, cached->way.addresses, sizeof cached->way.addresses);
        lane->links[i] = cached->way.link;
    }
    return count;
}

static inline void fill(struct pool *pool, const struct rider *rider, const uint8_t *frame,
                        struct dma_segment room)
{
    const size_t size = rider->ip_size;
    const size_t headers = size ? ETHERNET_HEADER_SIZE + size : BRIDGE_HEADER_SIZE;
    uint8_t *ip = room.data + ETHERNET_HEADER_SIZE;
    memcpy(room.data, rider->link_header, BRIDGE_HEADER_SIZE);
    if (size) {
        copy_ip_header(ip, rider->ip, size);
        ip_decrement_hop_limit(ip, rider->ip, size == IPV6_HEADER_SIZE);
    }
    copy_payload(pool, COPY_FORWARD, room.data + headers, frame + headers, room.length - headers);
}

/* The drivers have asked for the first line of each. */
static inline void prefetch_rest(const uint8_t *frame, struct dma_segment room)
{
    for (size_t at = CACHE_LINE; at < room.length; at += CACHE_LINE) {
        PREFETCH(frame + at);
        PREFETCH_TO_WRITE(room.data + at);
    }
}

static size_t send_frames(struct lane *lane, size_t count)
{
    struct pool *pool = lane->net->pool;
    size_t sent = 0;
    size_t routed = 0;
    while (sent < count) {
        size_t end = sent + 1;
        while (end < count && lane->links[end] == lane->links[sent])
            end++;
        const size_t claimed = sent + link_claim(lane->links[sent], lane->rooms + sent, end - sent);
        for (; sent < claimed; sent++) {
            if (sent + 1 < claimed)
                prefetch_rest(lane->frames[sent + 1].data, lane->rooms[sent + 1]);
            fill(pool, &lane->riders[sent], lane->frames[sent].data, lane->rooms[sent]);
            routed += lane->riders[sent].ip_size != 0;
        }
        if (claimed < end)
            break;
    }
    pool->runtime->counters.events[EVENT_PACKETS_ROUTED] += routed;
    pool->runtime->counters.events[EVENT_FRAMES_EXPRESS] += sent;
    return sent;
}

size_t express_input(struct interface *interface, const struct dma_segment *frames, size_t count)
{
    struct lane lane;
    lane.net = interface->net;
    lane.port = interface->port;
    lane.entry = lane.port ? lane.port->bridge->interface : interface;
    lane.frames = frames;
    if (lane.net->forces_sharing)
        return 0;
    net_finish_batch(lane.net);
    count = copy_headers(&lane, count);
    if (lane.port)
        count = find_ports(&lane, count);
    if (lane.asked > 0)
        count = find_ways(&lane, check_packets(&lane, count));
    return send_frames(&lane, count);
}
