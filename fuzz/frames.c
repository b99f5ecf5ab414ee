/*
 * Frames, clock steps and socket calls against two simulated stacks that have a listener, a UDP
 * socket and live connections. Most frames get right checksums, ports and sequence numbers, so
 * that they reach deep. The target may also stand in for other hosts, as a gateway does. The
 * self-check and the world's own checks judge the outcome.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/socket_options.h"
#include "api/stack.h"
#include "api/transparent.h"
#include "buf/copy_out.h"
#include "sim/port.h"
#include "wire/byte_order.h"

#define SOCKETS 8
#define FLOWS 4
#define TCP_PORT 80
#define UDP_PORT 53
#define BODY_MAX ((size_t)1400)
#define STEPS_MAX 200

struct input {
    const uint8_t *data;
    size_t left;
};

/* The latest segment that the target sent on a connection. */
struct flow {
    struct segment segment;
    bool ipv6;
};

struct session {
    struct world world;
    struct input input;
    struct port *target;
    struct sheaf_socket *listener;
    struct sheaf_socket *udp;
    struct sheaf_socket *sockets[SOCKETS];
    struct flow flows[FLOWS];
    uint8_t quote[68]; /* the start of its latest packet, for ICMP errors */
    size_t pending;
    struct datagram_handler datagrams;
    struct router_handler router;
};

static uint8_t scratch[UINT16_MAX + 1];

static uint32_t take(struct input *input, size_t bytes)
{
    uint32_t value = 0;
    for (; bytes && input->left; bytes--, input->left--)
        value = value << 8 | *input->data++;
    return value;
}

static size_t take_bytes(struct input *input, uint8_t *to, size_t wanted)
{
    const size_t length = MIN(wanted, input->left);
    memcpy(to, input->data, length);
    input->data += length;
    input->left -= length;
    return length;
}

static bool observe(void *context, const struct frame *frame)
{
    struct session *session = context;
    struct segment segment;
    if (frame_read_segment(frame, &segment))
        session->flows[(segment.source_port ^ segment.destination_port) % FLOWS] =
            (struct flow){segment, frame->layout.version == 6};
    memcpy(session->quote, frame->bytes + frame->layout.ip,
           MIN(sizeof session->quote, frame->length - frame->layout.ip));
    return true;
}

static struct sheaf_endpoint endpoint(const struct port *port, bool ipv6, uint16_t number)
{
    return (struct sheaf_endpoint){ipv6 ? port->ipv6 : port->ipv4, number, 0};
}

static struct forgery from_peer(const struct session *session, bool ipv6, uint8_t protocol)
{
    return (struct forgery){.source = endpoint(session->target->peer, ipv6, 0).address,
                            .destination = endpoint(session->target, ipv6, 0).address,
                            .protocol = protocol};
}

static void inject(struct session *session, const struct forgery *forgery, const void *body,
                   size_t length)
{
    port_receive(session->target, frame_forge(session->target, forgery, body, length));
}

static void raw_frame(struct session *session)
{
    struct input *input = &session->input;
    struct frame *frame = frame_new(take(input, 1));
    frame->length = take_bytes(input, frame->bytes, frame->length);
    if (frame->length)
        port_receive(session->target, frame);
    else
        free(frame);
}

static void arp(struct session *session)
{
    struct frame *frame = frame_new(ETHERNET_SIZE + 28);
    static const uint8_t fixed[] = {0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0};
    memset(frame->bytes, 0xff, frame->length);
    memcpy(frame->bytes + 6, session->target->peer->mac, 6);
    memcpy(frame->bytes + 12, fixed, sizeof fixed);
    take_bytes(&session->input, frame->bytes + 21, 21);
    port_receive(session->target, frame);
}

