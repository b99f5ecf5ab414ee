#include "rig.h"

#include <arpa/inet.h>
#include <stdlib.h>

const struct family families[2] = {{US4, PEER4, FAR4, 20}, {US6, PEER6, FAR6, 40}};

struct rig rig;

static void record_frames(struct link_queue *link, struct packet_queue *queue)
{
    while (queue->count > 0) {
        struct packet *packet = packet_queue_pop(queue);
        struct bytes *frame = &rig.sent[rig.sent_count++ % RIG_FRAMES_KEPT];
        assert_null(chain_audit(&packet->chain));
        frame->length = MIN(packet->chain.length, sizeof frame->data);
        assert_true(chain_peek(&packet->chain, 0, frame->data, frame->length));
        rig.last_sent = *packet;
        packet_free(link->pool, packet);
    }
}

static void destroy_nothing(struct link_queue *link)
{
    (void)link;
}

static void record_arrival(void *context, const struct ip_info *ip_info, struct packet *packet)
{
    (void)context;
    rig.arrivals++;
    rig.ip_info = *ip_info;
    rig.last_arrived = *packet;
    assert_null(chain_audit(&packet->chain));
    assert_true(chain_peek(&packet->chain, 0, rig.payload, packet->chain.length));
    if (rig.refuses)
        net_send_port_unreachable(rig.net, ip_info, packet);
    else
        packet_free(&rig.pool_fixture.pool, packet);
}

static void record_error(void *context, const struct net_error *error)
{
    (void)context;
    rig.errors++;
    rig.error = *error;
}

struct interface *rig_add_link(struct link_queue *link, struct link_device *device, bool bare_ip)
{
    static const struct link_driver driver = {.transmit = record_frames,
                                              .destroy = destroy_nothing};
    const struct link_settings settings = {.mac = {{2, 0, 0, 0, 0, link == &rig.link ? 1 : 9}}};
    struct interface *interface = NULL;
    link_init(link, device, &driver, &rig.pool_fixture.pool, &settings);
    link->device->bare_ip = bare_ip;
    assert_int_equal(interface_new(rig.net, link, &interface), 0);
    return interface;
}

void rig_start(size_t memory_limit, bool bare_ip)
{
    static const struct net_transport transport = {.input = record_arrival, .error = record_error};
    memset(&rig, 0, sizeof rig);
    pool_fixture_init(&rig.pool_fixture);
    rig.pool_fixture.runtime.memory.limit = memory_limit;
    rig.net = net_new(&rig.pool_fixture.pool);
    assert_non_null(rig.net);
    net_register(rig.net, TCP, &transport, NULL);
    net_register(rig.net, UDP, &transport, NULL);
    rig.interface = rig_add_link(&rig.link, &rig.device, bare_ip);
    const struct net_path path = path_to(ROUTER6);
    assert_non_null(inet_ntop(AF_INET6, path.local.bytes, rig.link_local, sizeof rig.link_local));
}

void rig_link_up(struct link_queue *link, struct interface *interface, uint32_t mtu)
{
    const struct link_capabilities caps = {
        .mtu = mtu,
        .offloads = LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 | LINK_TSO_IPV4 | LINK_TSO_IPV6,
        .dma = {.segments = 64, .segment_size = LINK_FRAME_MAX, .total = LINK_FRAME_MAX},
    };
    link_set_up(link->device, &caps);
    interface_link_changed(interface);
}

void rig_link_down(void)
{
    link_set_down(rig.link.device, "the test says so");
    interface_link_changed(rig.interface);
}

void rig_add_address(struct interface *interface, const char *address, unsigned length)
{
    const struct ip_address parsed = ip(address);
    assert_int_equal(interface_add_address(interface, &parsed, length), 0);
}

void rig_configure(void)
{
    rig_add_address(rig.interface, US4, 24);
    rig_add_address(rig.interface, US6, 64);
    rig_link_up(&rig.link, rig.interface, 1500);
    advance(20 * SECOND);
    skip_sent();
}

int rig_link_is_down(void **state)
{
    (void)state;
    rig_start(256 * MIB, false);
    return 0;
}

int rig_configured(void **state)
{
    rig_link_is_down(state);
    rig_configure();
    return 0;
}

int rig_with_gateways(void **state)
{
    rig_configured(state);
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->peer);
        assert_int_equal(interface_set_gateway(rig.interface, &path.remote), 0);
        send_stream(&path, UDP, 0, 8);
        answer_as(family->peer, PEER_MAC);
    }
    skip_sent();
    return 0;
}

int rig_finish(void **state)
{
    (void)state;
    interface_free(rig.interface);
    link_destroy(&rig.link);
    net_free(rig.net);
    assert_true(is_asleep());
    pool_fixture_finish(&rig.pool_fixture);
    return 0;
}

void advance(uint64_t duration)
{
    link_flush(&rig.link);
    pool_fixture_advance(&rig.pool_fixture, duration);
    link_flush(&rig.link);
}

size_t memory_used(void)
{
    link_flush(&rig.link);
    return rig.pool_fixture.runtime.memory.used;
}

