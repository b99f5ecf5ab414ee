/* Tests the parsing of port mappings and API requests. */
#include <errno.h>
#include <stdio.h>

#include "gateway/ports/port_table.h"
#include "support/check.h"

#define ADD(arguments) "{\"execute\":\"add_hostfwd\",\"arguments\":{" arguments "}}"
#define PORTS "\"host_port\":8080,\"guest_port\":80"

struct example {
    const char *text;
    const char *outcome; /* the mapping as describe() gives it, or words of the error */
};

static struct sheaf_error error;

/* A plus for each guest before the one that it forwards to. */
static const char *describe(const struct port_mapping *mapping)
{
    static char text[128];
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    snprintf(text, sizeof text, "%s %s %u>%u x%u%.*s", mapping->udp ? "udp" : "tcp",
             mapping->on_loopback ? "loopback" : sheaf_address_format(&mapping->address, address),
             mapping->host_port, mapping->guest_port, mapping->count, mapping->guest_number, "+++");
    return text;
}

static int parse(const char *text, size_t length, struct request *request)
{
    const struct network network = network_default();
    return request_parse(text, length, &network, API_DIALECT_SHEAF, request, &error);
}

static int parse_mapping(const char *text, struct port_mapping *mapping)
{
    const struct network network = network_default();
    return mapping_parse(text, &network, mapping, &error);
}

static void check_error(int result, const struct example *example)
{
    if (result != -EINVAL || !strstr(error.text, example->outcome) || !strstr(error.text, "; "))
        fail_msg("'%s' gave %d: %s", example->text, result, error.text);
}

static void mappings_are_read(void **state)
{
    static const struct example examples[] = {
        {"8080:80", "tcp loopback 8080>80 x1"},
        {" 8080 : 80 / UDP\r\n", "udp loopback 8080>80 x1"},
        {"LocalHost:1:65535/tcp", "tcp loopback 1>65535 x1"},
        {"8080:10.0.2.101:80", "tcp loopback 8080>80 x1+"},
        {"[::]:1-2: 10.0.2.103 :3-4/udp", "udp :: 1>3 x2+++"},
        {"0.0.0.0:53:53/udp", "udp 0.0.0.0 53>53 x1"},
        {"[::]:8000-8009:80-89", "tcp :: 8000>80 x10"},
        {"[2001:DB8::1]:1-65535:1-65535", "tcp 2001:db8::1 1>1 x65535"},
        {"[::ffff:192.0.2.1]:1:2", "tcp 192.0.2.1 1>2 x1"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(examples); i++) {
        struct port_mapping mapping;
        assert_int_equal(parse_mapping(examples[i].text, &mapping), 0);
        assert_string_equal(describe(&mapping), examples[i].outcome);
    }
}

static void wrong_mappings_are_explained(void **state)
{
    static const struct example examples[] = {
        {"", "two ports"},
        {"8080", "two ports"},
        {"0:80", "port is wrong"},
        {"80:65536", "port is wrong"},
        {"-1:80", "port is wrong"},
        {"+1:80", "port is wrong"},
        {"80:", "port is wrong"},
        {"9-8:9-8", "port is wrong"},
        {"127.0.0.1:80", "port is wrong"},
        {"8000-8009:80", "differ in length"},
        {"8080:10.0.2.99:80", "no guest"},
        {"8080:10.0.2.228:80", "no guest"},
        {"8080:[fd00::101]:80", "IPv4 address"},
        {"80:80/sctp", "protocol"},
        {"::1:8080:80", "brackets"},
        {"[::1:8080:80", "not numeric"},
        {"[]:8080:80", "not numeric"},
        {"example.org:8080:80", "not numeric"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(examples); i++) {
        struct port_mapping mapping;
        check_error(parse_mapping(examples[i].text, &mapping), &examples[i]);
    }
}

static void requests_are_read_once_they_are_whole(void **state)
{
    static const struct example examples[] = {
        {ADD(PORTS), "tcp loopback 8080>80 x1"},
        {ADD(PORTS ",\"guest_addr\":\"fd00::102\""), "tcp loopback 8080>80 x1++"},
        {ADD(PORTS ",\"proto\":\"udp\",\"host_addr\":\"::\"\n"), "udp :: 8080>80 x1"},
        {ADD(PORTS ",\"host_addr\":\"\",\"guest_addr\":\"10.0.2.100\""), "tcp loopback 8080>80 x1"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(examples); i++) {
        struct request request;
        const size_t whole = strlen(examples[i].text);
        for (size_t length = 0; length < whole; length++)
            assert_int_equal(parse(examples[i].text, length, &request), -EAGAIN);
        assert_int_equal(parse(examples[i].text, whole, &request), 0);
        assert_int_equal(request.verb, REQUEST_ADD);
        assert_string_equal(describe(&request.mapping), examples[i].outcome);
    }
}

static void wrong_requests_are_explained(void **state)
{
    static const struct example examples[] = {
        {"nonsense\n", "not JSON"},
        {"[]", "execute cannot"},
        {"{\"execute\":1}", "execute cannot"},
        {"{\"execute\":\"add_hostfwd\"}", "wrong arguments"},
        {"{\"execute\":\"remove_hostfwd\",\"arguments\":{\"id\":\"1\"}}", "number id"},
        {ADD("\"host_port\":8080"), "guest_port"},
        {ADD("\"host_port\":65616,\"guest_port\":80"), "port is wrong"},
        {ADD("\"host_port\":0,\"guest_port\":80"), "port is wrong"},
        {ADD(PORTS ",\"hostaddr\":\"0.0.0.0\""), "hostaddr"},
        {ADD(PORTS ",\"proto\":\"sctp\""), "proto cannot"},
        {ADD(PORTS ",\"host_addr\":\"example.org\""), "host_addr cannot"},
        {ADD(PORTS ",\"guest_addr\":\"10.0.2.3\""), "no guest's"},
        {ADD(PORTS "," PORTS) "\n", "duplicate"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(examples); i++) {
        struct request request;
        check_error(parse(examples[i].text, strlen(examples[i].text), &request), &examples[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mappings_are_read),
        cmocka_unit_test(wrong_mappings_are_explained),
        cmocka_unit_test(requests_are_read_once_they_are_whole),
        cmocka_unit_test(wrong_requests_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
