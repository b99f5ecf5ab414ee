/* A stack that talks to itself: its addresses, its copies, and readers that do not read. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <sheaf/host.h>

#include "base/prng.h"
#include "base/util.h"
#include "support/check.h"
#include "support/counting_heap.h"
#include "wire/ip.h"

#define PORT 7
#define STREAM_SIZE (2 * MIB + 123)

struct fixture {
    struct test_heap heap;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct sheaf_link *loop_link;
    struct sheaf_link *outer; /* a TUN-like link, with 192.0.2.1, 2001:db8::1 and fe80::1 */
    unsigned frames_out;
    struct sheaf_socket *client;
    struct sheaf_socket *server;
    uint8_t *sent;
    uint8_t *received;
    size_t written;
    size_t read;
    uint64_t deadline;
};

#define RUN_UNTIL(fixture, condition)                                          \
    while (!(condition)) {                                                     \
        assert_true(sheaf_loop_run((fixture)->loop, (fixture)->deadline) > 0); \
        assert_true(sheaf_now() < (fixture)->deadline);                        \
    }

static struct sheaf_endpoint endpoint(const char *text)
{
    struct sheaf_endpoint result = {.port = PORT};
    assert_int_equal(sheaf_address_parse(text, &result.address), 0);
    return result;
}

static uint64_t counter(const struct fixture *fixture, const char *wanted)
{
    uint64_t value = 0;
    for (size_t i = 0; strcmp(sheaf_stack_counter(fixture->stack, i, &value), wanted) != 0; i++)
        continue;
    return value;
}

static uint64_t copied(const struct fixture *fixture)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    assert_int_equal(sheaf_stack_stats(fixture->stack, &stats), 0);
    return stats.bytes_copied;
}

static int count_frame(void *context, const struct sheaf_frame *frame)
{
    (void)frame;
    ((struct fixture *)context)->frames_out++;
    return 0;
}

static void begin(struct fixture *fixture, const char *spec)
{
    *fixture = (struct fixture){.deadline = sheaf_now() + 60 * SECOND};
    const struct sheaf_stack_options options = {.size = sizeof options,
                                                .allocate = test_heap_allocate,
                                                .release = test_heap_release,
                                                .context = &fixture->heap,
                                                .flags = SHEAF_STACK_SELF_CHECK};
    const struct sheaf_link_options outer = {.size = sizeof outer,
                                             .transmit = count_frame,
                                             .context = fixture,
                                             .flags = SHEAF_LINK_BARE_IP};
    assert_int_equal(sheaf_loop_new(&fixture->loop), 0);
    assert_int_equal(sheaf_loop_new_stack(fixture->loop, &options, &fixture->stack), 0);
    assert_int_equal(sheaf_link_open(fixture->stack, spec, &fixture->loop_link, NULL), 0);
    assert_int_equal(sheaf_link_new(fixture->stack, &outer, &fixture->outer), 0);
    const char *const own[] = {"192.0.2.1", "2001:db8::1", "fe80::1"};
    for (size_t i = 0; i < ARRAY_LENGTH(own); i++) {
        const struct sheaf_endpoint address = endpoint(own[i]);
        assert_int_equal(sheaf_link_add_address(fixture->outer, &address.address, i ? 64 : 24), 0);
    }
    fixture->sent = test_malloc(STREAM_SIZE);
    fixture->received = test_malloc(STREAM_SIZE);
    struct prng prng = {1};
    for (size_t i = 0; i < STREAM_SIZE; i++)
        fixture->sent[i] = (uint8_t)prng_next(&prng);
}

static void end(struct fixture *fixture)
{
    assert_null(sheaf_stack_fault(fixture->stack));
    assert_int_equal(fixture->frames_out, 0);
    sheaf_loop_free(fixture->loop);
    assert_int_equal(fixture->heap.objects, 0);
    test_free(fixture->sent);
    test_free(fixture->received);
}

static struct sheaf_socket *new_socket(struct fixture *fixture, enum sheaf_protocol protocol)
{
    struct sheaf_socket *socket;
    assert_int_equal(sheaf_socket_new(fixture->stack, protocol, &socket), 0);
    return socket;
}

static void connect_to(struct fixture *fixture, const char *address)
{
    struct sheaf_endpoint remote = endpoint(address);
    if (address[0] == 'f')
        remote.link = sheaf_link_index(fixture->outer);
    struct sheaf_socket *listener = new_socket(fixture, SHEAF_TCP);
    assert_int_equal(sheaf_bind(listener, &remote), 0);
    assert_int_equal(sheaf_listen(listener, 1), 0);
    fixture->client = new_socket(fixture, SHEAF_TCP);
    assert_int_equal(sheaf_connect(fixture->client, &remote), 0);
    RUN_UNTIL(fixture, sheaf_accept(listener, &fixture->server) == 0);
    sheaf_close(listener);
}

static void on_written(const struct sheaf_completion *completion, void *context)
{
    ((struct fixture *)context)->written += (size_t)MAX(completion->result, 0);
}

