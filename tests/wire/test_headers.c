/* Tests the parsers and writers below the transports against bytes written out by hand. */
#include "base/prng.h"
#include "base/util.h"
#include "support/check.h"
#include "wire/ipv4_options.h"
#include "wire/mld.h"
#include "wire/nd.h"

static const uint8_t ipv4_sample[] = {0x45, 0x00, 0x00, 0x73, 0x00, 0x00, 0x40, 0x00, 0x40, 0x11,
                                      0xb8, 0x61, 192,  168,  0,    1,    192,  168,  0,    199};

static void ipv4_header_reads_and_writes_back(void **state)
{
    struct ip_header header = {0};
    uint8_t bytes[IPV4_HEADER_SIZE];
    (void)state;
    assert_true(ipv4_parse(ipv4_sample, &header));
    assert_int_equal(header.payload_length, 95);
    assert_int_equal(header.protocol, PROTOCOL_UDP);
    assert_int_equal(ipv4_number(&header.destination), 0xc0a800c7);
    assert_true(header.dont_fragment && !ip_is_fragment(&header.fragment));
    ipv4_emit(&header, bytes);
    assert_memory_equal(bytes, ipv4_sample, sizeof bytes);
}

static void only_whole_tcp_that_is_too_long_may_have_a_length_of_zero(void **state)
{
    struct ip_header header = {.protocol = PROTOCOL_TCP, .payload_length = 100000};
    uint8_t bytes[IPV4_HEADER_SIZE];
    (void)state;
    ipv4_emit(&header, bytes);
    assert_int_equal(load32(bytes), 0x45000000);
    assert_int_equal(checksum_scalar(bytes, sizeof bytes), 0xffff);
    assert_true(ipv4_parse_big(bytes, 65536, &header));
    assert_int_equal(header.payload_length, 65516);
    assert_false(ipv4_parse_big(bytes, 65535, &header));
    assert_false(ipv4_parse(bytes, &header));
    static const uint8_t changes[][2] = {{6, 0x20}, {7, 1}, {9, PROTOCOL_UDP}};
    for (size_t i = 0; i < ARRAY_LENGTH(changes); i++) {
        uint8_t changed[IPV4_HEADER_SIZE];
        memcpy(changed, bytes, sizeof bytes);
        changed[changes[i][0]] = changes[i][1];
        assert_false(ipv4_parse_big(changed, 65536, &header));
    }
}

static void any_ipv4_header_gets_a_right_checksum(void **state)
{
    struct prng prng = {1};
    (void)state;
    for (unsigned trial = 0; trial < 10000; trial++) {
        uint8_t given[IPV4_HEADER_SIZE] = {0x45};
        uint8_t made[IPV4_HEADER_SIZE];
        struct ip_header header;
        for (size_t i = 2; i < sizeof given; i++)
            given[i] = (uint8_t)prng_next(&prng);
        given[6] &= 0x7f;
        if (!ipv4_parse(given, &header))
            continue;
        ipv4_emit(&header, made);
        assert_int_equal(checksum_scalar(made, sizeof made), 0xffff);
        assert_int_equal(ipv4_header_sum(made, sizeof made), 0xffff);
        memcpy(given + 10, made + 10, 2);
        assert_memory_equal(made, given, sizeof made);
    }
}

static void options_never_run_past_their_header(void **state)
{
    static const uint8_t type_at_the_end[24] = {0x46, [20] = 1, 1, 1, 7};
    static const uint8_t too_long[24] = {0x46, [20] = 7, 5};
    static const uint8_t ipv6_type_at_the_end[8] = {[7] = 1};
    (void)state;
    assert_int_equal(ipv4_scan_options(type_at_the_end).fault, 23);
    assert_int_equal(ipv4_scan_options(too_long).verdict, IP_OPTIONS_MALFORMED);
    assert_int_equal(ipv6_scan_options(ipv6_type_at_the_end).verdict, IP_OPTIONS_MALFORMED);
}

static void prefixes_are_exact_at_every_length(void **state)
{
    const struct ip_address ones = {.words = {UINT64_MAX, UINT64_MAX}};
    (void)state;
    for (unsigned length = 0; length <= IP_BITS; length++) {
        const struct ip_address prefix = ip_prefix(&ones, length);
        assert_int_equal(ip_common_bits(&prefix, &ones), length);
        assert_int_equal(
            __builtin_popcountll(prefix.words[0]) + __builtin_popcountll(prefix.words[1]), length);
    }
}

static void advertisement_must_end_with_an_option(void **state)
{
    static const uint8_t bytes[56] = {134, [5] = 0x18, [16] = 99, 1,           [24] = 3, 4,
                                      12,  0x80,       [31] = 9,  [40] = 0x20, 0xff};
    struct nd_message message;
    struct nd_prefix prefix;
    size_t position = 0;
    (void)state;
    for (size_t length = 0; length <= sizeof bytes; length++)
        assert_int_equal(nd_parse(bytes, length, &message),
                         length == 16 || length == 24 || length == 56);
    assert_int_equal(message.preference, -1);
    assert_true(nd_next_prefix(&message, &position, &prefix));
    assert_int_equal(load16(prefix.prefix.bytes), 0x20f0);
    assert_int_equal(prefix.valid_seconds, 9);
    assert_true(prefix.on_link && !prefix.autonomous);
    assert_false(nd_next_prefix(&message, &position, &prefix));
}

static void query_version_decides_how_its_delay_reads(void **state)
{
    static const uint8_t bytes[28] = {130, [4] = 0x90, 0x01};
    struct mld_query query;
    (void)state;
    assert_true(mld_query_parse(bytes, 24, &query));
    assert_int_equal(query.response_milliseconds, 0x9001);
    assert_false(mld_query_parse(bytes, 26, &query));
    assert_true(mld_query_parse(bytes, 28, &query));
    assert_int_equal(query.response_milliseconds, 0x1001 << 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ipv4_header_reads_and_writes_back),
        cmocka_unit_test(only_whole_tcp_that_is_too_long_may_have_a_length_of_zero),
        cmocka_unit_test(any_ipv4_header_gets_a_right_checksum),
        cmocka_unit_test(options_never_run_past_their_header),
        cmocka_unit_test(prefixes_are_exact_at_every_length),
        cmocka_unit_test(advertisement_must_end_with_an_option),
        cmocka_unit_test(query_version_decides_how_its_delay_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
