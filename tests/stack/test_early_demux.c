/* Early demux must accept no frame that IP input would refuse, whichever header bit is flipped. */
#include <errno.h>

#include "stack/internal.h"
#include "support/check.h"
#include "support/counting_heap.h"
#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/tcp.h"

#define FRAMES_MAX 16
#define UNCHANGED SIZE_MAX

struct frame {
    uint8_t bytes[200];
    size_t length;
};

struct host {
    struct test_heap heap; /* first, since the allocator's context is the host */
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    struct sheaf_endpoint endpoint;
    struct frame sent[FRAMES_MAX];
    size_t sent_count;
};

static struct host client, server;
static uint64_t now;

static uint64_t read_clock(void *context)
{
    (void)context;
    return now;
}

static int transmit(void *context, const struct sheaf_frame *frame)
{
    struct host *host = context;
    assert_true(host->sent_count < FRAMES_MAX);
    struct frame *copy = &host->sent[host->sent_count++];
    copy->length = 0;
    for (size_t i = 0; i < frame->span_count; copy->length += frame->spans[i++].length)
        memcpy(copy->bytes + copy->length, frame->spans[i].data, frame->spans[i].length);
    return 0;
}

static void open_host(struct host *host, uint8_t number, bool is_ipv6)
{
    const struct sheaf_address ipv4 = {{[10] = 0xff, 0xff, 192, 0, 2, number}};
    const struct sheaf_address ipv6 = {{0x20, 0x01, 0x0d, 0xb8, [15] = number}};
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .clock = read_clock,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = host,
                                                .entropy = {number}};
    const struct sheaf_link_options link = {
        .size = sizeof link, .transmit = transmit, .context = host};
    *host = (struct host){.endpoint = {.address = is_ipv6 ? ipv6 : ipv4, .port = 80}};
    assert_int_equal(sheaf_stack_new(&options, &host->stack), 0);
    assert_int_equal(sheaf_link_new(host->stack, &link, &host->link), 0);
    assert_int_equal(sheaf_link_add_address(host->link, &host->endpoint.address, is_ipv6 ? 64 : 24),
                     0);
    assert_int_equal(sheaf_socket_new(host->stack, SHEAF_TCP, &host->socket), 0);
}

static void carry(struct host *from, const struct host *to)
{
    sheaf_stack_poll(from->stack);
    for (size_t i = 0; i < from->sent_count; i++) {
        const struct sheaf_span span = {from->sent[i].bytes, from->sent[i].length};
        sheaf_link_input(to->link, &(struct sheaf_frame){.spans = &span, .span_count = 1}, 1);
    }
    from->sent_count = 0;
}

static void run_for_a_while(void)
{
    for (unsigned i = 0; i < 12; i++, now += SECOND / 4) {
        carry(&client, &server);
        carry(&server, &client);
    }
}

/* Connects, and returns the frame with the client's first byte. */
static struct frame first_frame(bool is_ipv6)
{
    now = SECOND;
    open_host(&client, 1, is_ipv6);
    open_host(&server, 2, is_ipv6);
    run_for_a_while();
    assert_int_equal(sheaf_bind(server.socket, &server.endpoint), 0);
    assert_int_equal(sheaf_listen(server.socket, 1), 0);
    assert_int_equal(sheaf_connect(client.socket, &server.endpoint), 0);
    run_for_a_while();
    assert_int_equal(sheaf_accept(server.socket, &server.socket), 0);
    assert_int_equal(sheaf_send(client.socket, "x", 1), 1);
    return client.sent[client.sent_count - 1];
}

/* Returns whether the byte arrives. */
static bool deliver(bool is_ipv6, size_t bit, bool repairs_checksum, bool is_early)
{
    struct frame frame = first_frame(is_ipv6);
    if (bit != UNCHANGED)
        frame.bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
    if (repairs_checksum && !is_ipv6)
        ipv4_set_checksum(frame.bytes + ETHERNET_HEADER_SIZE);
    struct pool *pool = stack_pool(server.stack);
    struct packet *packet = packet_new(pool);
    assert_int_equal(chain_write(pool, &packet->chain, NULL, COPY_KEEP, frame.bytes, frame.length),
                     frame.length);
    packet->checksum = CHECKSUM_VERIFIED;
    if (!is_early)
        interface_input(server.link->interface, packet);
    else if (!tcp_early_input(server.stack->tcp, server.link->interface, server.link->link, packet))
        packet_free(pool, packet);
    const bool has_arrived = sheaf_recv(server.socket, &(char){0}, 1) == 1;
    sheaf_stack_free(client.stack);
    sheaf_stack_free(server.stack);
    return has_arrived;
}

static void flip_each_bit(bool is_ipv6, size_t ip_size)
{
    assert_true(deliver(is_ipv6, UNCHANGED, false, true));
    for (size_t bit = 0; bit < 8 * (ETHERNET_HEADER_SIZE + ip_size + TCP_USUAL_SIZE); bit++) {
        for (int repairs = 0; repairs <= !is_ipv6; repairs++) {
            if (deliver(is_ipv6, bit, repairs, true) && !deliver(is_ipv6, bit, repairs, false))
                fail_msg("only early demux accepts a frame with bit %zu flipped", bit);
        }
    }
}

static void it_is_as_strict_as_ipv4_input(void **state)
{
    (void)state;
    flip_each_bit(false, IPV4_HEADER_SIZE);
}

static void it_is_as_strict_as_ipv6_input(void **state)
{
    (void)state;
    flip_each_bit(true, IPV6_HEADER_SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_as_strict_as_ipv4_input),
        cmocka_unit_test(it_is_as_strict_as_ipv6_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
