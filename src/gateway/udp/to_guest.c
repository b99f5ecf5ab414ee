/*
 * Forwards datagrams from a host socket to a guest. The kernel writes them into the receive batch,
 * and the link sends them from there. Datagrams of equal length form one GSO packet, if the link
 * supports that.
 */
#include <netinet/udp.h>
#include <sys/mman.h>

#include "api/stack.h"
#include "drivers/tap/tap.h"
#include "gateway/udp/state.h"

#define SLOTS UDP_GSO_SEGMENTS_MAX

/* Not a power of two, or the slots' first bytes would compete for a few cache lines. */
#define SLOT_SIZE (64 * KIB + 1536)

/* The batch is mapped afresh this often, which frees the pages that a burst has touched. */
#define RECEIVE_BATCH_LIFETIME (5 * SECOND)

struct slot {
    struct iovec vector;
    union host_address sender;
    _Alignas(struct cmsghdr) uint8_t control[HOST_CONTROL_SIZE];
};

/* Only pages that datagrams reach take memory. The stack copies out what has to wait. */
struct receive_batch {
    struct store store;
    struct mmsghdr messages[SLOTS];
    struct slot slots[SLOTS];
    _Alignas(max_align_t) uint8_t bytes[SLOTS][SLOT_SIZE];
};

struct gso_packet {
    struct store *store;
    struct udp_flow *flow; /* of the latest datagram, or NULL */
    struct packet *packet;
    uint16_t source_port;
    struct ip_params fields;
    size_t length; /* of its first datagram */
    size_t count;  /* of its datagrams */
    size_t limit;
};

/* The ancillary data of a received message. */
struct ancillary {
    size_t segment_size; /* 0 unless it holds several datagrams */
    struct sheaf_address local;
    uint8_t hop_limit;
    uint8_t traffic_class;
};

/* ---- The receive batch ---- */

static void release(struct store *store)
{
    munmap(CONTAINER_OF(store, struct receive_batch, store), sizeof(struct receive_batch));
}

static void clear_slots(struct receive_batch *batch, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &batch->slots[i];
        slot->vector = (struct iovec){batch->bytes[i], SLOT_SIZE};
        batch->messages[i].msg_hdr = (struct msghdr){
            .msg_name = &slot->sender,
            .msg_namelen = sizeof slot->sender,
            .msg_iov = &slot->vector,
            .msg_iovlen = 1,
            .msg_control = slot->control,
            .msg_controllen = sizeof slot->control,
        };
    }
}

void receive_batch_free(struct nat_batches *batches)
{
    loop_cancel_timer(batches->loop, &batches->receive_batch_expiry);
    if (batches->receive_batch)
        store_put(&batches->receive_batch->store);
    batches->receive_batch = NULL;
}

static void expire(struct timer *timer)
{
    receive_batch_free(CONTAINER_OF(timer, struct nat_batches, receive_batch_expiry));
}

/* A batch that a link still refers to is left to it. NULL without memory. */
static struct receive_batch *obtain_batch(struct nat_batches *batches)
{
    if (batches->receive_batch && batches->receive_batch->store.references == 1)
        return batches->receive_batch;
    receive_batch_free(batches);
    struct receive_batch *made =
        mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED)
        return NULL;
    /* A huge page would make a single datagram cost 2 MiB. */
    madvise(made, sizeof *made, MADV_NOHUGEPAGE);
    store_init(&made->store, STORE_PEER, made->bytes[0], sizeof made->bytes, release);
    clear_slots(made, SLOTS);
    batches->receive_batch = made;
    batches->receive_batch_expiry.fire = expire;
    loop_arm_timer(batches->loop, &batches->receive_batch_expiry,
                   sheaf_now() + RECEIVE_BATCH_LIFETIME);
    return made;
}

/* ---- GSO packets ---- */

static void send_gso(struct gso_packet *gso)
{
    struct udp_flow *flow = gso->flow;
    struct packet *packet = gso->packet;
    if (!packet)
        return;
    gso->packet = NULL;
    if (packet->chain.length > gso->length)
        packet->segment_size = (uint16_t)gso->length;
    const struct guest *guest = flow->nat->guest;
    struct yielder *yielder = &guest->shard->nat_batches->yielder;
    const bool yields = yielder_add(yielder, gso->count, packet->chain.length);
    flow->record.bytes_in += packet->chain.length;
    stack_send_udp(guest->stack, &flow->path, gso->source_port, flow->record.guest.port,
                   gso->fields, packet);
    if (yields) {
        stack_flush(guest->stack);
        yielder_yield(yielder);
    }
}

