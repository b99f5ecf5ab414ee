/* What a socket of the kernel sends with UDP_SEGMENT. Before Linux 6.2 the kernel segments it. */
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
    const int with_df = IP_PMTUDISC_DO;
    kernel_start(&sender->kernel);
    kernel_shell("ip tuntap add dev0 mode %s", bare_ip ? "tun" : "tap");
    sender->end = kernel_open(&sender->kernel, 0, bare_ip, &all_offloads);
    kernel_shell("ip link set dev0 arp off up; ip address add 203.0.113.1/24 dev dev0;"
                 "ip address add 2001:db8::1/64 dev dev0 nodad");
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    assert_int_equal(getaddrinfo(address, "9", &hints, &sender->target), 0);
    sender->fd = socket(sender->target->ai_family, SOCK_DGRAM, 0);
    assert_int_equal(setsockopt(sender->fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment), 0);
    assert_int_equal(setsockopt(sender->fd, SOL_IP, IP_MTU_DISCOVER, &with_df, sizeof with_df), 0);
    for (size_t i = 0; i < LENGTH; i++)
        sender->payload[i] = (uint8_t)(i % 251);
}

static void sender_finish(struct sender *sender)
{
    close(sender->fd);
    freeaddrinfo(sender->target);
    kernel_finish(&sender->kernel);
}

static void send_batch(const struct sender *sender)
{
    assert_int_equal(sendto(sender->fd, sender->payload, LENGTH, 0, sender->target->ai_addr,
                            sender->target->ai_addrlen),
                     LENGTH);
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
    timer_wheel_run(&runtime->timers, runtime->now);
    send_batch(&sender);
    assert_int_equal(expect_batches(&sender, 1), datagrams_in_a_large_frame(&sender));
    sender_finish(&sender);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_comes_in_one_read_and_is_delivered_as_datagrams),
        cmocka_unit_test(after_a_long_backlog_the_kernel_segments_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
