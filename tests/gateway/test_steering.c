/* Which queue's stack gets a frame. */
#include <string.h>

#include "gateway/steering.h"
#include "support/check.h"
#include "wire/ethernet.h"
#include "wire/icmp.h"
#include "wire/transport.h"

#define QUEUE_COUNT 4
#define PORT 40002 /* is not the first queue's */

static struct network network;
static struct steering steering;

static struct ip_address ip_of(const char *text)
{
    struct sheaf_address address;
    assert_int_equal(sheaf_address_parse(text, &address), 0);
    return address_to_ip(&address);
}

static struct ip_header header_of(uint8_t protocol, const char *source, const char *destination)
{
    return (struct ip_header){.source = ip_of(source),
                              .destination = ip_of(destination),
                              .payload_length = 100,
                              .protocol = protocol};
}

static size_t emit(const struct ip_header *header, uint8_t *bytes)
{
    (ip_is_v4(&header->source) ? ipv4_emit : ipv6_emit)(header, bytes);
    return ip_header_size(&header->source);
}

static unsigned choose(struct ip_header header, const uint8_t *transport, size_t length)
{
    uint8_t frame[STEERING_HEADERS_SIZE] = {0};
    store16(frame + 12, ip_is_v4(&header.source) ? ETHERNET_IPV4 : ETHERNET_IPV6);
    memcpy(frame + ETHERNET_HEADER_SIZE + emit(&header, frame + ETHERNET_HEADER_SIZE), transport,
           length);
    return steering_choose(&steering, frame, sizeof frame);
}

static unsigned choose_from(struct ip_header header, uint16_t port)
{
    uint8_t transport[2];
    store16(transport, port);
    return choose(header, transport, sizeof transport);
}

static int set_up(void **state)
{
    (void)state;
    network = network_default();
    steering = (struct steering){.network = &network, .queue_count = QUEUE_COUNT};
    return steering_queue_of_port(PORT, QUEUE_COUNT) == 0;
}

static void even_ports_spread_evenly(void **state)
{
    unsigned counts[QUEUE_COUNT] = {0};
    (void)state;
    for (uint16_t port = 40000; port < 40200; port += 2)
        counts[choose_from(header_of(PROTOCOL_TCP, "10.0.2.100", "192.0.2.1"), port)]++;
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        assert_in_range(counts[i], 20, 30);
}

static void the_first_queue_gets_dhcp_and_dns(void **state)
{
    (void)state;
    assert_int_equal(choose_from(header_of(PROTOCOL_UDP, "0.0.0.0", "255.255.255.255"), 68), 0);
    assert_int_equal(choose_from(header_of(PROTOCOL_UDP, "10.0.2.100", "10.0.2.3"), PORT), 0);
    assert_int_equal(choose_from(header_of(PROTOCOL_TCP, "fd00::100", "fd00::3"), PORT), 0);
}

static void an_error_follows_the_flow_that_it_quotes(void **state)
{
    static const char *const guests[] = {"10.0.2.100", "fd00::100"};
    static const char *const peers[] = {"192.0.2.1", "2001:db8::1"};
    (void)state;
    for (size_t is_ipv6 = 0; is_ipv6 < 2; is_ipv6++) {
        uint8_t message[64] = {0};
        const struct ip_header quoted = header_of(PROTOCOL_UDP, peers[is_ipv6], guests[is_ipv6]);
        icmp_error_emit(ICMP_ERROR_PORT, is_ipv6, 0, message);
        store16(message + ICMP_HEADER_SIZE + emit(&quoted, message + ICMP_HEADER_SIZE) + 2, PORT);
        const struct ip_header header =
            header_of(is_ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP, guests[is_ipv6], peers[is_ipv6]);
        assert_int_equal(choose(header, message, sizeof message),
                         steering_queue_of_port(PORT, QUEUE_COUNT));
    }
}

static void interleaved_fragments_follow_their_first(void **state)
{
    struct ip_header header = header_of(PROTOCOL_UDP, "10.0.2.100", "192.0.2.1");
    (void)state;
    for (uint16_t offset = 0; offset < 3000; offset += 1480) {
        for (uint16_t id = 1; id <= STEERING_DATAGRAMS; id++) {
            header.fragment = (struct ip_fragment){id, offset, offset < 2000};
            assert_int_equal(choose_from(header, offset ? 0 : PORT + id),
                             steering_queue_of_port(PORT + id, QUEUE_COUNT));
        }
    }
}

/* Linux may change the queue between two fragments. */
static void a_fragment_without_its_first_goes_to_every_queue(void **state)
{
    struct ip_header header = header_of(PROTOCOL_UDP, "10.0.2.100", "192.0.2.1");
    (void)state;
    header.fragment = (struct ip_fragment){STEERING_DATAGRAMS + 1, 1480, false};
    assert_int_equal(choose_from(header, 0), EVERY_QUEUE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(even_ports_spread_evenly),
        cmocka_unit_test(the_first_queue_gets_dhcp_and_dns),
        cmocka_unit_test(an_error_follows_the_flow_that_it_quotes),
        cmocka_unit_test(interleaved_fragments_follow_their_first),
        cmocka_unit_test(a_fragment_without_its_first_goes_to_every_queue),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
