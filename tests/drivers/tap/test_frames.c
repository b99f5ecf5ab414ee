/*
 * Frames through the kernel, which routes between two devices. It checks our offload headers on
 * the way in, and writes its own on the way out.
 *
 *     198.51.100.2, 2001:db8::2 -- dev0 -- kernel -- dev1 -- 203.0.113.2, 2001:db8:1::2
 */
#include <arpa/inet.h>
#include <linux/if_ether.h>

#include "drivers/tap/kernel_peer.h"
#include "drivers/virtio_net_header.h"
#include "support/check.h"
#include "wire/transport.h"

#define SEGMENT 1000
#define PIECE 997 /* payload is sent from pieces this long, which are not neighbours */

struct path {
    struct kernel kernel;
    bool bare_ip;
    bool is_ipv6;
    size_t transport_start;
    struct ip_address source;
    struct ip_address destination;
};

static uint8_t payload_byte(size_t offset)
{
    return (uint8_t)(offset * 31 + offset / 251);
}

/* Bit 0 of `variant` chooses TUN, and bit 1 IPv6. */
static void path_start(struct path *path, int variant, const struct link_settings *sender,
                       const struct link_settings *receiver)
{
    path->bare_ip = variant & 1;
    path->is_ipv6 = variant & 2;
    inet_pton(AF_INET6, path->is_ipv6 ? "2001:db8::2" : "::ffff:198.51.100.2", &path->source);
    inet_pton(AF_INET6, path->is_ipv6 ? "2001:db8:1::2" : "::ffff:203.0.113.2", &path->destination);
    path->transport_start =
        (path->bare_ip ? 0 : ETHERNET_HEADER_SIZE) + ip_header_size(&path->source);

    kernel_start(&path->kernel);
    kernel_shell("echo 1 >/proc/sys/net/ipv4/ip_forward;"
                 "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding;"
                 "for d in dev0 dev1; do ip tuntap add $d mode %s; done",
                 path->bare_ip ? "tun" : "tap");
    if (!path->bare_ip)
        kernel_shell("ip link set dev0 address 02:00:00:00:00:01");
    kernel_shell("ip link set dev0 mtu 65521; ip link set dev1 mtu 65521");
    kernel_open(&path->kernel, 0, path->bare_ip, sender);
    kernel_open(&path->kernel, 1, path->bare_ip, receiver);
    kernel_shell("ip link set dev0 up; ip link set dev1 arp off up;"
                 "ip address add 198.51.100.1/24 dev dev0; ip address add 203.0.113.1/24 dev dev1;"
                 "ip route add 2001:db8:1::/64 dev dev1");
}