/* Any protocol, or a fragment of one, with any IPv4 options, to the target or to all nodes. */
static void ip_packet(struct session *session)
{
    struct input *input = &session->input;
    const uint32_t mode = take(input, 1);
    struct forgery forgery = from_peer(session, mode & 1, (uint8_t)take(input, 1));
    if (mode & 2) {
        forgery.fragment_id = 1 + (mode >> 6);
        forgery.fragment_offset = (uint16_t)take(input, 2);
        forgery.more_fragments = mode & 4;
    }
    if ((mode & 9) == 8) {
        forgery.option_words = (uint8_t)(take(input, 1) % 11);
        take_bytes(input, forgery.options, 4 * (size_t)forgery.option_words);
    }
    if ((mode & 9) == 9)
        forgery.source = (struct sheaf_address){{0xfe, 0x80, [15] = 1}};
    if ((mode & 17) == 17)
        forgery.destination = (struct sheaf_address){{0xff, 0x02, [15] = 1}};
    else if (session->datagrams.udp)
        forgery.destination.bytes[15] ^= (uint8_t)take(input, 1);
    uint8_t body[BODY_MAX] = {0};
    const size_t length = take_bytes(input, body, take(input, 1)) + (mode & 32 ? 1024 : 0);
    if (forgery.protocol == SHEAF_UDP && !forgery.fragment_offset) {
        store16(body + 2, UDP_PORT);
        store16(body + 4, (uint16_t)length);
    }
    inject(session, &forgery, body, length);
}

static void icmp_error(struct session *session)
{
    const bool ipv6 = session->quote[0] >> 4 == 6;
    const struct forgery forgery = from_peer(session, ipv6, ipv6 ? FRAME_ICMPV6 : FRAME_ICMP);
    uint8_t body[8 + sizeof session->quote] = {0};
    take_bytes(&session->input, body, 2);
    take_bytes(&session->input, body + 6, 2);
    memcpy(body + 8, session->quote, sizeof session->quote);
    inject(session, &forgery, body, sizeof body);
}

static uint32_t near(struct input *input, uint32_t sequence)
{
    const uint32_t step = take(input, 2);
    return step < 0x8000 ? sequence + step : sequence + step - 0x10000;
}

/* Either free bytes, or SACK blocks near what the target has sent. Returns their length. */
static size_t write_options(struct input *input, uint8_t *options, uint32_t sent)
{
    const uint32_t mode = take(input, 1);
    if (!(mode & 0x80)) {
        take_bytes(input, options, mode % 11 * 4);
        return mode % 11 * 4;
    }
    const size_t edges = 2 * (1 + mode % 4);
    store32(options, 0x01010502 + 4 * (uint32_t)edges);
    for (size_t i = 1; i <= edges; i++)
        store32(options + 4 * i, near(input, sent));
    return 4 + 4 * edges;
}

static void tcp_segment(struct session *session)
{
    struct input *input = &session->input;
    const uint32_t mode = take(input, 1);
    const struct flow *flow = &session->flows[mode % FLOWS];
    const uint32_t sent = flow->segment.sequence + (uint32_t)flow->segment.length;
    struct segment segment = {.source_port = flow->segment.destination_port,
                              .destination_port = flow->segment.source_port};
    if (mode & 0x80)
        segment = (struct segment){.source_port = (uint16_t)mode, .destination_port = TCP_PORT};
    segment.flags = (uint8_t)take(input, 1);
    segment.sequence = near(input, flow->segment.acknowledged);
    segment.acknowledged = near(input, sent);
    segment.window = (uint16_t)take(input, 2);
    uint8_t body[BODY_MAX] = {0};
    segment_write(&segment, body);
    const size_t header = 20 + write_options(input, body + 20, sent);
    body[12] = (uint8_t)(header / 4 << 4);
    const struct forgery forgery = from_peer(session, flow->ipv6, SHEAF_TCP);
    inject(session, &forgery, body, header + take(input, 1) * 5);
}

static void pass_time(struct session *session)
{
    world_run_for(&session->world, MICROSECOND << take(&session->input, 1) % 27);
}

/* While the real peer is silent, the input alone speaks for it. */
static void spoil(struct session *session)
{
    const uint32_t mode = take(&session->input, 1);
    session->target->wire.plan.loss = mode & 1 ? ALWAYS : 0;
    session->target->peer->wire.plan.loss = mode & 2 ? 30 * PERCENT : 0;
    session->target->node->refusal = mode & 4 ? 20 * PERCENT : 0;
}

static void completed(const struct sheaf_completion *completion, void *context)
{
    struct session *session = context;
    session->pending--;
    free(completion->buffer);
}

static void post(struct session *session, struct sheaf_socket *socket, size_t length, bool write)
{
    void *buffer = must_have(calloc(1, length));
    if ((write ? sheaf_post_write(socket, buffer, length, completed, session)
               : sheaf_post_read(socket, buffer, length, completed, session)) < 0) {
        free(buffer);
        return;
    }
    session->pending++;
    if (length % 8 == 0)
        sheaf_cancel(socket, buffer);
}

