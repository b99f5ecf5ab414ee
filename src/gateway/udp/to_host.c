/*
 * From a guest to the host's socket, straight out of the frames. Datagrams of one length go as a
 * train (UDP_SEGMENT), which passes through the host's stack once.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/udp.h>

#include "api/links.h"
#include "drivers/tap/tap.h"
#include "gateway/udp/state.h"
#include "wire/icmp.h"

#define BATCH_DATAGRAMS UDP_GSO_SEGMENTS_MAX
#define BATCH_BYTES (IP_LENGTH_MAX - IPV6_HEADER_SIZE - UDP_HEADER_SIZE) /* of several */
#define BATCH_PIECES 512

/* A send also fails to report an earlier datagram's ICMP error, and is then tried again. */
#define ATTEMPTS_MAX 4

struct control {
    _Alignas(struct cmsghdr)
        uint8_t bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))];
    size_t length;
};

struct departure {
    union host_address address;
    unsigned count;
    struct mmsghdr messages[BATCH_DATAGRAMS];
    size_t datagrams[BATCH_DATAGRAMS]; /* in each message */
    struct control controls[BATCH_DATAGRAMS];
    struct iovec pieces[BATCH_PIECES];
};

static void add_control(struct control *control, int level, int type, const void *data, size_t size)
{
    const struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(control->bytes + control->length, &header, sizeof header);
    memcpy(control->bytes + control->length + CMSG_LEN(0), data, size);
    control->length += CMSG_SPACE(size);
}

