/* Tests which flows and names are allowed, and the hints for the others. Nothing is sent. */
#include <errno.h>
#include <stdio.h>

#include "gateway/policy/fixture.h"
#include "gateway/policy/policy.h"

static int set_up(void **state)
{
    *state = fixture_new(-1);
    return 0;
}

static int tear_down(void **state)
{
    fixture_free(*state);
    return 0;
}

static void assert_target(const struct fixture *fixture, const char *address, uint16_t port)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    assert_string_equal(sheaf_address_format(&fixture->target.address, text), address);
    assert_int_equal(fixture->target.port, port);
}

static void without_rules_every_host_is_open(void **state)
{
    static const char *const nowhere[] = {"10.0.2.77", "fd00::77", "64:ff9b::224.0.0.251",
                                          "fe80::1"};
    struct fixture *fixture = *state;
    assert_true(fixture_passes(fixture, "192.168.7.7", 22));
    assert_true(fixture_passes(fixture, "2001:db8::1", 80));
    assert_target(fixture, "2001:db8::1", 80);
    assert_true(policy_admit_lookup(&fixture->gateway, 0, "a\\032b.example", 1));
    for (size_t i = 0; i < ARRAY_LENGTH(nowhere); i++)
        assert_int_equal(fixture_try(fixture, FLOW_UDP, nowhere[i], 9), -EHOSTUNREACH);
    assert_int_equal(fixture->report_count, 0);
}

static void multicast_needs_udp_and_a_multicast_rule(void **state)
{
    static const char *const groups[] = {"239.255.255.250", "255.255.255.255", "ff02::c"};
    struct fixture *fixture = *state;
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        assert_int_equal(fixture_try(fixture, FLOW_UDP, groups[i], 1900), 0);
        assert_int_equal(fixture_try(fixture, FLOW_TCP, groups[i], 1900), -EHOSTUNREACH);
    }
    fixture_allow(fixture, "0.0.0.0/0");
    fixture_allow(fixture, "::/0");
    fixture_allow(fixture, "*");
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        fixture_answer(fixture, "group.example", groups[i]);
        assert_int_equal(fixture_try(fixture, FLOW_UDP, groups[i], 1900), -ECONNREFUSED);
        fixture_allow(fixture, groups[i]);
        assert_int_equal(fixture_try(fixture, FLOW_UDP, groups[i], 1900), 0);
    }
    fixture_allow(fixture, "224.0.0.0/4:5353/udp");
    assert_int_equal(fixture_try(fixture, FLOW_UDP, "224.0.0.251", 5353), 0);
    assert_int_equal(fixture_try(fixture, FLOW_UDP, "224.0.0.251", 5354), -ECONNREFUSED);
}

static void assert_loopback_closed(struct fixture *fixture)
{
    static const char *const spellings[] = {
        "127.0.0.1",
        "127.255.255.254",
        "0.0.0.0",
        "0.1.2.3",
        "::",
        "::1",
        "::127.0.0.1",
        "::ffff:127.0.0.1",
        "::ffff:0:127.0.0.1",
        "64:ff9b::127.0.0.1",
        "2002:7f00:1::",
        "::ffff:0.0.0.0",
        "10.0.2.2",
        "::ffff:10.0.2.2",
        "fd00::2",
        "10.0.2.3",
        "fd00::3",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(spellings); i++) {
        fixture_answer(fixture, "rebound.example", spellings[i]);
        assert_int_equal(fixture_try(fixture, FLOW_TCP, spellings[i], 22), -ECONNREFUSED);
        assert_int_equal(fixture_try(fixture, FLOW_UDP, spellings[i], 22), -ECONNREFUSED);
        assert_int_not_equal(fixture_try(fixture, FLOW_PING, spellings[i], 0), 0);
    }
}

static void the_loopback_is_closed_whatever_the_rules(void **state)
{
    struct fixture *fixture = *state;
    assert_loopback_closed(fixture);
    fixture_allow(fixture, "0.0.0.0/0");
    fixture_allow(fixture, "::/0");
    fixture_allow(fixture, "10.0.2.0/23");
    fixture_allow(fixture, "224.0.0.0/3");
    fixture_allow(fixture, "fe80::/9");
    fixture_allow(fixture, "*");
    assert_loopback_closed(fixture);
}

