/* The command lines of perf and nc. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "iperf/iperf.h"
#include "netcat/netcat.h"
#include "support/check.h"

static struct perf_options perf;
static struct nc_options nc;
static struct sheaf_error error;

/* Parses "perf ..." or "nc ..." with one link added. A '_' stands for a space inside a word. */
static bool parse(const char *line)
{
    static char text[512];
    char *words[64] = {0};
    int count = 0;
    const int name = (int)strcspn(line, " ");
    snprintf(text, sizeof text, "%.*s --link tap:t%s", name, line, line + name);
    for (char *word = strtok(text, " "); word != NULL; word = strtok(NULL, " ")) {
        words[count++] = word;
        for (char *space = strchr(word, '_'); space != NULL; space = strchr(word, '_'))
            *space = ' ';
    }
    error = (struct sheaf_error){0};
    return line[0] == 'p' ? perf_parse(count, words, &perf, &error)
                          : nc_parse(count, words, &nc, &error);
}

static void perf_has_the_defaults_of_iperf3(void **state)
{
    (void)state;
    assert_true(parse("perf -c 192.0.2.1"));
    assert_int_equal(perf.endpoint.port, 5201);
    assert_int_equal(perf.interval, SECOND);
    assert_int_equal(perf.settings.duration, 10 * SECOND);
    assert_int_equal(perf.settings.block, 131072);
    assert_int_equal(perf.settings.rate, 0);
    assert_true(parse("perf -c 192.0.2.1 -u"));
    assert_int_equal(perf.settings.rate, 1048576);
}

static void perf_takes_long_names_and_suffixes(void **state)
{
    (void)state;
    assert_true(parse("perf --client=[2001:DB8::1] --bytes 1.5g --length _64_K\r --parallel 128 "
                      "--bitrate 2.5M/10 --congestion BBR --reverse --port 80 -i .5 --link tap:u"));
    assert_int_equal(perf.endpoint.address.bytes[15], 1);
    assert_int_equal(perf.endpoint.port, 80);
    assert_int_equal(perf.links.count, 2);
    assert_int_equal(perf.interval, SECOND / 2);
    assert_int_equal(perf.settings.bytes, 1610612736);
    assert_int_equal(perf.settings.duration, 0);
    assert_int_equal(perf.settings.block, 65536);
    assert_int_equal(perf.settings.streams, 128);
    assert_int_equal(perf.settings.rate, 2500000);
    assert_int_equal(perf.settings.burst, 10);
    assert_int_equal(perf.settings.congestion, SHEAF_BBR);
    assert_true(perf.settings.reverse);
}

static void nc_takes_a_host_only_where_it_needs_one(void **state)
{
    (void)state;
    assert_true(parse("nc -lu 53 -w 0.25"));
    assert_true(nc.listen && nc.udp);
    assert_int_equal(nc.endpoint.port, 53);
    assert_int_equal(nc.idle_limit, SECOND / 4);
    assert_true(parse("nc fe80::1 65535"));
    assert_int_equal(nc.endpoint.address.bytes[0], 0xfe);
    assert_false(nc.listen);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"perf", "either -s or -c"},
        {"perf -s -c ::1", "either -s or -c"},
        {"perf -s -R", "-R is the client's"},
        {"perf -s extra", "unexpected argument 'extra'"},
        {"perf -s -xJ", "unknown option '-x'"},
        {"perf -s --bidir", "unknown option '--bidir'"},
        {"perf -s --json=1", "'--json=1'"},
        {"perf -s -p", "no value for option '-p'"},
        {"perf -s -p 0", "1 to 65535"},
        {"perf -s -p 65536", "1 to 65535"},
        {"perf -s -p 0x50", "1 to 65535"},
        {"perf -s -i 0.01", "0.1 to 60"},
        {"perf -c example.org", "not a numeric address"},
        {"perf -c \033[2J\n", "'?[2J?'"},
        {"perf -c fe80::1%tap0", "has a zone"},
        {"perf -c fe80::1 --link tap:u", "single --link"},
        {"perf -c ::1 -1", "for a server"},
        {"perf -c ::1 -n 1M -t 1", "does not go with -t"},
        {"perf -s --raw", "--raw only sends"},
        {"perf -c ::1 --raw -R", "--raw only sends"},
        {"perf -c ::1 --raw -u", "--raw only sends"},
        {"perf -c ::1 --raw --verify", "--raw only sends"},
        {"perf -c ::1 -n 1e3", "-n cannot be"},
        {"perf -c ::1 -n 1.5", "-n cannot be"},
        {"perf -c ::1 -n 99999999T", "-n cannot be"},
        {"perf -c ::1 -t -1", "-t cannot be"},
        {"perf -c ::1 -t 1m", "-t cannot be"},
        {"perf -c ::1 -t nan", "-t cannot be"},
        {"perf -c ::1 -P 129", "1 to 128"},
        {"perf -c ::1 -l 1025K", "1 to 1M"},
        {"perf -c ::1 -l 64K -u", "16 to 65507"},
        {"perf -c ::1 -b 10MB", "-b cannot be"},
        {"perf -c ::1 -b 10M/0", "burst"},
        {"perf -c ::1 -C reno", "cubic or bbr"},
        {"nc 80", "give HOST PORT"},
        {"nc -l ::1 80 81", "give HOST PORT"},
        {"nc ::1 http", "1 to 65535"},
        {"nc ::1 80 -w 0", "-w cannot be"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        if (parse(cases[i][0]) || strstr(error.text, cases[i][1]) == NULL)
            fail_msg("%s: got \"%s\"", cases[i][0], error.text);
    }
}

static void links_have_a_limit(void **state)
{
    (void)state;
    struct link_specs links = {0};
    for (size_t i = 0; i < LINKS_MAX; i++)
        assert_true(link_specs_add(&links, "tap:t", &error));
    assert_false(link_specs_add(&links, "tap:t", &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(perf_has_the_defaults_of_iperf3),
        cmocka_unit_test(perf_takes_long_names_and_suffixes),
        cmocka_unit_test(nc_takes_a_host_only_where_it_needs_one),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(links_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