static void write_ip_header(const struct path *path, uint8_t *ip, size_t transport_length)
{
    if (path->is_ipv6) {
        ip[0] = 0x60;
        store16(ip + 4, (uint16_t)transport_length);
        ip[6] = PROTOCOL_TCP;
        ip[7] = 64;
        memcpy(ip + 8, &path->source, sizeof path->source);
        memcpy(ip + 24, &path->destination, sizeof path->destination);
        return;
    }
    ip[0] = 0x45;
    store16(ip + 2, (uint16_t)(IPV4_HEADER_SIZE + transport_length));
    ip[8] = 64;
    ip[9] = PROTOCOL_TCP;
    memcpy(ip + 12, path->source.bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
    memcpy(ip + 16, path->destination.bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
    const uint16_t sum = (uint16_t)~checksum_scalar(ip, IPV4_HEADER_SIZE);
    memcpy(ip + 10, &sum, sizeof sum);
}

static struct packet *tcp_frame(struct path *path, size_t length, uint16_t segment_size)
{
    struct pool *pool = &path->kernel.pool_fixture.pool;
    struct packet *packet = packet_new(pool);
    assert_non_null(packet);
    for (size_t offset = 0; offset < length; offset += PIECE) {
        struct store *store = pool_cluster(pool, NULL, PIECE);
        assert_non_null(store);
        for (size_t i = 0; i < PIECE; i++)
            store->base[i] = payload_byte(offset + i);
        assert_true(
            chain_attach(pool, &packet->chain, store, store->base, MIN(PIECE, length - offset)));
        store_put(store);
    }

    uint8_t *headers = chain_prepend(pool, &packet->chain, path->transport_start + TCP_HEADER_SIZE);
    assert_non_null(headers);
    memset(headers, 0, path->transport_start + TCP_HEADER_SIZE);
    if (!path->bare_ip) {
        headers[0] = headers[6] = 2;
        headers[5] = 1;
        store16(headers + 12, path->is_ipv6 ? ETH_P_IPV6 : ETH_P_IP);
    }
    uint8_t *tcp = headers + path->transport_start;
    write_ip_header(path, tcp - ip_header_size(&path->source), TCP_HEADER_SIZE + length);
    tcp[12] = TCP_HEADER_SIZE / 4 << 4;
    const uint16_t seed = pseudo_header_sum(&path->source, &path->destination, PROTOCOL_TCP,
                                            TCP_HEADER_SIZE + length);
    memcpy(tcp + TCP_CHECKSUM_OFFSET, &seed, sizeof seed);
    packet->checksum = CHECKSUM_PARTIAL;
    packet->is_ipv6 = path->is_ipv6;
    packet->checksum_start = (uint16_t)path->transport_start;
    packet->checksum_offset = TCP_CHECKSUM_OFFSET;
    packet->segment_size = segment_size;
    return packet;
}

static void send_tcp(struct path *path, size_t length, uint16_t segment_size)
{
    link_send(path->kernel.ends[0].link, tcp_frame(path, length, segment_size));
    link_flush(path->kernel.ends[0].link);
}

/* The next frame to our destination; the kernel also sends multicast of its own. */
static struct packet *receive_tcp(struct path *path)
{
    struct end *end = &path->kernel.ends[1];
    for (;;) {
        while (!end->received.head)
            kernel_poll(&path->kernel, end);
        struct packet *packet = packet_queue_pop(&end->received);
        const size_t size = path->is_ipv6 ? sizeof path->destination : IPV4_ADDRESS_SIZE;
        uint8_t to[sizeof path->destination];
        if (chain_peek(&packet->chain, path->transport_start - size, to, size) &&
            !memcmp(to, path->destination.bytes + sizeof to - size, size))
            return packet;
        packet_free(&path->kernel.pool_fixture.pool, packet);
    }
}

/* Checks the payload and a complete checksum, then frees the packet. */
static void consume(struct path *path, struct packet *packet, size_t offset, size_t length)
{
    static uint8_t payload[LINK_FRAME_MAX];
    struct pool *pool = &path->kernel.pool_fixture.pool;
    const size_t header_size = path->transport_start + TCP_HEADER_SIZE;
    assert_int_equal(packet->chain.length, header_size + length);
    assert_true(chain_peek(&packet->chain, header_size, payload, length));
    for (size_t i = 0; i < length; i++)
        assert_int_equal(payload[i], payload_byte(offset + i));
    if (packet->checksum != CHECKSUM_PARTIAL) {
        const uint64_t sum = pseudo_header_sum(&path->source, &path->destination, PROTOCOL_TCP,
                                               TCP_HEADER_SIZE + length);
        assert_int_equal(
            checksum_fold(sum + chain_checksum(pool, &packet->chain, path->transport_start)),
            0xffff);
    }
    packet_free(pool, packet);
}

static void a_large_frame_stays_large_and_is_never_copied(void **state)
{
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        struct path path;
        path_start(&path, variant, &all_offloads, &all_offloads);
        send_tcp(&path, 65000, SEGMENT);
        struct packet *packet = receive_tcp(&path);
        assert_int_equal(packet->checksum, CHECKSUM_PARTIAL);
        assert_int_equal(packet->is_ipv6, path.is_ipv6);
        assert_int_equal(packet->checksum_start, path.transport_start);
        assert_int_equal(packet->checksum_offset, TCP_CHECKSUM_OFFSET);
        assert_int_equal(packet->segment_size, SEGMENT);
        consume(&path, packet, 0, 65000);
        assert_int_equal(counters_total_copied(&path.kernel.pool_fixture.runtime.counters), 0);
        kernel_finish(&path.kernel);
    }
}

static void a_receiver_without_offloads_gets_segments_with_checksums(void **state)
{
    (void)state;
    for (int variant = 0; variant < 8; variant++) {
        const struct link_settings receiver = {.scatter_gather = true, .checksum = variant & 4};
        struct path path;
        path_start(&path, variant, &all_offloads, &receiver);
        send_tcp(&path, 20 * SEGMENT, SEGMENT);
        for (size_t i = 0; i < 20; i++) {
            struct packet *packet = receive_tcp(&path);
            assert_int_equal(packet->segment_size, 0);
            assert_int_equal(packet->checksum == CHECKSUM_PARTIAL, receiver.checksum);
            consume(&path, packet, i * SEGMENT, SEGMENT);
        }
        assert_int_equal(path.kernel.pool_fixture.runtime.counters.events[EVENT_SOFTWARE_SEGMENTS],
                         0);
        kernel_finish(&path.kernel);
    }
}

static void a_sender_without_an_offload_does_that_work_itself(void **state)
{
    static const struct link_settings senders[] = {
        {.scatter_gather = true, .checksum = true},
        {.scatter_gather = true, .segmentation = true},
        {.segmentation = true, .checksum = true},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(senders); i++) {
        struct path path;
        path_start(&path, 0, &senders[i], &all_offloads);
        send_tcp(&path, 3 * SEGMENT, SEGMENT);
        for (size_t segment = 0; segment < 3; segment++) {
            struct packet *packet = receive_tcp(&path);
            assert_int_equal(packet->checksum == CHECKSUM_PARTIAL, senders[i].checksum);
            consume(&path, packet, segment * SEGMENT, SEGMENT);
        }
        assert_int_equal(path.kernel.pool_fixture.runtime.counters.copied[COPY_DEFRAGMENT] == 0,
                         senders[i].scatter_gather);
        kernel_finish(&path.kernel);
    }
}

static void a_frame_holds_memory_in_proportion_and_has_headroom(void **state)
{
    static const size_t frame_lengths[] = {54,   1514,  1982,  1983,          6078,
                                           6079, 22462, 22463, LINK_FRAME_MAX};
    struct path path;
    (void)state;
    path_start(&path, 0, &all_offloads, &all_offloads);
    for (size_t i = 0; i < ARRAY_LENGTH(frame_lengths); i++) {
        const size_t length = frame_lengths[i] - path.transport_start - TCP_HEADER_SIZE;
        send_tcp(&path, length, 0);
        struct packet *packet = receive_tcp(&path);
        assert_non_null(packet->chain.head);
        size_t held = 0;
        for (const struct buf *buf = packet->chain.head; buf; buf = buf->next)
            held += buf->store->size;
        assert_true(held <= MAX(CLUSTER_MIN, 4 * frame_lengths[i]));

        const uint8_t *start = packet->chain.head->data;
        assert_ptr_equal(chain_prepend(&path.kernel.pool_fixture.pool, &packet->chain, 64),
                         start - 64);
        chain_trim_front(&path.kernel.pool_fixture.pool, &packet->chain, 64);
        consume(&path, packet, 0, length);
    }
    kernel_finish(&path.kernel);
}

static void without_memory_a_frame_is_dropped_whole_and_the_next_one_arrives(void **state)
{
    struct path path;
    unsigned drops = 0;
    (void)state;
    path_start(&path, 1, &all_offloads, &all_offloads);
    kernel_shell("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
    struct pool_fixture *pool_fixture = &path.kernel.pool_fixture;
    struct end *end = &path.kernel.ends[1];
    for (uint64_t spare = 0; spare < 12; spare++) {
        send_tcp(&path, 60000, SEGMENT);
        consume(&path, receive_tcp(&path), 0, 60000);
        link_destroy(end->link);
        kernel_open(&path.kernel, 1, true, &all_offloads);

        send_tcp(&path, 60000, SEGMENT);
        const uint64_t before = pool_fixture->runtime.counters.dropped[DROP_NO_MEMORY];
        pool_fixture->heap.fail_from = pool_fixture->heap.allocations + 1 + spare;
        kernel_poll(&path.kernel, end);
        pool_fixture->heap.fail_from = 0;
        assert_int_equal(pool_fixture->runtime.counters.dropped[DROP_NO_MEMORY] - before,
                         1 - end->received.count);
        if (end->received.count)
            consume(&path, receive_tcp(&path), 0, 60000);
        else
            drops++;
    }
    assert_in_range(drops, 4, 11);
    kernel_finish(&path.kernel);
}

static void a_header_that_does_not_fit_its_frame_is_refused(void **state)
{
    struct path path;
    (void)state;
    path_start(&path, 0, &all_offloads, &all_offloads);
    struct packet *packet = tcp_frame(&path, 2 * SEGMENT, SEGMENT);
    const struct virtio_net_hdr good = virtio_net_header_for(packet);
    struct virtio_net_hdr bad[] = {good, good, good, good, good, good, good};
    bad[0].flags = 0;
    bad[1].gso_type = VIRTIO_NET_HDR_GSO_TCPV6;
    bad[2].gso_type = VIRTIO_NET_HDR_GSO_UDP;
    bad[3].gso_size = 0;
    bad[4].csum_start = htole16(ETHERNET_HEADER_SIZE);
    bad[5].csum_start = htole16((uint16_t)(packet->chain.length - TCP_CHECKSUM_OFFSET - 1));
    bad[6].csum_offset = htole16(UDP_CHECKSUM_OFFSET);
    assert_true(virtio_net_header_apply(&good, false, packet));
    assert_false(virtio_net_header_apply(&good, true, packet));
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_false(virtio_net_header_apply(&bad[i], false, packet));
    packet_free(&path.kernel.pool_fixture.pool, packet);
    kernel_finish(&path.kernel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_frame_stays_large_and_is_never_copied),
        cmocka_unit_test(a_receiver_without_offloads_gets_segments_with_checksums),
        cmocka_unit_test(a_sender_without_an_offload_does_that_work_itself),
        cmocka_unit_test(a_frame_holds_memory_in_proportion_and_has_headroom),
        cmocka_unit_test(without_memory_a_frame_is_dropped_whole_and_the_next_one_arrives),
        cmocka_unit_test(a_header_that_does_not_fit_its_frame_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