bool is_asleep(void)
{
    const struct timer_wheel *wheel = &rig.pool_fixture.runtime.timers;
    for (size_t level = 0; level < ARRAY_LENGTH(wheel->slots); level++) {
        for (size_t slot = 0; slot < ARRAY_LENGTH(wheel->slots[0]); slot++) {
            if (!list_is_empty(&wheel->slots[level][slot]))
                return false;
        }
    }
    return true;
}

static void free_bytes(struct store *store)
{
    free(store->base);
}

void receive_on(struct interface *interface, struct bytes frame, struct packet metadata)
{
    static size_t turn;
    struct pool *pool = &rig.pool_fixture.pool;
    turn++;
    const size_t cut = MIN(frame.length, 1 + turn * 13 % 97);
    const uint64_t fail_from = rig.pool_fixture.heap.fail_from;
    const uint64_t allocations = rig.pool_fixture.heap.allocations;
    struct store store;
    store_init(&store, STORE_TRANSIENT, malloc(frame.length + 1), frame.length, free_bytes);
    memcpy(store.base, frame.data, frame.length);
    /* The driver's own allocations neither fail nor count. */
    rig.pool_fixture.heap.fail_from = 0;
    struct packet *packet = packet_new(pool);
    *packet = metadata;
    assert_true(cut == 0 || chain_attach(pool, &packet->chain, &store, store.base, cut));
    assert_true(cut == frame.length ||
                chain_attach(pool, &packet->chain, &store, store.base + cut, frame.length - cut));
    rig.pool_fixture.heap.fail_from = fail_from;
    rig.pool_fixture.heap.allocations = allocations;
    interface_input(interface, packet);
    assert_int_equal(store.references, 1);
    assert_memory_equal(store.base, frame.data, frame.length);
    store_put(&store);
    link_flush(&rig.link);
}

void receive_frame(struct bytes frame)
{
    receive_on(rig.interface, frame, (struct packet){0});
}

void receive_ip(struct bytes packet)
{
    const char *type = packet.data[0] >> 4 == 6 ? "86dd" : "0800";
    receive_frame(rig.link.device->bare_ip ? packet
                                           : join(hex(OUR_MAC PEER_MAC "%s", type), packet));
}

void answer_as(const char *address, const char *mac)
{
    char option[32] = "0201";
    memcpy(option + 4, mac, sizeof PEER_MAC);
    if (is_ipv6(address))
        receive_ip(nd_packet(address, US6, "8800 0000 e0000000", address, option));
    else
        receive_frame(arp_frame(OUR_MAC, 2, mac, address, OUR_MAC, US4));
}

struct net_path path_to(const char *remote)
{
    struct net_path path = {.remote = ip(remote)};
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
    return path;
}

int resolve_error(const char *remote)
{
    struct net_path path = {.remote = ip(remote)};
    return net_path_resolve(rig.net, &path);
}

struct packet *stream_packet(size_t length)
{
    static uint8_t data[65536];
    struct pool *pool = &rig.pool_fixture.pool;
    struct packet *packet = packet_new(pool);
    for (size_t i = 0; i < length; i++)
        data[i] = stream_byte(i);
    if (packet && chain_write(pool, &packet->chain, NULL, COPY_SEND, data, length) < length) {
        packet_free(pool, packet);
        return NULL;
    }
    return packet;
}

void send_stream(struct net_path *path, uint8_t protocol, unsigned flags, size_t length)
{
    struct packet *packet = stream_packet(length);
    assert_int_equal(net_path_resolve(rig.net, path), 0);
    if (packet)
        net_output(rig.net, path, protocol, flags, packet);
    link_flush(path->link);
}

size_t unread(void)
{
    link_flush(&rig.link);
    return rig.sent_count - rig.taken_count;
}

void skip_sent(void)
{
    rig.taken_count += unread();
}

struct bytes next_frame(void)
{
    assert_in_range(unread(), 1, RIG_FRAMES_KEPT);
    return rig.sent[rig.taken_count++ % RIG_FRAMES_KEPT];
}

struct bytes next_ip(void)
{
    return tail(next_frame(), rig.link.device->bare_ip ? 0 : 14);
}

void assert_goes_to(const char *remote, const char *mac)
{
    struct net_path path = path_to(remote);
    skip_sent();
    send_stream(&path, UDP, 0, 8);
    assert_int_equal(unread(), 1);
    const struct bytes frame = next_frame();
    assert_bytes(head(frame, 12), hex("%s" OUR_MAC, mac));
    assert_bytes(tail(frame, frame.length - 8), stream(0, 8));
}

void check_icmp(const char *from, const char *to, struct bytes message, const char *file, int line)
{
    _assert_int_equal(unread(), 1, file, line);
    const struct bytes sent = next_ip();
    const struct ip_fields ip_fields = {.from = from, .to = to, .id = word_at(sent, 4)};
    check_bytes(sent, icmp_packet(ip_fields, message), file, line);
}

void assert_stream_arrived(size_t length)
{
    assert_int_equal(rig.last_arrived.chain.length, length);
    for (size_t i = 0; i < length; i++)
        assert_int_equal(rig.payload[i], stream_byte(i));
}