static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct fixture *fixture = context;
    assert_true(completion->result > 0);
    fixture->read += (size_t)completion->result;
    if (fixture->read < STREAM_SIZE)
        assert_int_equal(sheaf_post_read(fixture->server, fixture->received + fixture->read,
                                         STREAM_SIZE - fixture->read, on_read, fixture),
                         0);
}

static void stream(struct fixture *fixture)
{
    assert_int_equal(
        sheaf_post_read(fixture->server, fixture->received, STREAM_SIZE, on_read, fixture), 0);
    assert_int_equal(
        sheaf_post_write(fixture->client, fixture->sent, STREAM_SIZE, on_written, fixture), 0);
    RUN_UNTIL(fixture, fixture->read == STREAM_SIZE && fixture->written == STREAM_SIZE);
    assert_int_equal(memcmp(fixture->sent, fixture->received, STREAM_SIZE), 0);
}

static const char *const own_addresses[] = {"127.0.0.1",   "127.9.8.7", "::1",        "192.0.2.1",
                                            "2001:db8::1", "fe80::1",   "203.0.113.5"};

static void a_stream_to_any_own_address_is_copied_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(own_addresses); i++) {
        struct fixture fixture;
        begin(&fixture, "loop,addr=203.0.113.5/24,addr=127.0.0.1/8");
        connect_to(&fixture, own_addresses[i]);
        stream(&fixture);
        assert_int_equal(copied(&fixture), STREAM_SIZE);
        end(&fixture);
    }
}

static void every_mtu_and_offload_keeps_to_its_copies(void **state)
{
    (void)state;
    const char *const specs[] = {"loop,mtu=576",           "loop,mtu=1500,tso=off",
                                 " LOOP , mtu=16436",      "loop,mtu=60040,tso=off",
                                 "loop,mtu=9000,csum=off", "loop,mtu=9000,sg=off"};
    for (size_t i = 0; i < ARRAY_LENGTH(specs); i++) {
        struct fixture fixture;
        begin(&fixture, specs[i]);
        connect_to(&fixture, "127.0.0.1");
        stream(&fixture);
        assert_int_equal(counter(&fixture, "copy.place"), STREAM_SIZE);
        assert_int_equal(copied(&fixture) / STREAM_SIZE, strstr(specs[i], "sg=off") ? 2 : 1);
        end(&fixture);
    }
}

static void an_impaired_loop_loses_no_byte(void **state)
{
    (void)state;
    struct fixture fixture;
    begin(&fixture, "loop,mtu=9000,delay=100us,loss=3%,reorder=3%,seed=1");
    connect_to(&fixture, "::1");
    stream(&fixture);
    assert_true(counter(&fixture, "tcp_retransmits") > 0);
    end(&fixture);
}

static void a_write_completes_though_nobody_reads(void **state)
{
    (void)state;
    const size_t size = 30000;
    struct fixture fixture;
    begin(&fixture, "loop");
    connect_to(&fixture, "127.0.0.1");
    uint8_t *buffer = memcpy(test_malloc(size), fixture.sent, size);
    assert_int_equal(sheaf_post_write(fixture.client, buffer, size, on_written, &fixture), 0);
    RUN_UNTIL(&fixture, fixture.written == size);
    test_free(buffer);
    assert_int_equal(sheaf_recv(fixture.server, fixture.received, STREAM_SIZE), size);
    assert_int_equal(memcmp(fixture.sent, fixture.received, size), 0);
    end(&fixture);
}

static void the_link_may_close_while_a_reader_holds_a_write(void **state)
{
    (void)state;
    struct fixture fixture;
    struct sheaf_span span;
    begin(&fixture, "loop");
    connect_to(&fixture, "127.0.0.1");
    assert_int_equal(
        sheaf_post_write(fixture.client, fixture.sent, STREAM_SIZE, on_written, &fixture), 0);
    RUN_UNTIL(&fixture, sheaf_peek(fixture.server, &span, 1) == 1);
    sheaf_link_close(fixture.loop_link);
    assert_int_equal(sheaf_recv(fixture.server, fixture.received, 1000), 1000);
    assert_int_equal(memcmp(fixture.sent, fixture.received, 1000), 0);

    const struct sheaf_endpoint remote = endpoint("127.0.0.1");
    assert_int_equal(sheaf_connect(new_socket(&fixture, SHEAF_TCP), &remote), -ENETUNREACH);
    end(&fixture);
}

