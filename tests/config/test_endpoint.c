/* Endpoints as text, and as socket addresses that the C library reads and writes. */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

#include <sheaf/host.h>

#include "base/util.h"
#include "support/check.h"

#define LONGEST "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff%65535]:65535"

static struct sheaf_endpoint parse(const char *text)
{
    struct sheaf_endpoint endpoint;
    assert_int_equal(sheaf_endpoint_parse(text, &endpoint), 0);
    return endpoint;
}

static void text_reads_back_in_its_plain_form(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"192.0.2.1:80", "192.0.2.1:80"},
        {"0.0.0.0:0", "0.0.0.0:0"},
        {"[2001:DB8:0::1]:0443", "[2001:db8::1]:443"},
        {"[::ffff:192.0.2.1]:80", "192.0.2.1:80"},
        {"[fe80::1%2]:80", "[fe80::1%2]:80"},
        {":7000", "[::]:7000"},
        {"7000", "[::]:7000"},
        {LONGEST, LONGEST},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char text[SHEAF_ENDPOINT_TEXT_SIZE];
        const struct sheaf_endpoint endpoint = parse(cases[i][0]);
        assert_string_equal(sheaf_endpoint_format(&endpoint, text), cases[i][1]);
        assert_int_equal(sheaf_address_is_ipv4(&endpoint.address), text[0] != '[');
    }
}

static void other_text_is_refused_and_changes_nothing(void **state)
{
    (void)state;
    char too_long[200] = {[196] = ':', '1'};
    memset(too_long, '1', 196);
    const char *const cases[] = {
        "",
        ":",
        "192.0.2.1",
        "192.0.2.1:",
        "192.0.2.1:65536",
        ":4294967376",
        ":-1",
        ":+1",
        ":80 ",
        "::1:80",
        "[::1]",
        "[::1:80",
        "[:80",
        "[]:80",
        "[192.0.2.1]:80",
        "192.0.2.1%1:80",
        "[fe80::1%]:80",
        "[fe80::1%eth0]:80",
        "[fe80::1%65536]:80",
        "localhost:80",
        too_long,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct sheaf_endpoint endpoint = {.port = 9};
        assert_int_equal(sheaf_endpoint_parse(cases[i], &endpoint), -EINVAL);
        assert_int_equal(endpoint.port, 9);
    }
}

static void check_against_libc(const char *host, const char *text)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    const struct sheaf_endpoint expected = parse(text);
    struct addrinfo *theirs = NULL;
    struct sheaf_endpoint endpoint;
    struct sockaddr_storage room;
    struct sockaddr *ours = (struct sockaddr *)&room;
    assert_int_equal(getaddrinfo(host, "258", &hints, &theirs), 0);
    const socklen_t length = theirs->ai_addrlen;
    assert_int_equal(sheaf_endpoint_from_sockaddr(theirs->ai_addr, length - 1, &endpoint), -EINVAL);
    assert_int_equal(sheaf_endpoint_from_sockaddr(theirs->ai_addr, length, &endpoint), 0);
    assert_memory_equal(&endpoint, &expected, sizeof endpoint);
    endpoint.link = 3;
    assert_int_equal(sheaf_endpoint_to_sockaddr(&endpoint, ours, length - 1), -ENOSPC);
    assert_int_equal(sheaf_endpoint_to_sockaddr(&endpoint, ours, sizeof room), length);
    assert_memory_equal(ours, theirs->ai_addr, length);
    freeaddrinfo(theirs);
}

static void socket_addresses_are_those_of_libc(void **state)
{
    (void)state;
    check_against_libc("192.0.2.1", "192.0.2.1:258");
    check_against_libc("fe80::1", "[fe80::1]:258");
    struct sheaf_endpoint endpoint;
    const struct sockaddr other = {.sa_family = AF_UNIX};
    assert_int_equal(sheaf_endpoint_from_sockaddr(&other, sizeof other, &endpoint), -EAFNOSUPPORT);
    assert_int_equal(sheaf_endpoint_from_sockaddr(&other, 1, &endpoint), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_reads_back_in_its_plain_form),
        cmocka_unit_test(other_text_is_refused_and_changes_nothing),
        cmocka_unit_test(socket_addresses_are_those_of_libc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