/* NULL after counting a drop. */
static struct packet *packet_for(struct udp_flow *flow, struct store *store, uint8_t *data,
                                 size_t length)
{
    struct pool *pool = flow->nat->pool;
    if (stack_resolve_path(flow->nat->guest->stack, &flow->path) < 0) {
        packet_drop(pool, NULL, DROP_NO_ROUTE);
        return NULL;
    }
    struct packet *packet = packet_new(pool);
    if (packet && (!length || chain_attach(pool, &packet->chain, store, data, length)))
        return packet;
    packet_drop(pool, packet, DROP_NO_MEMORY);
    return NULL;
}

static void add_datagram(struct gso_packet *gso, uint8_t *data, size_t length)
{
    struct udp_flow *flow = gso->flow;
    if (flow->fallback)
        fallback_keep(flow, data, length);
    if (gso->packet && length && length <= gso->length &&
        chain_attach(flow->nat->pool, &gso->packet->chain, gso->store, data, length)) {
        gso->count++;
    } else {
        send_gso(gso);
        gso->packet = packet_for(flow, gso->store, data, length);
        gso->length = length;
        gso->count = 1;
        gso->limit = gso->packet ? stack_udp_gso_limit(&flow->path, length) : 1;
    }
    if (gso->count == gso->limit || length < gso->length)
        send_gso(gso);
}

static void pass_echo_reply(const struct gso_packet *gso, uint8_t *data, size_t length)
{
    struct udp_flow *flow = gso->flow;
    if (length < ICMP_HEADER_SIZE)
        return;
    length -= ICMP_HEADER_SIZE;
    struct packet *packet = packet_for(flow, gso->store, data + ICMP_HEADER_SIZE, length);
    if (!packet)
        return;
    flow->record.bytes_in += length;
    stack_send_echo_reply(flow->nat->guest->stack, &flow->path, flow->record.guest.port,
                          load16(data + ICMP_ECHO_SEQUENCE_OFFSET), gso->fields, packet);
}

/* ---- Finding a datagram's flow ---- */

static int number_in(const struct cmsghdr *control)
{
    int number;
    memcpy(&number, CMSG_DATA(control), sizeof number);
    return number;
}

static struct ancillary read_ancillary(struct msghdr *message)
{
    struct ancillary ancillary = {0};
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO) {
            ancillary.segment_size = (size_t)number_in(control);
        } else if (control->cmsg_type == (control->cmsg_level == SOL_IP ? IP_TTL : IPV6_HOPLIMIT)) {
            ancillary.hop_limit = (uint8_t)number_in(control);
        } else if (control->cmsg_level == SOL_IP && control->cmsg_type == IP_TOS) {
            ancillary.traffic_class = *CMSG_DATA(control);
        } else if (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_TCLASS) {
            ancillary.traffic_class = (uint8_t)number_in(control);
        } else if (control->cmsg_level == SOL_IP && control->cmsg_type == IP_PKTINFO) {
            ancillary.local = address_from_ip(
                ip_from_v4(CMSG_DATA(control) + offsetof(struct in_pktinfo, ipi_spec_dst)));
        } else if (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
            const struct ip_address local =
                ip_load(CMSG_DATA(control) + offsetof(struct in6_pktinfo, ipi6_addr));
            if (!ip_is_v4(&local) && !ip_is_multicast(&local))
                ancillary.local = address_from_ip(local);
        }
    }
    return ancillary;
}

/* A peer that has not answered yet may do so from another port, as in TFTP, if the rules allow. */
static struct udp_flow *find_peer(struct nat_binding *binding, const struct sheaf_endpoint *remote)
{
    struct udp_flow *flow = udp_flow_find_at(binding, remote, NULL);
    const struct udp_flow *latest_unanswered = binding->latest_unanswered;
    if (flow || !latest_unanswered || !remote->port ||
        !address_equal(&latest_unanswered->remote.address, &remote->address))
        return flow;
    const struct sheaf_endpoint peer = {.address = latest_unanswered->apparent_peer.address,
                                        .port = remote->port};
    if (udp_flow_find(binding->nat, FLOW_UDP, &binding->guest, &peer))
        return NULL;
    binding->latest_unanswered = NULL;
    udp_flow_open_out(binding->nat, FLOW_UDP, &binding->guest, &peer);
    return udp_flow_find_at(binding, remote, NULL);
}

