/* Large UDP frames from and to a socket of the kernel. Before Linux 6.2 there are none. */
#include <netdb.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "drivers/tap/kernel_peer.h"
#include "link/flow_dissector.h"
#include "link/offload.h"
#include "support/check.h"
#include "wire/transport.h"

#define SEGMENT 100
#define SEGMENTS 40
#define LENGTH (SEGMENTS * SEGMENT - 1)

struct sender {
    struct kernel kernel;
    struct end *end;
    struct addrinfo *target;
    int fd;
    uint8_t payload[LENGTH];
};

static void sender_start(struct sender *sender, bool bare_ip, const char *address)
{
    const int segment = SEGMENT;
    const struct timeval timeout = {.tv_sec = 30};
    const int with_df = IP_PMTUDISC_DO;
    kernel_start(&sender->kernel);
    kernel_shell("ip tuntap add dev0 mode %s", bare_ip ? "tun" : "tap");
    sender->end = kernel_open(&sender->kernel, 0, bare_ip, &all_offloads);
    kernel_shell("ip link set dev0 arp off up; ip address add 203.0.113.1/24 dev dev0;"
                 "ip address add 2001:db8::1/64 dev dev0 nodad;"
                 "until ip -6 route show table local | grep -q 2001:db8::1; do :; done");
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    assert_int_equal(getaddrinfo(address, "9", &hints, &sender->target), 0);
    sender->fd = socket(sender->target->ai_family, SOCK_DGRAM, 0);
    assert_int_equal(setsockopt(sender->fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment), 0);
    assert_int_equal(setsockopt(sender->fd, SOL_IP, IP_MTU_DISCOVER, &with_df, sizeof with_df), 0);
    assert_int_equal(setsockopt(sender->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), 0);
    for (size_t i = 0; i < LENGTH; i++)
        sender->payload[i] = (uint8_t)(i % 251);
}

static void sender_finish(struct sender *sender)
{
    close(sender->fd);
    freeaddrinfo(sender->target);
    kernel_finish(&sender->kernel);
}

static void send_bytes(const struct sender *sender, const uint8_t *bytes, size_t length)
{
    const struct addrinfo *target = sender->target;
    assert_int_equal(sendto(sender->fd, bytes, length, 0, target->ai_addr, target->ai_addrlen),
                     length);
}

static void send_batch(const struct sender *sender)
{
    send_bytes(sender, sender->payload, LENGTH);
}

/* The kernel also sends multicast of its own. */
static struct packet *next_datagram(struct sender *sender, struct frame_headers *headers)
{
    for (;;) {
        while (!sender->end->received.head)
            kernel_poll(&sender->kernel, sender->end);
        struct packet *packet = packet_queue_pop(&sender->end->received);
        if (frame_find_headers(&packet->chain, sender->end->link->device->bare_ip, headers) &&
            headers->ip.protocol == PROTOCOL_UDP)
            return packet;
        packet_free(sender->end->link->pool, packet);
    }
}

/* Returns how many of its datagrams came in a large frame. */
static uint64_t expect_batches(struct sender *sender, size_t count)
{
    struct pool *pool = sender->end->link->pool;
    const uint64_t before = pool->runtime->counters.events[EVENT_SOFTWARE_SEGMENTS];
    for (size_t i = 0; i < count * SEGMENTS; i++) {
        const size_t offset = i % SEGMENTS * SEGMENT;
        const size_t length = UDP_HEADER_SIZE + MIN(SEGMENT, LENGTH - offset);
        uint8_t bytes[UDP_HEADER_SIZE + SEGMENT];
        struct frame_headers headers;
        struct packet *packet = next_datagram(sender, &headers);
        const struct ip_header *ip = &headers.ip;
        assert_int_equal(packet->segment_size, 0);
        assert_int_equal(ip->payload_length, length);
        assert_int_equal(packet->chain.length, headers.transport_start + length);
        assert_true(chain_peek(&packet->chain, headers.transport_start, bytes, length));
        assert_int_equal(load16(bytes + 4), length);
        assert_memory_equal(bytes + UDP_HEADER_SIZE, sender->payload + offset,
                            length - UDP_HEADER_SIZE);
        assert_true(packet->checksum != CHECKSUM_PARTIAL || offload_finish_checksum(pool, packet));
        const uint64_t sum = pseudo_header_sum(&ip->source, &ip->destination, PROTOCOL_UDP, length);
        assert_int_equal(
            checksum_fold(sum + chain_checksum(pool, &packet->chain, headers.transport_start)),
            0xffff);
        packet_free(pool, packet);
    }
    return pool->runtime->counters.events[EVENT_SOFTWARE_SEGMENTS] - before;
}

