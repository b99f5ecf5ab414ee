/* Tests the Record Route and Timestamp options in echo requests and their replies. */
#include <stdio.h>

#include "rig.h"

#define OURS "c0000201"
#define THEIRS "c0000202"
#define EMPTY "00000000"

static struct bytes request(const char *options, size_t length)
{
    return icmp_packet((struct ip_fields){PEER4, US4, .options = options},
                       join(hex("0800 0000 1234 0007"), stream(0, length)));
}

static struct bytes reply(size_t length)
{
    return icmp_with_checksum(US4, PEER4, join(hex("0000 0000 1234 0007"), stream(0, length)));
}

/* Each TIMETIME in `expected` is the present time. */
static void assert_echoed(const char *options, const char *expected, size_t length)
{
    char time[9];
    char text[160];
    snprintf(time, sizeof time, "%08x",
             0x80000000U | (unsigned)(rig.pool_fixture.runtime.now / MILLISECOND));
    snprintf(text, sizeof text, "%s", expected);
    for (char *at = strstr(text, "TIMETIME"); at; at = strstr(at, "TIMETIME"))
        memcpy(at, time, sizeof time - 1);
    receive_ip(request(options, length));
    assert_int_equal(unread(), 1);
    const struct bytes sent = next_ip();
    const struct ip_fields ip_fields = {US4, PEER4, ICMP, .id = word_at(sent, 4), .options = text};
    assert_bytes(sent, ip_packet(ip_fields, reply(length)));
}

TEST(route_is_recorded_on_arrival_and_departure)
{
    assert_echoed("01 0713 08" THEIRS EMPTY EMPTY EMPTY, "0713 10" THEIRS OURS OURS EMPTY "00", 9);
    assert_echoed("01 070b 08" THEIRS EMPTY, "070b 0c" THEIRS OURS "00", 0);
    assert_echoed("01 0707 08" THEIRS, "0707 08" THEIRS "00", 0);
    assert_echoed("0709 04" EMPTY "0000 000000", "0709 08" OURS "0000 000000", 0);
}

TEST(times_are_recorded_or_counted_as_overflow)
{
    assert_echoed("4410 0500" EMPTY EMPTY EMPTY, "4410 0d00 TIMETIME TIMETIME" EMPTY, 9);
    assert_echoed("440c 0501" EMPTY EMPTY, "440c 0d11" OURS "TIMETIME", 9);
    assert_echoed("4414 0503" OURS EMPTY THEIRS EMPTY, "4414 0d03" OURS "TIMETIME" THEIRS EMPTY, 9);
    assert_echoed("4408 09e0" EMPTY, "4408 09f0" EMPTY, 9);
}

TEST(other_options_are_not_returned)
{
    assert_echoed("9404 0000", "", 9);
    assert_echoed("0707 04" EMPTY "9404 0000 01 4408 0500" EMPTY,
                  "0707 08" OURS "4408 0910 TIMETIME 00", 9);
}

TEST(malformed_record_is_pointed_at)
{
    const struct bytes packet = request("01 0707 03" EMPTY, 4);
    receive_ip(packet);
    assert_icmp(US4, PEER4, join(hex("0c00 0000 17000000"), packet));
    assert_int_equal(DROPS(BAD_IP), 1);
}

TEST(options_count_against_the_mtu_and_go_in_the_first_fragment)
{
    const char *options = "070b 0c" OURS OURS "00";
    assert_echoed("01 070b 04" EMPTY EMPTY, options, 1460);
    assert_int_equal(COUNT(FRAGMENTS_SENT), 0);
    receive_ip(request("01 070b 04" EMPTY EMPTY, 1461));
    assert_int_equal(unread(), 2);
    const struct bytes first = next_ip();
    struct ip_fields ip_fields = {US4, PEER4, ICMP, .id = word_at(first, 4), .options = options};
    assert_bytes(first, fragment_packet(ip_fields, 0, true, head(reply(1461), 1464)));
    ip_fields.options = NULL;
    assert_bytes(next_ip(), fragment_packet(ip_fields, 1464, false, tail(reply(1461), 1464)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(route_is_recorded_on_arrival_and_departure, rig_with_gateways),
        RIG_TEST(times_are_recorded_or_counted_as_overflow, rig_with_gateways),
        RIG_TEST(other_options_are_not_returned, rig_with_gateways),
        RIG_TEST(malformed_record_is_pointed_at, rig_with_gateways),
        RIG_TEST(options_count_against_the_mtu_and_go_in_the_first_fragment, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