/* Even slots accept on the target; odd ones connect to it, each with its own traits. */
static void open_socket(struct session *session, size_t slot)
{
    struct sheaf_socket **socket = &session->sockets[slot];
    if (slot % 2 == 0) {
        if (sheaf_accept(session->listener, socket) < 0)
            *socket = NULL;
        return;
    }
    const struct sheaf_endpoint remote = endpoint(session->target, slot & 2, TCP_PORT);
    if (sheaf_socket_new(session->target->peer->node->stack, SHEAF_TCP, socket) < 0) {
        *socket = NULL;
        return;
    }
    sheaf_set_option(*socket, SHEAF_ECN, slot > 2);
    sheaf_connect(*socket, &remote);
}

static void socket_call(struct session *session)
{
    const uint32_t mode = take(&session->input, 1);
    const size_t length = 1 + take(&session->input, 2);
    const uint32_t call = mode / SOCKETS % 8;
    struct sheaf_socket **socket = &session->sockets[mode % SOCKETS];
    if (!*socket) {
        open_socket(session, mode % SOCKETS);
    } else if (call == 0) {
        sheaf_send(*socket, scratch, length);
    } else if (call == 1) {
        sheaf_recv(*socket, scratch, length);
    } else if (call <= 3) {
        post(session, *socket, length, call == 3);
    } else if (call == 4) {
        sheaf_shutdown(*socket);
    } else if (call == 5 && mode & 128) {
        const uint64_t unit = mode & 64 ? SECOND / 4 : 1;
        stack_set_option(*socket, (enum stack_option)(length % 32 % STACK_MTU_IPV6),
                         length / 32 * unit);
        if (length % 32 >= STACK_MTU_IPV6)
            stack_mark_urgent(*socket);
        stack_urgent_mark(*socket, true, &(struct urgent_mark){0});
        stack_tcp_details(*socket, &(struct tcp_details){0});
    } else if (call == 5) {
        const enum sheaf_option option = (enum sheaf_option)(length % 10);
        sheaf_set_option(*socket, option,
                         length / 10 * (option >= SHEAF_KEEPALIVE && mode & 64 ? SECOND : 1));
    } else {
        (call == 6 ? sheaf_close : sheaf_abort)(*socket);
        *socket = NULL;
    }
}

static void echo_datagram(struct session *session)
{
    struct sheaf_datagram datagram = {.data = scratch, .length = sizeof scratch};
    if (sheaf_recv_datagrams(session->udp, &datagram, 1) == 1)
        sheaf_send_datagrams(session->udp, &datagram, 1);
}

/* Resolves the way back and leaves only the payload; or frees the packet. */
static bool reverse_path(const struct session *session, const struct ip_info *ip_info,
                         struct net_path *path, struct packet *packet)
{
    struct pool *pool = stack_pool(session->target->node->stack);
    *path = (struct net_path){.local = ip_info->destination, .remote = ip_info->source};
    *packet = (struct packet){.chain = packet->chain};
    if (stack_resolve_path(session->target->node->stack, path) == 0 &&
        chain_copy_out(pool, &packet->chain))
        return true;
    packet_free(pool, packet);
    return false;
}

static void take_udp(struct datagram_handler *handler, const struct ip_info *ip_info,
                     uint16_t source_port, uint16_t destination_port, struct packet *packet)
{
    const struct session *session = CONTAINER_OF(handler, struct session, datagrams);
    struct net_path path;
    if (reverse_path(session, ip_info, &path, packet))
        stack_send_udp(session->target->node->stack, &path, destination_port, source_port,
                       (struct ip_params){0}, packet);
    stack_send_icmp_error(session->target->node->stack,
                          &(struct icmp_error_info){.source = ip_info->source,
                                                    .destination = ip_info->destination,
                                                    .protocol = SHEAF_UDP,
                                                    .error = -(source_port % 128)});
}

static void take_udp_error(struct datagram_handler *handler, const struct net_error *error)
{
    if (error->error >= 0)
        world_fail(&CONTAINER_OF(handler, struct session, datagrams)->world, "an error of 0");
}

