/* Tests the parsing of rules and rules files, as people type them. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/prng.h"
#include "gateway/policy/fixture.h"
#include "gateway/rules/parser.h"
#include "gateway/rules/rules.h"

#define TCP (1U << FLOW_TCP)
#define UDP (1U << FLOW_UDP)
#define PING (1U << FLOW_PING)

static void describe(const struct rule *rule, char *text, size_t size)
{
    char network[SHEAF_ADDRESS_TEXT_SIZE];
    struct sheaf_address address;
    memcpy(address.bytes, rule->network.bytes, sizeof address.bytes);
    int length = rule->name[0]
                     ? snprintf(text, size, "%s", rule->name)
                     : snprintf(text, size, "%s/%u", sheaf_address_format(&address, network),
                                rule->prefix_length);
    for (size_t i = 0; i < rule->range_count; i++)
        length += snprintf(text + length, size - (size_t)length, " %u-%u", rule->ranges[i].first,
                           rule->ranges[i].last);
}

static void every_form_reads_as_meant(void **state)
{
    static const struct {
        const char *text;
        const char *meaning;
        unsigned protocols;
    } cases[] = {
        {"example.org", "example.org 0-65535", TCP | UDP | PING},
        {" \tExample.ORG. : 443\r", "example.org 443-443", TCP | UDP},
        {"*.example.org:80, 443 ,8000 - 8099/TCP", "*.example.org 80-80 443-443 8000-8099", TCP},
        {"*:123/udp", "* 123-123", UDP},
        {"_srv.3com.xn--p1ai/ping", "_srv.3com.xn--p1ai 0-65535", PING},
        {"192.0.2.1/ICMP", "192.0.2.1/128 0-65535", PING},
        {"192.0.2.0/24:53/udp", "192.0.2.0/120 53-53", UDP},
        {"0.0.0.0/0:443", "0.0.0.0/96 443-443", TCP | UDP},
        {"::/0", "::/0 0-65535", TCP | UDP | PING},
        {"2001:DB8::1/udp", "2001:db8::1/128 0-65535", UDP},
        {"[2001:db8::1]:443", "2001:db8::1/128 443-443", TCP | UDP},
        {"[2001:db8::/32]:443", "2001:db8::/32 443-443", TCP | UDP},
        {"[2001:db8::]/32:443/tcp", "2001:db8::/32 443-443", TCP},
        {"2001:db8::/32:443", "2001:db8::/32 443-443", TCP | UDP},
        {"::ffff:10.0.0.0/104", "10.0.0.0/104 0-65535", TCP | UDP | PING},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct rule rule;
        struct sheaf_error error;
        char meaning[512];
        if (rule_parse(cases[i].text, &rule, &error) < 0)
            fail_msg("%s", error.text);
        describe(&rule, meaning, sizeof meaning);
        assert_string_equal(meaning, cases[i].meaning);
        assert_int_equal(rule.protocols, cases[i].protocols);
    }
}

static void a_bad_rule_is_explained(void **state)
{
    static const char *const cases[][2] = {
        {"", "write NAME"},
        {":443", "write NAME"},
        {"a..b", "write NAME"},
        {"a.example\n.org", "one destination"},
        {"https://user@Example.org/path?x", "write example.org:443"},
        {"http://example.org:8080/", "write example.org:8080"},
        {"http://[2001:db8::1]", "write [2001:db8::1]:80"},
        {"example.org/index.html", "leave any path out"},
        {"example.org/", "write example.org"},
        {"example.org:443/sctp", "/tcp, /udp or /ping"},
        {"192.0.2.77/24", "write 192.0.2.0/24 for the network or 192.0.2.77 for one host"},
        {"2001:db8::1/32", "write 2001:db8::/32"},
        {"10.0.2.2", "guest's own network"},
        {"10.0.2.0/24:80", "guest's own network"},
        {"[fd00::2]:80", "--host-port"},
        {"fe80::1", "never passed on"},
        {"fe80::/10", "never passed on"},
        {"64:ff9b::224.0.0.251", "never passed on"},
        {"192.0.2.0/33", "0 to 32"},
        {"192.0.2.0/255.255.255.0", "0 to 32"},
        {"192.0.2", "not an address"},
        {"192.0.2.*", "192.0.2.0/24"},
        {"192.0.2.1-9", "192.0.2.0/24"},
        {"192.0.2.010", "not an address"},
        {"2001:db8::1:44300", "[2001:db8::1]:443"},
        {"[2001:db8::1:443", "brackets"},
        {"[2001:db8::1]443", "brackets"},
        {"b\303\274cher.example", "idn2"},
        {".example.org", "*.example.org"},
        {"a.*.example.org", "*.example.org"},
        {"a.example,b.example", "one destination"},
        {"example.org 443", "NAME:PORTS"},
        {"example.org:", "1 to 65535"},
        {"example.org:0", "1 to 65535"},
        {"example.org:65536", "1 to 65535"},
        {"example.org:4294967376", "1 to 65535"},
        {"example.org:90-80", "8000-8099"},
        {"example.org:80 443", "80,443"},
        {"example.org:https", "numbers"},
        {"example.org:1/ping", "no ports"},
        {"localhost:5432", "--host-port"},
        {"127.0.0.0/8", "--host-port"},
        {"[::1]:80", "--host-port"},
    };
    const struct network network = network_default();
    struct rules *rules = rules_new();
    (void)state;
    rules_exclude(rules, &network.subnets[FAMILY_IPV4]);
    rules_exclude(rules, &network.subnets[FAMILY_IPV6]);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct sheaf_error error;
        if (rules_allow(rules, cases[i][0], &error) != -EINVAL)
            fail_msg("%s was accepted", cases[i][0]);
        if (!strstr(error.text, cases[i][1]) || strchr(error.text, '\n'))
            fail_msg("wanted '%s' on one line, got: %s", cases[i][1], error.text);
    }
    rules_free(rules);
}

static void a_wildcard_covers_every_depth_but_not_its_suffix(void **state)
{
    struct fixture *fixture = fixture_new(-1);
    (void)state;
    fixture_allow(fixture, "*.example.org:443");
    fixture_allow(fixture, "a.example.org:80");
    assert_true(rules_match_name(fixture->rules, "x.y.example.org", FLOW_TCP, 443));
    assert_true(rules_match_name(fixture->rules, "a.example.org", FLOW_TCP, 443));
    assert_true(rules_match_name(fixture->rules, "a.example.org", FLOW_TCP, 80));
    assert_false(rules_match_name(fixture->rules, "b.a.example.org", FLOW_TCP, 80));
    static const char *const others[] = {"example.org",
                                         "badexample.org",
                                         "a.example.org.net",
                                         "a\\046example.org",
                                         "\\042.example.org",
                                         "a\\000.example.org",
                                         "."};
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        assert_int_equal(rules_port_digest(fixture->rules, others[i]), 0);
    fixture_allow(fixture, "*:22");
    assert_true(rules_match_name(fixture->rules, "org", FLOW_TCP, 22));
    assert_true(rules_match_name(fixture->rules, "a.example.org", FLOW_TCP, 22));
    fixture_free(fixture);
}

static void port_sets_agree_with_a_bitmap(void **state)
{
    enum {
        SPAN = 200
    };
    struct prng prng = {1};
    (void)state;
    for (unsigned round = 0; round < 200; round++) {
        const unsigned base = round % 2 ? 0 : UINT16_MAX + 1 - SPAN;
        struct port_set set = {0};
        bool model[SPAN] = {0};
        for (unsigned step = 0; step < 30; step++) {
            const unsigned first = (unsigned)prng_below(&prng, SPAN);
            const unsigned end = first + (unsigned)prng_below(&prng, step + 1);
            const unsigned last = MIN(end, SPAN - 1);
            memset(model + first, true, last + 1 - first);
            assert_int_equal(port_set_add(&set, (struct port_range){base + first, base + last}), 0);
            for (unsigned port = 0; port < SPAN; port++)
                assert_int_equal(port_set_contains(&set, base + port), model[port]);
        }
        port_set_destroy(&set);
    }
}

static void a_hundred_thousand_rules_each_keep_their_meaning(void **state)
{
    enum {
        EACH_KIND = 50000
    };
    struct fixture *fixture = fixture_new(-1);
    char text[64];
    (void)state;
    for (unsigned i = 1; i <= EACH_KIND; i++) {
        snprintf(text, sizeof text, "*.n%u.example:%u", i, i);
        fixture_allow(fixture, text);
        snprintf(text, sizeof text, "[2001:db8:%x::/%u]:%u", i, 48 + i % 81, i);
        fixture_allow(fixture, text);
    }
    for (unsigned i = 1; i <= EACH_KIND; i += 97) {
        snprintf(text, sizeof text, "a.n%u.example", i);
        assert_true(rules_match_name(fixture->rules, text, FLOW_TCP, i));
        assert_false(rules_match_name(fixture->rules, text, FLOW_TCP, i + 1));
        snprintf(text, sizeof text, "2001:db8:%x::", i);
        assert_true(fixture_passes(fixture, text, i));
        assert_false(fixture_passes(fixture, text, i + 1));
    }
    fixture_free(fixture);
}

static int allow_bytes(struct fixture *fixture, const char *bytes, size_t length,
                       struct sheaf_error *error)
{
    char path[32];
    const int fd = memfd_create("rules", 0);
    assert_int_equal(write(fd, bytes, length), length);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int result = rules_allow_file(fixture->rules, path, error);
    close(fd);
    return result;
}

static void a_file_reads_the_same_however_it_was_saved(void **state)
{
    static const char *const files[] = {
        "a.example:443\n192.0.2.0/24\n",
        "a.example:443\n192.0.2.0/24",
        "\357\273\277A.Example:443\r\n\r\n192.0.2.0/24\r\n",
        "\357\273\277# b.example\n\357\273\277a.example:443\n192.0.2.0/24\n",
        "# caf\351\ra.example:443\r192.0.2.0/24\r",
        "\n \t\n  a.example.:443  # b.example\n\t192.0.2.0/24#\n#b.example",
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        struct fixture *fixture = fixture_new(-1);
        struct sheaf_error error;
        assert_int_equal(allow_bytes(fixture, files[i], strlen(files[i]), &error), 0);
        assert_true(rules_match_name(fixture->rules, "a.example", FLOW_TCP, 443));
        assert_int_equal(rules_port_digest(fixture->rules, "b.example"), 0);
        assert_true(fixture_passes(fixture, "192.0.2.255", 1));
        fixture_free(fixture);
    }
}

static void a_bad_file_is_named_with_its_line(void **state)
{
    static const char bad[] = "# rules\r\n\r\na.example\r\nb.example:http\r\n";
    static const char wide[] = "a\0b\0\n\0";
    char long_line[3 * RULE_TEXT_MAX];
    struct fixture *fixture = fixture_new(-1);
    struct sheaf_error error;
    (void)state;
    assert_int_equal(allow_bytes(fixture, "", 0, &error), 0);
    assert_false(fixture_passes(fixture, "192.0.2.1", 80));
    assert_int_equal(allow_bytes(fixture, bad, strlen(bad), &error), -EINVAL);
    assert_non_null(strstr(error.text, ":4: bad rule 'b.example:http'"));
    assert_int_equal(allow_bytes(fixture, wide, sizeof wide - 1, &error), -EINVAL);
    assert_non_null(strstr(error.text, "UTF-8"));
    memset(long_line, ' ', sizeof long_line);
    long_line[0] = 'a';
    assert_int_equal(allow_bytes(fixture, long_line, sizeof long_line, &error), -EINVAL);
    assert_non_null(strstr(error.text, "longer than"));
    long_line[1] = '#';
    assert_int_equal(allow_bytes(fixture, long_line, sizeof long_line, &error), 0);
    assert_int_equal(rules_allow_file(fixture->rules, "/", &error), -EISDIR);
    assert_int_equal(rules_allow_file(fixture->rules, "", &error), -ENOENT);
    fixture_free(fixture);
}

static void a_byte_order_mark_takes_no_room_from_a_rule(void **state)
{
    static const char start[] = "\357\273\277192.0.2.1:";
    const int longest = RULE_TEXT_MAX - (int)strlen("192.0.2.1:");
    char line[2 * RULE_TEXT_MAX];
    struct fixture *fixture = fixture_new(-1);
    struct sheaf_error error;
    (void)state;
    snprintf(line, sizeof line, "%s%*s", start, longest + 1, "8080");
    assert_int_equal(allow_bytes(fixture, line, strlen(line), &error), -EINVAL);
    snprintf(line, sizeof line, "%s%*s", start, longest, "8080");
    assert_int_equal(allow_bytes(fixture, line, strlen(line), &error), 0);
    assert_true(fixture_passes(fixture, "192.0.2.1", 8080));
    assert_false(fixture_passes(fixture, "192.0.2.1", 80));
    fixture_free(fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_reads_as_meant),
        cmocka_unit_test(a_bad_rule_is_explained),
        cmocka_unit_test(a_wildcard_covers_every_depth_but_not_its_suffix),
        cmocka_unit_test(port_sets_agree_with_a_bitmap),
        cmocka_unit_test(a_hundred_thousand_rules_each_keep_their_meaning),
        cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(a_bad_file_is_named_with_its_line),
        cmocka_unit_test(a_byte_order_mark_takes_no_room_from_a_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
