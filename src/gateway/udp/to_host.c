/*
 * Forwards a guest's datagrams to a host socket, straight out of their frames. Datagrams of equal
 * length go as one GSO message (UDP_SEGMENT), which passes through the host's stack once.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/udp.h>

#include "gateway/udp/state.h"

#define USUAL_MTU 1500 /* Ethernet's */
#define JUMBO_MTU 9216 /* the most that its switches commonly take */

/* A send can fail only to report an earlier datagram's ICMP error, and is then tried again. */
#define ATTEMPTS_MAX 4

struct control {
    _Alignas(struct cmsghdr)
        uint8_t bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))];
    size_t length;
};

struct message_set {
    union host_address address;
    unsigned count;
    struct mmsghdr messages[SEND_BATCH_DATAGRAMS];
    size_t datagrams[SEND_BATCH_DATAGRAMS]; /* in each message */
    struct control controls[SEND_BATCH_DATAGRAMS];
    struct iovec pieces[SEND_BATCH_PIECES];
};

static void add_control(struct control *control, int level, int type, const void *data, size_t size)
{
    const struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(control->bytes + control->length, &header, sizeof header);
    memcpy(control->bytes + control->length + CMSG_LEN(0), data, size);
    control->length += CMSG_SPACE(size);
}

/* A published socket is not bound to the outbound address or interface, so datagrams name it. */
static void add_source(struct control *control, const struct udp_flow *flow, bool is_ipv4)
{
    const struct gateway *gateway = flow->nat->gateway;
    const struct outbound_binding *outbound =
        &gateway->settings.outbound[family_of(&flow->remote.address)];
    struct sheaf_address address =
        flow->uses_outbound ? outbound->source : (struct sheaf_address){0};
    unsigned device = flow->uses_outbound ? outbound->device : flow->remote_scope;
    if (flow->sends_from_local)
        address = flow->local;
    if (flow->is_to_group && !device)
        device = multicast_device(flow);
    if (is_ipv4) {
        struct in_pktinfo source = {.ipi_ifindex = (int)device};
        memcpy(&source.ipi_spec_dst, address.bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
        add_control(control, SOL_IP, IP_PKTINFO, &source, sizeof source);
    } else {
        struct in6_pktinfo source = {.ipi6_ifindex = device};
        memcpy(&source.ipi6_addr, address.bytes, sizeof source.ipi6_addr);
        add_control(control, SOL_IPV6, IPV6_PKTINFO, &source, sizeof source);
    }
}

static struct control common_control(const struct udp_flow *flow)
{
    const bool is_ipv4 = family_of(&flow->remote.address) == FAMILY_IPV4;
    const int level = is_ipv4 ? SOL_IP : SOL_IPV6;
    const int hop_limit = flow->batch.fields.hop_limit;
    const int traffic_class = flow->batch.fields.traffic_class;
    struct control control = {0};
    add_control(&control, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit, sizeof(int));
    if (traffic_class)
        add_control(&control, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class, sizeof(int));
    if (flow->sends_from_local || flow->is_to_group || flow->uses_outbound || flow->remote_scope)
        add_source(&control, flow, is_ipv4);
    return control;
}

/* The datagrams of a guest's own GSO frame still follow each other in memory. */
static void add_piece(struct msghdr *message, const struct buf *buf)
{
    struct iovec *last = message->msg_iovlen ? &message->msg_iov[message->msg_iovlen - 1] : NULL;
    if (last && (uint8_t *)last->iov_base + last->iov_len == buf->data)
        last->iov_len += buf->length;
    else
        message->msg_iov[message->msg_iovlen++] = (struct iovec){buf->data, buf->length};
}

/* Fills in a message from `packet` on, and returns the first packet that is not part of it. */
static const struct packet *add_message(struct message_set *set, const struct udp_flow *flow,
                                        const struct packet *packet, struct msghdr *message)
{
    struct control *control = &set->controls[set->count];
    const uint16_t length = (uint16_t)packet->chain.length;
    const bool may_use_gso = flow->record.protocol == FLOW_UDP &&
                             (!flow->gso_refused_length || length < flow->gso_refused_length);
    size_t datagrams = 0;
    for (bool more = true; more; packet = packet->next, datagrams++) {
        for (const struct buf *buf = packet->chain.head; buf; buf = buf->next)
            add_piece(message, buf);
        /* Only the last datagram may be shorter than the first. */
        const size_t next_length = packet->next ? packet->next->chain.length : 0;
        more =
            may_use_gso && packet->chain.length == length && next_length && next_length <= length;
    }
    if (datagrams > 1)
        add_control(control, SOL_UDP, UDP_SEGMENT, &length, sizeof length);
    message->msg_control = control->bytes;
    message->msg_controllen = control->length;
    set->datagrams[set->count++] = datagrams;
    return packet;
}

static void build_messages(struct message_set *set, const struct udp_flow *flow)
{
    const struct control control = common_control(flow);
    const socklen_t address_length = host_address_from(&flow->remote, &set->address);
    if (flow->remote_scope)
        set->address.ipv6.sin6_scope_id = flow->remote_scope;
    struct iovec *pieces = set->pieces;
    set->count = 0;
    for (const struct packet *packet = flow->batch.packets.head; packet;) {
        struct msghdr *message = &set->messages[set->count].msg_hdr;
        *message = (struct msghdr){
            .msg_name = &set->address, .msg_namelen = address_length, .msg_iov = pieces};
        set->controls[set->count] = control;
        packet = add_message(set, flow, packet, message);
        pieces += message->msg_iovlen;
    }
}

static void finish(struct udp_flow *flow, size_t datagrams)
{
    const size_t header_size = flow->record.protocol == FLOW_PING ? ICMP_HEADER_SIZE : 0;
    for (size_t i = 0; i < datagrams; i++) {
        struct packet *packet = packet_queue_pop(&flow->batch.packets);
        flow->record.bytes_out += packet->chain.length - header_size;
        packet_free(flow->nat->pool, packet);
    }
}

/* Changes the socket only if its latest datagram was of the other kind. */
static void set_fragmenting(const struct udp_flow *flow)
{
    struct nat_binding *binding = flow->binding;
    const enum family family = family_of(&flow->remote.address);
    const bool is_allowed = flow->batch.fields.fragmenting == FRAGMENTING_ALLOWED;
    const uint8_t wanted = is_allowed ? FRAGMENTING_ALLOWED : FRAGMENTING_FORBIDDEN;
    if (binding->fragmenting[family] == wanted)
        return;
    binding->fragmenting[family] = wanted;
    if (family == FAMILY_IPV4)
        host_socket_set(binding->fd, SOL_IP, IP_MTU_DISCOVER,
                        is_allowed ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO);
    else
        host_socket_set(binding->fd, SOL_IPV6, IPV6_MTU_DISCOVER,
                        is_allowed ? IPV6_PMTUDISC_WANT : IPV6_PMTUDISC_DO);
}

/*
 * A datagram with FRAGMENTING_UNKNOWN is fragmented if the guest would have done so itself: when
 * the path has the usual MTU, or when the datagram is too long for any LAN. Once the guest knows
 * the MTU, it fragments or refuses the next ones as each socket has asked.
 */
static void exceed_mtu(struct udp_flow *flow, uint32_t mtu)
{
    const bool is_unknown = flow->batch.fields.fragmenting == FRAGMENTING_UNKNOWN;
    if (is_unknown && (mtu >= USUAL_MTU || flow->batch.packets.head->chain.length > JUMBO_MTU)) {
        flow->batch.fields.fragmenting = FRAGMENTING_ALLOWED;
        nat_error_announce_mtu(flow, mtu);
    } else if (is_unknown && flow->record.protocol == FLOW_UDP) {
        nat_error_too_big_delayed(flow, mtu, packet_queue_pop(&flow->batch.packets));
    } else {
        nat_error_reject(flow, -EMSGSIZE, mtu, packet_queue_pop(&flow->batch.packets));
    }
}

/* Linux refuses a broadcast unless the socket allows them, which is how one is recognised. */
static bool detect_broadcast(struct udp_flow *flow)
{
    if (flow->is_broadcast || flow->record.protocol != FLOW_UDP || flow->record.inbound ||
        !(flow->is_to_group ||
          host_network_route_to(flow->nat->gateway, &flow->remote.address).type == RTN_BROADCAST))
        return false;
    flow->is_broadcast = flow->is_to_group = true;
    flow->binding->latest_multicast = flow;
    host_socket_set(flow->binding->fd, SOL_SOCKET, SO_BROADCAST, 1);
    return true;
}

/* The first message, of so many datagrams, was not sent. Unless they are dropped, it is retried. */
static void fail(struct udp_flow *flow, size_t datagrams, int error, uint32_t mtu)
{
    if (error == -EAGAIN || error == -ENOBUFS || error == -ENOMEM) {
        packet_queue_drop(flow->nat->pool, &flow->batch.packets, DROP_UDP_FULL);
    } else if (datagrams > 1 && (error == -EMSGSIZE || error == -EINVAL || error == -EIO)) {
        /* The host does not fragment GSO messages, and some of its devices take none. */
        flow->gso_refused_length = (uint16_t)flow->batch.packets.head->chain.length;
    } else if (error == -EMSGSIZE && mtu && flow->batch.fields.fragmenting != FRAGMENTING_ALLOWED) {
        exceed_mtu(flow, mtu);
    } else if (flow->sends_from_local && (error == -ENETUNREACH || error == -EINVAL)) {
        flow->sends_from_local = false; /* the host may have lost that address */
    } else if (error != -EACCES || !detect_broadcast(flow)) {
        flow->error = error;
        for (size_t i = 0; i < datagrams; i++)
            nat_error_reject(flow, error, 0, packet_queue_pop(&flow->batch.packets));
    }
}

/* Sends at least the first message, or deals with its failure. */
static void send_some(struct udp_flow *flow)
{
    struct nat_binding *binding = flow->binding;
    struct message_set set;
    set_fragmenting(flow);
    build_messages(&set, flow);
    for (unsigned attempt = 1;; attempt++) {
        const int sent = sendmmsg(binding->fd, set.messages, set.count, MSG_DONTWAIT);
        const int error = sent < 0 ? -errno : 0;
        for (int i = 0; i < sent; i++)
            finish(flow, set.datagrams[i]);
        uint32_t mtu = 0;
        /* After a partial send, the error is not returned, but it may have been queued. */
        const bool had_errors =
            error != -EAGAIN && flow->batch.packets.head && nat_error_collect(binding, &mtu);
        if (!error)
            return;
        if (error == -EAGAIN || mtu || attempt == ATTEMPTS_MAX || (!had_errors && attempt > 1)) {
            fail(flow, set.datagrams[0], error, mtu);
            return;
        }
    }
}

void send_to_host(struct udp_flow *flow)
{
    /* The guest fragments by itself now, so its socket had not asked for DF. */
    if (flow->batch.fields.fragmenting == FRAGMENTING_ALLOWED)
        nat_error_cancel(flow);
    if (flow->is_broadcast)
        host_socket_set(flow->binding->fd, SOL_SOCKET, SO_BROADCAST, 1);
    while (flow->batch.packets.head)
        send_some(flow);
    if (flow->is_broadcast)
        host_socket_set(flow->binding->fd, SOL_SOCKET, SO_BROADCAST, 0);
}
