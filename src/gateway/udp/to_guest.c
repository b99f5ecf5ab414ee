/*
 * From the host's socket to a guest. The kernel writes datagrams into the intake, and the link
 * sends them from there. Those of one length go as a train, where the link takes one.
 */
#include <netinet/udp.h>
#include <sys/mman.h>

#include "api/stack.h"
#include "api/transparent.h"
#include "gateway/udp/state.h"
#include "wire/icmp.h"

#define SLOTS UDP_GSO_SEGMENTS_MAX

/* No power of two, or the slots' first bytes would compete for a few lines of the cache. */
#define SLOT_SIZE (64 * KIB + 1536)

/* It is made anew this often, which gives back the pages that a burst has touched. */
#define RECEIVE_BATCH_LIFETIME (5 * SECOND)

struct slot {
    struct iovec vector;
    union host_address sender;
    _Alignas(struct cmsghdr) uint8_t control[HOST_CONTROL_SIZE];
};

/* Only the pages that datagrams reach take memory. It is lent, so what must wait is copied out. */
struct intake {
    struct store store;
    struct mmsghdr messages[SLOTS];
    struct slot slots[SLOTS];
    _Alignas(max_align_t) uint8_t bytes[SLOTS][SLOT_SIZE];
};

struct train {
    struct store *store;
    struct talk *talk; /* of the latest datagram, or NULL */
    struct packet *packet;
    uint16_t source_port;
    struct ip_params fields;
    size_t length; /* of its first datagram */
    size_t room;   /* for how many more */
};

/* What the kernel says about a message. */
struct details {
    size_t segment_size; /* 0 unless it holds several datagrams */
    struct sheaf_address local;
    uint8_t hop_limit;
    uint8_t traffic_class;
};

/* ---- The intake ---- */

static void release(struct store *store)
{
    munmap(CONTAINER_OF(store, struct intake, store), sizeof(struct intake));
}

static void clear_slots(struct intake *intake, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &intake->slots[i];
        slot->vector = (struct iovec){intake->bytes[i], SLOT_SIZE};
        intake->messages[i].msg_hdr = (struct msghdr){
            .msg_name = &slot->sender,
            .msg_namelen = sizeof slot->sender,
            .msg_iov = &slot->vector,
            .msg_iovlen = 1,
            .msg_control = slot->control,
            .msg_controllen = sizeof slot->control,
        };
    }
}

void receive_batch_free(struct nat_table *hub)
{
    gateway_disarm(hub->gateway, &hub->receive_batch_expiry);
    if (hub->intake)
        store_put(&hub->intake->store);
    hub->intake = NULL;
}

static void expire(struct timer *timer)
{
    receive_batch_free(CONTAINER_OF(timer, struct nat_table, receive_batch_expiry));
}

/* One that a link still refers to is left to it. NULL without memory. */
static struct intake *obtain_batch(struct nat_table *hub)
{
    if (hub->intake && hub->intake->store.references == 1)
        return hub->intake;
    receive_batch_free(hub);
    struct intake *made =
        mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return NULL;
    /* A huge page would make a single datagram cost 2 MiB. */
    madvise(made, sizeof *made, MADV_NOHUGEPAGE);
    store_init(&made->store, STORE_PEER, made->bytes[0], sizeof made->bytes, release);
    clear_slots(made, SLOTS);
    hub->intake = made;
    hub->receive_batch_expiry.fire = expire;
    gateway_arm(hub->gateway, &hub->receive_batch_expiry, RECEIVE_BATCH_LIFETIME);
    return made;
}

/* ---- Trains ---- */

static void depart(struct train *train)
{
    struct talk *talk = train->talk;
    struct packet *packet = train->packet;
    if (!packet)
        return;
    train->packet = NULL;
    if (packet->chain.length > train->length)
        packet->segment_size = (uint16_t)train->length;
    talk->flow.bytes_in += packet->chain.length;
    stack_send_udp(talk->owner->guest->stack, &talk->path, train->source_port,
                   talk->flow.guest.port, train->fields, packet);
}

/* NULL after counting a drop. */
static struct packet *packet_for(struct talk *talk, struct store *store, uint8_t *data,
                                 size_t length)
{
    struct pool *pool = talk->owner->pool;
    if (stack_resolve_path(talk->owner->guest->stack, &talk->path) < 0) {
        packet_drop(pool, NULL, DROP_NO_ROUTE);
        return NULL;
    }
    struct packet *packet = packet_new(pool);
    if (packet && (!length || chain_attach(pool, &packet->chain, store, data, length)))
        return packet;
    packet_drop(pool, packet, DROP_NO_MEMORY);
    return NULL;
}

static void add_datagram(struct train *train, uint8_t *data, size_t length)
{
    struct talk *talk = train->talk;
    if (talk->fallback)
        fallback_keep(talk, data, length);
    if (train->packet && length && length <= train->length &&
        chain_attach(talk->owner->pool, &train->packet->chain, train->store, data, length)) {
        train->room--;
    } else {
        depart(train);
        train->packet = packet_for(talk, train->store, data, length);
        train->length = length;
        train->room = train->packet ? stack_udp_gso_limit(&talk->path, length) - 1 : 0;
    }
    if (!train->room || length < train->length)
        depart(train);
}

static void pass_echo_reply(const struct train *train, uint8_t *data, size_t length)
{
    struct talk *talk = train->talk;
    if (length < ICMP_HEADER_SIZE)
        return;
    length -= ICMP_HEADER_SIZE;
    struct packet *packet = packet_for(talk, train->store, data + ICMP_HEADER_SIZE, length);
    if (!packet)
        return;
    talk->flow.bytes_in += length;
    stack_send_echo_reply(talk->owner->guest->stack, &talk->path, talk->flow.guest.port,
                          load16(data + ICMP_ECHO_SEQUENCE_OFFSET), train->fields, packet);
}