static void take_echo(struct datagram_handler *handler, const struct ip_info *ip_info,
                      struct packet *packet)
{
    const struct session *session = CONTAINER_OF(handler, struct session, datagrams);
    struct net_path path;
    if (reverse_path(session, ip_info, &path, packet))
        stack_send_echo_reply(session->target->node->stack, &path, 1, 2, (struct ip_params){0},
                              packet);
}

static struct sheaf_link *link_of(struct router_handler *handler)
{
    const struct session *session = CONTAINER_OF(handler, struct session, router);
    return session->target->link;
}

static void solicited(struct router_handler *handler)
{
    stack_advertise_router(link_of(handler), &(struct advertisement){.prefix.bytes = {0xfd}});
}

static void address_seen(struct router_handler *handler, const struct ip_address *address)
{
    if (address->bytes[15] & 0x80)
        stack_solicit_neighbour(link_of(handler), address);
}

static void make_transparent(struct session *session)
{
    session->datagrams = (struct datagram_handler){take_echo, take_udp, take_udp_error};
    session->router = (struct router_handler){solicited, address_seen};
    stack_set_datagram_handler(session->target->node->stack, &session->datagrams);
    stack_set_router_handler(session->target->link, &session->router);
}

static struct sheaf_socket *bound_socket(struct node *node, enum sheaf_protocol protocol,
                                         uint16_t port)
{
    struct sheaf_socket *socket = NULL;
    sheaf_socket_new(node->stack, protocol, &socket);
    sheaf_bind(must_have(socket), &(struct sheaf_endpoint){.port = port});
    return socket;
}

static void set_up(struct session *session, uint32_t mode)
{
    struct world *world = &session->world;
    const struct port_plan plan = {
        .mtu = 1500,
        .bare_ip = mode & 1,
        .checksum = mode & 2,
        .segmentation = mode & 2,
        .ring = {.slots = mode & 4 ? 64 : 0, .segments = 18, .hold_time = MILLISECOND},
        .wire = {.delay = 100 * MICROSECOND},
    };
    world_init(world, 1);
    struct node *nodes[2];
    for (size_t i = 0; i < 2; i++)
        nodes[i] = node_new(world, &(struct node_plan){.memory_limit = MIB, .paged = mode & 4});
    session->target = ports_join(nodes, (const struct port_plan[]){plan, plan}, 0);
    session->target->wire.filter = observe;
    session->target->wire.filter_context = session;
    if (mode & 16)
        make_transparent(session);
    /* Only a gateway's redirects are followed. */
    if (mode & 32)
        sheaf_link_set_gateway(session->target->link, &session->target->peer->ipv4);
    session->udp = bound_socket(nodes[0], SHEAF_UDP, UDP_PORT);
    session->listener = bound_socket(nodes[0], SHEAF_TCP, TCP_PORT);
    sheaf_set_option(session->listener, SHEAF_CONGESTION, mode & 8 ? SHEAF_BBR : SHEAF_CUBIC);
    if (mode & 64) {
        stack_set_option(session->listener, STACK_URGENT, URGENT_OUT_OF_BAND);
        stack_set_option(session->udp, STACK_ICMP_ERRORS_IPV4, ICMP_ERRORS_ALL);
        stack_set_option(session->udp, STACK_ICMP_ERRORS_IPV6, ICMP_ERRORS_ALL);
    }
    sheaf_listen(session->listener, 2);
    for (size_t slot = 0; slot < 4; slot += 2) {
        open_socket(session, slot + 1);
        world_run_for(world, 2 * MILLISECOND);
        open_socket(session, slot);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const steps[])(struct session *) = {
        raw_frame, arp,   ip_packet,   icmp_error,  tcp_segment,   tcp_segment,
        pass_time, spoil, socket_call, socket_call, echo_datagram,
    };
    struct session session = {.input = {data, size}};
    struct world *world = &session.world;
    set_up(&session, take(&session.input, 1));
    world->verbose = getenv("SIM_VERBOSE") != NULL;
    for (unsigned i = 0; i < STEPS_MAX && session.input.left && !world_failed(world); i++) {
        steps[take(&session.input, 1) % ARRAY_LENGTH(steps)](&session);
        world_note_progress(world);
        world_run_for(world, 0);
    }
    world_run_for(world, 10 * MILLISECOND);
    world_finish(world);
    if (session.pending)
        world_fail(world, "%zu requests never completed", session.pending);
    if (world_failed(world)) {
        fprintf(stderr, "%s\n", world->failure);
        abort();
    }
    return 0;
}