static void a_host_port_opens_one_port_at_the_gateway(void **state)
{
    struct fixture *fixture = *state;
    struct sheaf_error error;
    fixture_allow(fixture, "example.org");
    assert_int_equal(rules_open_host_port(fixture->rules, "5432", &error), 0);
    assert_int_equal(rules_open_host_port(fixture->rules, " 8000-8001/UDP", &error), 0);
    assert_int_equal(rules_open_host_port(fixture->rules, "1/ping", &error), -EINVAL);
    assert_int_equal(rules_open_host_port(fixture->rules, "localhost:1", &error), -EINVAL);
    assert_true(fixture_passes(fixture, "10.0.2.2", 5432));
    assert_target(fixture, "127.0.0.1", 5432);
    assert_int_equal(fixture_try(fixture, FLOW_UDP, "fd00::2", 8001), 0);
    assert_target(fixture, "::1", 8001);
    assert_false(fixture_passes(fixture, "10.0.2.2", 8001));
    assert_false(fixture_passes(fixture, "10.0.2.3", 5432));
    assert_false(fixture_passes(fixture, "127.0.0.1", 5432));
    assert_int_equal(fixture_try(fixture, FLOW_UDP, "10.0.2.2", 5432), -ECONNREFUSED);
    assert_non_null(strstr(fixture->last_report.text, "add --host-port 5432/udp"));
}

static void a_network_covers_its_own_family_only(void **state)
{
    struct fixture *fixture = *state;
    fixture_allow(fixture, "::/0:443");
    fixture_allow(fixture, "198.51.100.128/25:80/tcp");
    assert_true(fixture_passes(fixture, "2001:db8::1", 443));
    assert_false(fixture_passes(fixture, "198.51.100.128", 443));
    assert_true(fixture_passes(fixture, "198.51.100.128", 80));
    assert_false(fixture_passes(fixture, "198.51.100.127", 80));
    assert_int_equal(fixture_try(fixture, FLOW_UDP, "198.51.100.128", 80), -ECONNREFUSED);
    assert_int_equal(fixture_try(fixture, FLOW_PING, "198.51.100.128", 80), -ECONNREFUSED);
}

static void a_name_opens_public_addresses_only(void **state)
{
    static const char *const closed[] = {
        "10.7.7.7",        "100.64.0.0",        "100.127.255.255", "169.254.7.7",
        "172.16.0.0",      "172.31.255.255",    "192.0.0.8",       "192.88.99.1",
        "192.168.7.7",     "198.19.255.255",    "240.0.0.1",       "fc00::7",
        "fd77::7",         "fec0::7",           "100::7",          "2001::7",
        "2001:1ff::7",     "5f00::7",           "64:ff9b:1::7",    "64:ff9b::10.7.7.7",
        "2002:c0a8:707::", "::ffff:0:10.7.7.7",
    };
    static const char *const open[] = {
        "9.255.255.255", "100.63.255.255",     "100.128.0.0",     "172.15.255.255", "172.32.0.0",
        "192.0.2.1",     "198.20.0.0",         "203.0.113.1",     "2001:200::",     "2001:db8::1",
        "3fff::1",       "64:ff9b::192.0.2.1", "2002:c000:201::",
    };
    struct fixture *fixture = *state;
    fixture_allow(fixture, "example.org:443");
    for (size_t i = 0; i < ARRAY_LENGTH(closed); i++) {
        fixture_answer(fixture, "example.org", closed[i]);
        assert_false(fixture_passes(fixture, closed[i], 443));
        assert_non_null(strstr(fixture->last_report.text, "no name opens a private address"));
        fixture_allow(fixture, closed[i]);
        assert_true(fixture_passes(fixture, closed[i], 443));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(open); i++) {
        assert_false(fixture_passes(fixture, open[i], 443));
        fixture_answer(fixture, "example.org", open[i]);
        assert_true(fixture_passes(fixture, open[i], 443));
        assert_false(fixture_passes(fixture, open[i], 80));
    }
}

static void a_shared_address_keeps_the_ports_of_each_name(void **state)
{
    struct fixture *fixture = *state;
    char name[32];
    fixture_allow(fixture, "git.example:22");
    fixture_allow(fixture, "*.cdn.example:443");
    fixture_answer(fixture, "git.example", "192.0.2.1");
    for (unsigned i = 0; i < ANSWER_RECORDS_MAX + 1; i++) {
        snprintf(name, sizeof name, "n%u.cdn.example", i);
        fixture_answer(fixture, name, "192.0.2.1");
    }
    assert_true(fixture_passes(fixture, "192.0.2.1", 22));
    assert_true(fixture_passes(fixture, "192.0.2.1", 443));
    assert_false(fixture_passes(fixture, "192.0.2.1", 80));
    assert_non_null(strstr(fixture->last_report.text, name));
}