static void datagrams_come_round_whole_and_closed_ports_refuse(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(own_addresses); i++) {
        struct fixture fixture;
        begin(&fixture, "loop,mtu=1500,addr=203.0.113.5/32");
        struct sheaf_socket *server = new_socket(&fixture, SHEAF_UDP);
        struct sheaf_socket *client = new_socket(&fixture, SHEAF_UDP);
        const struct sheaf_endpoint remote = endpoint(own_addresses[i]);
        const struct sheaf_datagram out = {.data = fixture.sent, .length = 60000};
        struct sheaf_datagram in = {.data = fixture.received, .length = STREAM_SIZE};
        assert_int_equal(sheaf_bind(server, &(struct sheaf_endpoint){.port = PORT}), 0);
        assert_int_equal(sheaf_connect(client, &remote), 0);
        assert_int_equal(sheaf_send_datagrams(client, &out, 1), 1);
        RUN_UNTIL(&fixture, sheaf_recv_datagrams(server, &in, 1) == 1);
        assert_int_equal(in.length, out.length);
        assert_int_equal(memcmp(fixture.sent, fixture.received, in.length), 0);

        sheaf_close(server);
        assert_int_equal(sheaf_send_datagrams(client, &out, 1), 1);
        RUN_UNTIL(&fixture, sheaf_socket_error(client) == -ECONNREFUSED);
        end(&fixture);
    }
}

/* A UDP datagram for PORT arrives on the outer link. */
static void arrive(struct fixture *fixture, const char *source, const char *destination)
{
    const struct sheaf_endpoint ends[] = {endpoint(source), endpoint(destination)};
    struct ip_header header = {.protocol = PROTOCOL_UDP, .hop_limit = 64, .payload_length = 8};
    memcpy(header.source.bytes, ends[0].address.bytes, sizeof header.source.bytes);
    memcpy(header.destination.bytes, ends[1].address.bytes, sizeof header.destination.bytes);
    uint8_t bytes[IPV6_HEADER_SIZE + 8];
    const size_t size = ip_header_size(&header.source);
    (ip_is_v4(&header.source) ? ipv4_emit : ipv6_emit)(&header, bytes);
    memcpy(bytes + size, (const uint8_t[]){0, 9, 0, PORT, 0, 8, 1, 1}, 8);
    const struct sheaf_span span = {bytes, size + 8};
    const struct sheaf_frame frame = {
        .spans = &span, .span_count = 1, .checksum = SHEAF_CHECKSUM_VERIFIED};
    assert_int_equal(sheaf_link_input(fixture->outer, &frame, 1), 1);
}

static void loopback_addresses_are_martians_on_other_links(void **state)
{
    (void)state;
    const char *const martians[][2] = {{"192.0.2.9", "127.0.0.1"},   {"127.0.0.1", "192.0.2.1"},
                                       {"203.0.113.5", "192.0.2.1"}, {"2001:db8::9", "::1"},
                                       {"::1", "2001:db8::1"},       {"fd00::5", "2001:db8::1"}};
    struct fixture fixture;
    begin(&fixture, "loop,addr=203.0.113.5/32,addr=fd00::5/128");
    struct sheaf_socket *socket = new_socket(&fixture, SHEAF_UDP);
    struct sheaf_datagram in = {.data = fixture.received, .length = 100};
    assert_int_equal(sheaf_bind(socket, &(struct sheaf_endpoint){.port = PORT}), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(martians); i++) {
        arrive(&fixture, martians[i][0], martians[i][1]);
        assert_int_equal(counter(&fixture, "drop.martian"), i + 1);
    }
    assert_int_equal(sheaf_recv_datagrams(socket, &in, 1), -EAGAIN);
    arrive(&fixture, "192.0.2.9", "192.0.2.1");
    assert_int_equal(sheaf_recv_datagrams(socket, &in, 1), 1);

    struct sheaf_endpoint local = endpoint("127.0.0.1");
    const struct sheaf_endpoint neighbour = endpoint("192.0.2.9");
    struct sheaf_socket *leaver = new_socket(&fixture, SHEAF_TCP);
    assert_int_equal(sheaf_bind(leaver, &local), 0);
    assert_int_equal(sheaf_connect(leaver, &neighbour), -EADDRNOTAVAIL);
    assert_int_equal(sheaf_link_add_address(fixture.outer, &local.address, 8), -EINVAL);
    end(&fixture);
}

static void wrong_specs_are_explained(void **state)
{
    (void)state;
    const char *const cases[][2] = {{"loop", "one loop link"},
                                    {"loop:lo", "has no name"},
                                    {"loop,gw=192.0.2.9", "has no option 'gw'"}};
    struct fixture fixture;
    begin(&fixture, "loop");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct sheaf_link *link;
        struct sheaf_error error;
        assert_int_equal(sheaf_link_open(fixture.stack, cases[i][0], &link, &error), -EINVAL);
        assert_non_null(strstr(error.text, cases[i][1]));
    }
    end(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_to_any_own_address_is_copied_once),
        cmocka_unit_test(every_mtu_and_offload_keeps_to_its_copies),
        cmocka_unit_test(an_impaired_loop_loses_no_byte),
        cmocka_unit_test(a_write_completes_though_nobody_reads),
        cmocka_unit_test(the_link_may_close_while_a_reader_holds_a_write),
        cmocka_unit_test(datagrams_come_round_whole_and_closed_ports_refuse),
        cmocka_unit_test(loopback_addresses_are_martians_on_other_links),
        cmocka_unit_test(wrong_specs_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