/* Sets the flow and source port of the next GSO packet. False if the sender has no flow. */
static bool find_flow(struct nat_binding *binding, struct gso_packet *gso,
                      const union host_address *sender, const struct sheaf_address *local)
{
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    gso->flow = binding->is_published ? published_find_flow(binding, sender, local)
                                      : find_peer(binding, &remote);
    if (gso->flow) {
        gso->source_port = gso->flow->apparent_peer.port;
        udp_flow_touch(gso->flow, false, 0);
    } else if (!binding->is_published) {
        gso->source_port = remote.port;
        gso->flow = multicast_accept_answer(binding, &remote);
    }
    return gso->flow != NULL;
}

static void take_message(struct nat_binding *binding, struct gso_packet *gso,
                         struct mmsghdr *message)
{
    const union host_address *sender = message->msg_hdr.msg_name;
    const struct sheaf_endpoint remote = host_address_endpoint(sender);
    const struct ancillary ancillary = read_ancillary(&message->msg_hdr);
    /* The host has accepted it, so it arrives even if its last hop is used up. */
    const struct ip_params fields = {ancillary.traffic_class,
                                     (uint8_t)MAX(ancillary.hop_limit - 1, 1)};
    if (!gso->flow || !endpoint_equal(&gso->flow->remote, &remote) ||
        (binding->is_published && !address_equal(&gso->flow->local, &ancillary.local)) ||
        memcmp(&gso->fields, &fields, sizeof fields) != 0) {
        send_gso(gso);
        gso->fields = fields;
        if (!find_flow(binding, gso, sender, &ancillary.local)) {
            packet_drop(binding->nat->pool, NULL, DROP_NO_SOCKET);
            return;
        }
    }
    uint8_t *data = message->msg_hdr.msg_iov->iov_base;
    size_t left = message->msg_len;
    if (binding->protocol == FLOW_PING) {
        pass_echo_reply(gso, data, left);
        return;
    }
    for (; ancillary.segment_size && left > ancillary.segment_size;
         left -= ancillary.segment_size) {
        add_datagram(gso, data, ancillary.segment_size);
        data += ancillary.segment_size;
    }
    add_datagram(gso, data, left);
}

size_t receive_batch_read(struct nat_binding *binding)
{
    const struct nat *nat = binding->nat;
    struct receive_batch *batch = obtain_batch(nat->guest->shard->nat_batches);
    if (!batch) {
        gateway_report_once(
            nat->gateway,
            "dropped a datagram for the guest: out of memory; check the limits in 'ulimit -a'");
        /* If it stayed in the socket, it would keep the loop awake. */
        if (recvmmsg(binding->fd, &(struct mmsghdr){0}, 1, MSG_DONTWAIT, NULL) > 0)
            packet_drop(nat->pool, NULL, DROP_NO_MEMORY);
        return 0;
    }
    const int count = recvmmsg(binding->fd, batch->messages, SLOTS, MSG_DONTWAIT, NULL);
    if (count <= 0)
        return 0;
    /* A stream that gets an answer may have been waiting for it. */
    if (binding->run.is_outgoing && binding->run.length == STREAM_DATAGRAMS_MIN)
        tap_link_resume_wakeups(stack_link(nat->guest->link));
    struct gso_packet gso = {.store = &batch->store};
    bool are_small = true;
    for (int i = 0; i < count; i++) {
        are_small = are_small && batch->messages[i].msg_len <= STREAM_LENGTH_MAX;
        take_message(binding, &gso, &batch->messages[i]);
    }
    send_gso(&gso);
    stack_flush(nat->guest->stack);
    clear_slots(batch, (size_t)count);
    stream_run_add(&binding->run, false, (size_t)count);
    nat_binding_expect_answer(binding);
    return are_small ? (size_t)count : 0;
}