static uint64_t datagrams_in_a_large_frame(const struct sender *sender)
{
    return sender->end->link->device->caps.udp_gso ? SEGMENTS : 0;
}

static void a_batch_comes_in_one_read_and_is_delivered_as_datagrams(void **state)
{
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        struct sender sender;
        sender_start(&sender, variant & 1, variant & 2 ? "2001:db8::2" : "203.0.113.2");
        send_batch(&sender);
        assert_int_equal(expect_batches(&sender, 1), datagrams_in_a_large_frame(&sender));
        assert_int_equal(counters_total_copied(&sender.kernel.pool_fixture.runtime.counters), 0);
        sender_finish(&sender);
    }
}

static void after_a_long_backlog_the_kernel_segments_for_a_while(void **state)
{
    struct sender sender;
    (void)state;
    sender_start(&sender, true, "203.0.113.2");
    struct runtime *runtime = &sender.kernel.pool_fixture.runtime;
    const size_t backlog = datagrams_in_a_large_frame(&sender) ? 250 : 1;
    for (size_t i = 0; i < backlog; i++)
        send_batch(&sender);
    expect_batches(&sender, backlog);
    send_batch(&sender);
    assert_int_equal(expect_batches(&sender, 1), 0);
    runtime->now += SECOND;
    link_poll(sender.end->link, 1);
    send_batch(&sender);
    assert_int_equal(expect_batches(&sender, 1), datagrams_in_a_large_frame(&sender));
    sender_finish(&sender);
}

/* Turns a datagram of the kernel's into the answer to it, with the same lengths and checksums. */
static void reflect(struct sender *sender, struct packet *packet, const struct frame_headers *found)
{
    const size_t start = found->transport_start;
    const size_t address_size = found->is_ipv6 ? sizeof found->ip.source : IPV4_ADDRESS_SIZE;
    const size_t mac_size = sender->end->link->device->bare_ip ? 0 : MAC_SIZE;
    const size_t pairs[][2] = {{0, mac_size}, {start - 2 * address_size, address_size}, {start, 2}};
    uint8_t *bytes =
        chain_pull_up(sender->end->link->pool, &packet->chain, start + UDP_HEADER_SIZE);
    assert_non_null(bytes);
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        uint8_t *first = bytes + pairs[i][0];
        uint8_t saved[sizeof found->ip.source];
        memcpy(saved, first, pairs[i][1]);
        memcpy(first, first + pairs[i][1], pairs[i][1]);
        memcpy(first + pairs[i][1], saved, pairs[i][1]);
    }
    link_send(sender->end->link, packet);
}

/* With UDP_GRO the socket reads each write whole. A short datagram ends one, and so does the 64th.
 */
static void queued_datagrams_of_one_length_take_one_write(void **state)
{
    static const size_t batches[] = {LENGTH, 41 * SEGMENT, 41 * SEGMENT};
    static const size_t reads[] = {LENGTH, 64 * SEGMENT, 18 * SEGMENT};
    static uint8_t sent[3 * 41 * SEGMENT];
    static uint8_t got[sizeof sent];
    (void)state;
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)(i % 251);
    for (int variant = 0; variant < 8; variant++) {
        struct sender sender;
        const int with_gro = variant & 4;
        sender_start(&sender, variant & 1, variant & 2 ? "2001:db8::2" : "203.0.113.2");
        assert_int_equal(setsockopt(sender.fd, SOL_UDP, UDP_GRO, &with_gro, sizeof with_gro), 0);
        size_t total = 0;
        for (size_t i = 0; i < ARRAY_LENGTH(batches); total += batches[i++]) {
            send_bytes(&sender, sent + total, batches[i]);
            for (size_t offset = 0; offset < batches[i]; offset += SEGMENT) {
                struct frame_headers headers;
                struct packet *packet = next_datagram(&sender, &headers);
                reflect(&sender, packet, &headers);
            }
        }
        link_flush(sender.end->link);
        for (size_t done = 0, i = 0; done < total; i++) {
            const size_t length = with_gro && datagrams_in_a_large_frame(&sender)
                                      ? reads[i]
                                      : SEGMENT - (i == SEGMENTS - 1);
            assert_int_equal(recv(sender.fd, got + done, sizeof got - done, 0), length);
            done += length;
        }
        assert_memory_equal(got, sent, total);
        sender_finish(&sender);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_comes_in_one_read_and_is_delivered_as_datagrams),
        cmocka_unit_test(after_a_long_backlog_the_kernel_segments_for_a_while),
        cmocka_unit_test(queued_datagrams_of_one_length_take_one_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
