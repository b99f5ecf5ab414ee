/* Tests the parsing of resolv.conf, as programs and people write it. */
#include <sheaf/host.h>

#include "gateway/dns/resolv_conf.h"
#include "support/check.h"

static void assert_server(const struct resolv_conf *servers, size_t index, const char *address)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    assert_true(index < servers->count);
    assert_string_equal(sheaf_address_format(&servers->list[index].address, text), address);
}

static void nothing_gives_the_defaults(void **state)
{
    struct resolv_conf servers;
    (void)state;
    resolv_conf_parse((char[]){"nameserver\nnameserver x\noptions\n;options rotate\n\n"}, &servers);
    assert_int_equal(servers.count, 1);
    assert_server(&servers, 0, "127.0.0.1");
    assert_int_equal(servers.timeout, 5);
    assert_int_equal(servers.attempts, 2);
    assert_false(servers.rotate || servers.over_tcp);
}

static void three_servers_count_and_options_follow_any_number(void **state)
{
    char text[] = "nameserver 0.0.0.0\r\nnameserver\t:: # here\nnameserver fe80::1%eth0\n"
                  "nameserver 192.0.2.1\noptions ndots:5 rotate\r\noptions\ttimeout:2 use-vc";
    struct resolv_conf servers;
    (void)state;
    resolv_conf_parse(text, &servers);
    assert_int_equal(servers.count, 3);
    assert_server(&servers, 0, "127.0.0.1");
    assert_server(&servers, 1, "::1");
    assert_string_equal(servers.list[2].zone, "eth0");
    assert_int_equal(servers.timeout, 2);
    assert_true(servers.rotate && servers.over_tcp);
}

static void numbers_are_kept_in_bounds(void **state)
{
    struct resolv_conf servers;
    (void)state;
    resolv_conf_parse((char[]){"options timeout:99999999999999999999 attempts:9 timeout"},
                      &servers);
    assert_int_equal(servers.timeout, 30);
    assert_int_equal(servers.attempts, 5);
    resolv_conf_parse((char[]){"options timeout:-1 attempts:"}, &servers);
    assert_int_equal(servers.timeout, 1);
    assert_int_equal(servers.attempts, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_gives_the_defaults),
        cmocka_unit_test(three_servers_count_and_options_follow_any_number),
        cmocka_unit_test(numbers_are_kept_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