/* ---- Whose it is ---- */

static int number_in(const struct cmsghdr *control)
{
    int number;
    memcpy(&number, CMSG_DATA(control), sizeof number);
    return number;
}

static struct details read_details(struct msghdr *message)
{
    struct details details = {0};
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO) {
            details.segment_size = (size_t)number_in(control);
        } else if (control->cmsg_type == (control->cmsg_level == SOL_IP ? IP_TTL : IPV6_HOPLIMIT)) {
            details.hop_limit = (uint8_t)number_in(control);
        } else if (control->cmsg_level == SOL_IP && control->cmsg_type == IP_TOS) {
            details.traffic_class = *CMSG_DATA(control);
        } else if (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_TCLASS) {
            details.traffic_class = (uint8_t)number_in(control);
        } else if (control->cmsg_level == SOL_IP && control->cmsg_type == IP_PKTINFO) {
            details.local = address_from_ip(
                ip_from_v4(CMSG_DATA(control) + offsetof(struct in_pktinfo, ipi_spec_dst)));
        } else if (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
            const struct ip_address local =
                ip_load(CMSG_DATA(control) + offsetof(struct in6_pktinfo, ipi6_addr));
            if (!ip_is_v4(&local) && !ip_is_multicast(&local))
                details.local = address_from_ip(local);
        }
    }
    return details;
}

/* A peer that owes an answer may give it from another port, as in TFTP, if the rules admit that. */
static struct talk *find_peer(struct outlet *outlet, const struct sheaf_endpoint *remote)
{
    struct talk *talk = udp_flow_find_at(outlet, remote, NULL);
    const struct talk *latest_unanswered = outlet->latest_unanswered;
    if (talk || !latest_unanswered || !remote->port ||
        !address_equal(&latest_unanswered->remote.address, &remote->address))
        return talk;
    const struct sheaf_endpoint peer = {.address = latest_unanswered->shown.address,
                                        .port = remote->port};
    if (udp_flow_find(outlet->owner, FLOW_UDP, &outlet->guest, &peer))
        return NULL;
    outlet->latest_unanswered = NULL;
    udp_flow_open_out(outlet->owner, FLOW_UDP, &outlet->guest, &peer);
    return udp_flow_find_at(outlet, remote, NULL);
}

/* Starts a train, unless the datagram is a stranger's. */
static bool find_flow(struct outlet *outlet, struct train *train, const union host_address *sender,
                      const struct sheaf_address *local)
{
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    train->talk = outlet->is_published ? published_find_flow(outlet, sender, local)
                                       : find_peer(outlet, &remote);
    if (train->talk) {
        train->source_port = train->talk->shown.port;
        udp_flow_touch(train->talk, false);
    } else if (!outlet->is_published) {
        train->source_port = remote.port;
        train->talk = multicast_accept_answer(outlet, &remote);
    }
    return train->talk != NULL;
}

static void take_message(struct outlet *outlet, struct train *train, struct mmsghdr *message)
{
    const union host_address *sender = message->msg_hdr.msg_name;
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    const struct details details = read_details(&message->msg_hdr);
    /* The host has accepted it, so it arrives even if its last hop is used up. */
    const struct ip_params fields = {details.traffic_class, (uint8_t)MAX(details.hop_limit - 1, 1)};
    if (!train->talk || !endpoint_equal(&train->talk->remote, &remote) ||
        (outlet->is_published && !address_equal(&train->talk->local, &details.local)) ||
        memcmp(&train->fields, &fields, sizeof fields) != 0) {
        depart(train);
        train->fields = fields;
        if (!find_flow(outlet, train, sender, &details.local)) {
            packet_drop(outlet->owner->pool, NULL, DROP_NO_SOCKET);
            return;
        }
    }
    uint8_t *data = message->msg_hdr.msg_iov->iov_base;
    size_t left = message->msg_len;
    if (outlet->protocol == FLOW_PING) {
        pass_echo_reply(train, data, left);
        return;
    }
    for (; details.segment_size && left > details.segment_size; left -= details.segment_size) {
        add_datagram(train, data, details.segment_size);
        data += details.segment_size;
    }
    add_datagram(train, data, left);
}

size_t receive_batch_read(struct outlet *outlet)
{
    const struct datagrams *owner = outlet->owner;
    struct intake *intake = obtain_batch(owner->hub);
    if (!intake) {
        gateway_report_once(
            owner->hub->gateway,
            "dropped a datagram for the guest: out of memory; check the limits in 'ulimit -a'");
        /* Left there, it would keep the loop awake. */
        if (recvmmsg(outlet->fd, &(struct mmsghdr){0}, 1, MSG_DONTWAIT, NULL) > 0)
            packet_drop(owner->pool, NULL, DROP_NO_MEMORY);
        return 0;
    }
    const int count = recvmmsg(outlet->fd, intake->messages, SLOTS, MSG_DONTWAIT, NULL);
    if (count <= 0)
        return 0;
    struct train train = {.store = &intake->store};
    bool are_small = true;
    for (int i = 0; i < count; i++) {
        are_small = are_small && intake->messages[i].msg_len <= STREAM_LENGTH_MAX;
        take_message(outlet, &train, &intake->messages[i]);
    }
    depart(&train);
    stack_flush(owner->guest->stack);
    clear_slots(intake, (size_t)count);
    return are_small ? (size_t)count : 0;
}