static void a_full_table_evicts_the_least_recently_used(void **state)
{
    struct fixture *fixture = *state;
    char address[32];
    fixture_allow(fixture, "example.org");
    for (unsigned i = 0; i <= ANSWER_RECORDS_MAX; i++) {
        snprintf(address, sizeof address, "2001:db8::%x", i);
        fixture_answer(fixture, "example.org", address);
        assert_true(fixture_passes(fixture, "2001:db8::", 80));
    }
    assert_false(fixture_passes(fixture, "2001:db8::1", 80));
    assert_true(fixture_passes(fixture, "2001:db8::2", 80));
}

static void an_address_lasts_a_day_from_its_last_use(void **state)
{
    struct fixture *fixture = *state;
    fixture_allow(fixture, "example.org");
    fixture_answer(fixture, "example.org", "192.0.2.1");
    fixture_answer(fixture, "example.org", "192.0.2.2");
    fixture->gateway.loop->now += ANSWER_RECORD_LIFETIME - 1;
    assert_true(fixture_passes(fixture, "192.0.2.1", 80));
    fixture->gateway.loop->now += 1;
    assert_true(fixture_passes(fixture, "192.0.2.1", 80));
    assert_false(fixture_passes(fixture, "192.0.2.2", 80));
}

static void the_suggested_rule_lets_the_flow_through(void **state)
{
    static const struct {
        enum flow_protocol protocol;
        const char *address;
        const char *suggestion;
    } cases[] = {
        {FLOW_TCP, "192.0.2.9", "192.0.2.9:80"},
        {FLOW_UDP, "2001:db8::9", "'[2001:db8::9]:80/udp'"},
        {FLOW_PING, "2001:db8::9", "2001:db8::9/ping"},
        {FLOW_TCP, "192.0.2.1", "example.org:80"},
        {FLOW_PING, "192.0.2.1", "example.org/ping"},
        {FLOW_TCP, "10.7.7.7", "10.7.7.7:80"},
    };
    struct fixture *fixture = *state;
    fixture_allow(fixture, "example.org:443");
    fixture_answer(fixture, "example.org", "192.0.2.1");
    fixture_answer(fixture, "example.org", "10.7.7.7");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_int_equal(fixture_try(fixture, cases[i].protocol, cases[i].address, 80),
                         -ECONNREFUSED);
        assert_int_equal(fixture_try(fixture, cases[i].protocol, cases[i].address, 80),
                         -ECONNREFUSED);
        assert_int_equal(fixture->report_count, i + 1);
        char *word = strrchr(fixture->last_report.text, ' ') + 1;
        assert_string_equal(word, cases[i].suggestion);
        fixture_allow(fixture, strtok(word, "'"));
        assert_int_equal(fixture_try(fixture, cases[i].protocol, cases[i].address, 80), 0);
    }
}

static void only_a_name_that_a_rule_can_express_is_suggested(void **state)
{
    static const char *const unfit[] = {"\\036\\040id\\041.example", "192.0.2.1", ".", "localhost"};
    struct fixture *fixture = *state;
    fixture_allow(fixture, "example.org");
    assert_false(policy_admit_lookup(&fixture->gateway, 0, "a.example", 1));
    assert_string_equal(fixture->last_report.text,
                        "refused to resolve a.example; to let it through, add --allow a.example");
    for (size_t i = 0; i < ARRAY_LENGTH(unfit); i++) {
        assert_false(policy_admit_lookup(&fixture->gateway, 0, unfit[i], 1));
        assert_null(strstr(fixture->last_report.text, "--allow"));
    }
}

static void the_number_of_hints_is_limited(void **state)
{
    struct fixture *fixture = *state;
    fixture_allow(fixture, "example.org");
    for (unsigned port = 1; port < 3 * HINTS_MAX; port++)
        assert_false(fixture_passes(fixture, "192.0.2.1", port));
    assert_int_equal(fixture->report_count, HINTS_MAX + 1);
    assert_non_null(strstr(fixture->last_report.text, "further refusals are not shown"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(without_rules_every_host_is_open),
        TEST(multicast_needs_udp_and_a_multicast_rule),
        TEST(the_loopback_is_closed_whatever_the_rules),
        TEST(a_host_port_opens_one_port_at_the_gateway),
        TEST(a_network_covers_its_own_family_only),
        TEST(a_name_opens_public_addresses_only),
        TEST(a_shared_address_keeps_the_ports_of_each_name),
        TEST(a_full_table_evicts_the_least_recently_used),
        TEST(an_address_lasts_a_day_from_its_last_use),
        TEST(the_suggested_rule_lets_the_flow_through),
        TEST(only_a_name_that_a_rule_can_express_is_suggested),
        TEST(the_number_of_hints_is_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