/* A published socket is bound to no way out, so each of its datagrams names one. */
static void add_source(struct control *control, const struct talk *talk, bool is_ipv4)
{
    const struct gateway *gateway = talk->owner->hub->gateway;
    const struct outbound_binding *way =
        &gateway->settings.outbound[family_of(&talk->remote.address)];
    struct sheaf_address address = talk->uses_outbound ? way->source : (struct sheaf_address){0};
    unsigned device = talk->uses_outbound ? way->device : talk->remote_scope;
    if (talk->sends_from_local)
        address = talk->local;
    if (talk->is_to_group && !device)
        device = multicast_device(talk);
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

static struct control common_control(const struct batch *batch)
{
    const struct talk *talk = batch->talk;
    const bool is_ipv4 = family_of(&talk->remote.address) == FAMILY_IPV4;
    const int level = is_ipv4 ? SOL_IP : SOL_IPV6;
    const int hop_limit = batch->marks.hop_limit;
    const int traffic_class = batch->marks.traffic_class;
    struct control control = {0};
    add_control(&control, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit, sizeof(int));
    if (traffic_class)
        add_control(&control, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class, sizeof(int));
    if (talk->sends_from_local || talk->is_to_group || talk->uses_outbound || talk->remote_scope)
        add_source(&control, talk, is_ipv4);
    return control;
}

static bool may_start_gso(const struct talk *talk, size_t length)
{
    return talk->flow.protocol == FLOW_UDP &&
           (!talk->gso_refused_length || length < talk->gso_refused_length);
}

static bool may_follow(const struct packet *packet, size_t length)
{
    const struct packet *next = packet->next;
    return packet->chain.length == length && next->chain.length > 0 && next->chain.length <= length;
}

/* Fills in a message from `packet` on, and returns the first packet that is not part of it. */
static const struct packet *add_message(struct departure *departure, const struct talk *talk,
                                        const struct packet *packet, struct msghdr *message)
{
    struct control *control = &departure->controls[departure->count];
    const uint16_t length = (uint16_t)packet->chain.length;
    size_t datagrams = 0;
    for (bool more = true; more; packet = packet->next, datagrams++) {
        for (const struct buf *buf = packet->chain.head; buf; buf = buf->next)
            message->msg_iov[message->msg_iovlen++] = (struct iovec){buf->data, buf->length};
        more = packet->next && may_start_gso(talk, length) && may_follow(packet, length);
    }
    if (datagrams > 1)
        add_control(control, SOL_UDP, UDP_SEGMENT, &length, sizeof length);
    message->msg_control = control->bytes;
    message->msg_controllen = control->length;
    departure->datagrams[departure->count++] = datagrams;
    return packet;
}

static void plan(struct departure *departure, const struct batch *batch)
{
    const struct talk *talk = batch->talk;
    const struct control control = common_control(batch);
    const socklen_t address_length = host_address_from(&talk->remote, &departure->address);
    if (talk->remote_scope)
        departure->address.ipv6.sin6_scope_id = talk->remote_scope;
    struct iovec *pieces = departure->pieces;
    departure->count = 0;
    for (const struct packet *packet = batch->packets.head; packet;) {
        struct msghdr *message = &departure->messages[departure->count].msg_hdr;
        *message = (struct msghdr){
            .msg_name = &departure->address, .msg_namelen = address_length, .msg_iov = pieces};
        departure->controls[departure->count] = control;
        packet = add_message(departure, talk, packet, message);
        pieces += message->msg_iovlen;
    }
}

static void finish(struct batch *batch, size_t datagrams)
{
    struct talk *talk = batch->talk;
    const size_t header_size = talk->flow.protocol == FLOW_PING ? ICMP_HEADER_SIZE : 0;
    for (size_t i = 0; i < datagrams; i++) {
        struct packet *packet = packet_queue_pop(&batch->packets);
        talk->flow.bytes_out += packet->chain.length - header_size;
        packet_free(talk->owner->pool, packet);
    }
}

/* Changes the socket only if its latest datagram was of the other kind. */
static void set_fragmenting(const struct batch *batch)
{
    struct outlet *outlet = batch->talk->outlet;
    const enum family family = family_of(&batch->talk->remote.address);
    const bool is_allowed = batch->marks.fragmenting == FRAGMENTING_ALLOWED;
    const uint8_t wanted = is_allowed ? FRAGMENTING_ALLOWED : FRAGMENTING_FORBIDDEN;
    if (outlet->fragmenting[family] == wanted)
        return;
    outlet->fragmenting[family] = wanted;
    if (family == FAMILY_IPV4)
        nat_binding_set(outlet, SOL_IP, IP_MTU_DISCOVER,
                        is_allowed ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO);
    else
        nat_binding_set(outlet, SOL_IPV6, IPV6_MTU_DISCOVER,
                        is_allowed ? IPV6_PMTUDISC_WANT : IPV6_PMTUDISC_DO);
}

/*
 * A datagram that is in doubt is delivered if the guest would have fragmented it on a usual LAN and
 * the path is such a one, or on any LAN. Once the guest knows the MTU, it fragments or refuses the
 * next ones as each socket has asked.
 */
static void exceed_mtu(struct batch *batch, uint32_t mtu)
{
    const bool is_unknown = batch->marks.fragmenting == FRAGMENTING_UNKNOWN;
    if (is_unknown && (mtu >= USUAL_MTU || batch->packets.head->chain.length > JUMBO_MTU)) {
        batch->marks.fragmenting = FRAGMENTING_ALLOWED;
        nat_error_announce_mtu(batch->talk, mtu);
    } else if (is_unknown && batch->talk->flow.protocol == FLOW_UDP) {
        nat_error_too_big_delayed(batch->talk, mtu, packet_queue_pop(&batch->packets));
    } else {
        nat_error_too_big(batch->talk, mtu, packet_queue_pop(&batch->packets));
    }
}

/* Linux refuses a broadcast unless the socket allows them, which is how one is recognised. */
static bool turns_out_broadcast(struct talk *talk)
{
    if (talk->is_broadcast || talk->flow.protocol != FLOW_UDP || talk->flow.inbound ||
        !(talk->is_to_group ||
          host_network_route_to(talk->owner->hub->gateway, &talk->remote.address).type ==
              RTN_BROADCAST))
        return false;
    talk->is_broadcast = talk->is_to_group = true;
    talk->outlet->latest_multicast = talk;
    nat_binding_set(talk->outlet, SOL_SOCKET, SO_BROADCAST, 1);
    return true;
}

/* The first message, of so many datagrams, was not sent. Unless they are dropped, it is retried. */
static void fail(struct batch *batch, size_t datagrams, int error, uint32_t mtu)
{
    struct talk *talk = batch->talk;
    if (error == -EAGAIN || error == -ENOBUFS || error == -ENOMEM) {
        packet_queue_drop(talk->owner->pool, &batch->packets, DROP_UDP_FULL);
    } else if (datagrams > 1 && (error == -EMSGSIZE || error == -EINVAL || error == -EIO)) {
        /* The host fragments no train, and some of its devices take none. */
        talk->gso_refused_length = (uint16_t)batch->packets.head->chain.length;
    } else if (error == -EMSGSIZE && mtu && batch->marks.fragmenting != FRAGMENTING_ALLOWED) {
        exceed_mtu(batch, mtu);
    } else if (talk->sends_from_local && (error == -ENETUNREACH || error == -EINVAL)) {
        talk->sends_from_local = false; /* the host may have lost that address */
    } else if (error != -EACCES || !turns_out_broadcast(talk)) {
        talk->error = error;
        for (size_t i = 0; i < datagrams; i++)
            nat_error_reject(talk, error, packet_queue_pop(&batch->packets));
    }
}

/* Sends at least the first message, or deals with its failure. */
static void send_some(struct batch *batch)
{
    struct outlet *outlet = batch->talk->outlet;
    struct departure departure;
    set_fragmenting(batch);
    plan(&departure, batch);
    for (unsigned attempt = 1;; attempt++) {
        const int sent = sendmmsg(outlet->fd, departure.messages, departure.count, MSG_DONTWAIT);
        const int error = sent < 0 ? -errno : 0;
        for (int i = 0; i < sent; i++)
            finish(batch, departure.datagrams[i]);
        uint32_t mtu = 0;
        /* What stopped a call that sent something is not returned, but may have been queued. */
        const bool had_errors =
            error != -EAGAIN && batch->packets.head && nat_error_collect(outlet, &mtu);
        if (!error)
            return;
        if (error == -EAGAIN || mtu || attempt == ATTEMPTS_MAX || (!had_errors && attempt > 1)) {
            fail(batch, departure.datagrams[0], error, mtu);
            return;
        }
    }
}

void send_batch_flush(struct batch *batch)
{
    struct talk *talk = batch->talk;
    if (!talk)
        return;
    udp_flow_touch(talk, true);
    /* The guest fragments by itself now, so its socket had not asked for DF. */
    if (batch->marks.fragmenting == FRAGMENTING_ALLOWED)
        nat_error_cancel(talk);
    const size_t count = batch->packets.count;
    if (batch->packets.bytes <= count * STREAM_LENGTH_MAX &&
        burst_add(&talk->outlet->outgoing, count))
        tap_link_defer_wakeups(stack_link(talk->owner->guest->link), STREAM_POLL_INTERVAL);
    if (talk->is_broadcast)
        nat_binding_set(talk->outlet, SOL_SOCKET, SO_BROADCAST, 1);
    while (batch->packets.head)
        send_some(batch);
    if (talk->is_broadcast)
        nat_binding_set(talk->outlet, SOL_SOCKET, SO_BROADCAST, 0);
    deferred_work_cancel(&batch->work);
    batch->talk = NULL;
    batch->pieces = 0;
}

static void run_work(struct deferred_work *work)
{
    send_batch_flush(CONTAINER_OF(work, struct batch, work));
}

void send_batch_init(struct batch *batch)
{
    *batch = (struct batch){.work.run = run_work};
}

static bool has_room(const struct batch *batch, const struct talk *talk, struct marks marks,
                     size_t length, size_t pieces)
{
    return batch->talk == talk && batch->marks.hop_limit == marks.hop_limit &&
           batch->marks.traffic_class == marks.traffic_class &&
           batch->marks.fragmenting == marks.fragmenting &&
           batch->packets.bytes + length <= BATCH_BYTES && batch->pieces + pieces <= BATCH_PIECES;
}

void send_batch_add(struct talk *talk, struct marks marks, struct packet *packet)
{
    struct nat_table *hub = talk->owner->hub;
    struct batch *batch = &hub->batch;
    const size_t length = packet->chain.length;
    size_t pieces = 0;
    bool can_wait = true;
    for (const struct buf *buf = packet->chain.head; buf; buf = buf->next, pieces++)
        can_wait = can_wait && buf->store->kind != STORE_TRANSIENT;
    if (pieces > BATCH_PIECES) {
        packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
        return;
    }
    if (!has_room(batch, talk, marks, length, pieces))
        send_batch_flush(batch);
    batch->talk = talk;
    batch->marks = marks;
    batch->pieces += pieces;
    packet_queue_push(&batch->packets, packet);
    if (can_wait && batch->packets.count < BATCH_DATAGRAMS &&
        batch->packets.bytes + length <= BATCH_BYTES)
        loop_defer(hub->gateway->loop, &batch->work);
    else
        send_batch_flush(batch);
}
