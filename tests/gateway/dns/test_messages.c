/* Tests DNS queries and answers, which are written out byte by byte. */
#include <stdio.h>

#include <sheaf/host.h>

#include "gateway/dns/message.h"
#include "gateway/rules/domain_name.h"
#include "support/check.h"

/* A string literal, as a pointer and a length. */
#define BYTES(text) (const uint8_t *)(text), sizeof(text) - 1

#define HEADER(flags, answers, authorities, additionals) \
    "\022\064" flags "\0\1\0" answers "\0" authorities "\0" additionals
#define ASKING(additionals) HEADER("\1\0", "\0", "\0", additionals)
#define TELLING(answers, additionals) HEADER("\201\200", answers, "\0", additionals)
#define WWW "\3www\4test\0"
#define CDN "\3cdn\300\020"
#define OTHER "\5other\0"
#define ASKED "\300\014"
#define QUESTION WWW "\0\1\0\1"
#define RECORD(owner, type, length) owner "\0" type "\0\1\0\0\0\1\0" length
#define A(owner, last) RECORD(owner, "\1", "\4") "\300\0\2" last
#define CNAME(owner, length, target) RECORD(owner, "\5", length) target
#define OPT(size, ttl, length) "\0\0\051" size ttl "\0" length
#define PLAIN_OPT OPT("\4\320", "\0\0\0\0", "\0")

static struct dns_query parsed(const uint8_t *message, size_t length)
{
    struct dns_query query;
    assert_int_equal(dns_query_parse(message, length, false, &query), DNS_NO_ERROR);
    return query;
}

static void assert_bytes(const uint8_t *got, size_t got_length, const uint8_t *wanted,
                         size_t length)
{
    assert_int_equal(got_length, length);
    assert_memory_equal(got, wanted, length);
}

static void assert_code(const uint8_t *message, size_t length, int code)
{
    struct dns_query query;
    assert_int_equal(dns_query_parse(message, length, false, &query), code);
}

static void a_malformed_query_gets_its_rcode(void **state)
{
    (void)state;
    assert_code(BYTES("\0\0\0"), -1);
    assert_code(BYTES(TELLING("\0", "\0") QUESTION), -1);
    assert_code(BYTES(ASKING("\0")), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\0") WWW "\0\1\0"), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\0") ASKED "\0\1\0\1"), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\0") "\1\0\300\015\0\1\0\1"), DNS_FORMAT_ERROR);
    assert_code(BYTES("\0\0\1\0\0\2\0\0\0\0\0\0" QUESTION QUESTION), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\1") QUESTION), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\2") QUESTION PLAIN_OPT PLAIN_OPT), DNS_FORMAT_ERROR);
    assert_code(BYTES(ASKING("\1") QUESTION OPT("\4\0", "\0\1\0\0", "\0")), DNS_BAD_VERSION);
    assert_code(BYTES(HEADER("\050\0", "\0", "\0", "\0") QUESTION), DNS_NOT_IMPLEMENTED);
    assert_code(BYTES(ASKING("\0") WWW "\0\374\0\1"), DNS_NOT_IMPLEMENTED);
}

static void only_the_question_goes_upstream(void **state)
{
    uint8_t message[DNS_QUESTION_MESSAGE_MAX];
    const struct dns_query query =
        parsed(BYTES(ASKING("\2") "\3WwW\4teST\0\0\1\0\1" A(OTHER, "\1")
                         OPT("\377\377", "\0\0\200\1", "\6") "\0\012\0\2hi"
                                                             "trailing"));
    (void)state;
    assert_int_equal(query.reply_limit, 4096);
    assert_bytes(message, dns_query_write(&query, 0x1234, true, message),
                 BYTES(ASKING("\1") QUESTION OPT("\4\320", "\0\0\200\0", "\0")));
}

static void odd_bytes_of_a_name_are_escaped(void **state)
{
    char text[NAME_TEXT_SIZE];
    struct dns_query query = parsed(BYTES(ASKING("\0") "\7A.\0\033'\\\377\1*\0\0\1\0\1"));
    (void)state;
    dns_name_format(&query.name, text);
    assert_string_equal(text, "a\\046\\000\\027\\039\\092\\255.\\042");
    query = parsed(BYTES(ASKING("\0") "\0\0\2\0\1"));
    dns_name_format(&query.name, text);
    assert_string_equal(text, ".");
}

static void assert_addresses(const uint8_t *message, size_t length, const char *expected)
{
    static struct ip_address addresses[DNS_ADDRESSES_MAX];
    const struct dns_query query = parsed(BYTES(ASKING("\0") QUESTION));
    struct dns_answer answer;
    char all[256] = "";
    assert_true(dns_answer_parse(&query, message, length, &answer));
    const size_t count = dns_answer_addresses(&query, &answer, addresses);
    for (size_t i = 0; i < count; i++) {
        char text[SHEAF_ADDRESS_TEXT_SIZE];
        struct sheaf_address address;
        memcpy(address.bytes, addresses[i].bytes, sizeof address.bytes);
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s ",
                 sheaf_address_format(&address, text));
    }
    assert_string_equal(all, expected);
}

static void addresses_come_from_the_end_of_the_chain_alone(void **state)
{
    (void)state;
    assert_addresses(BYTES(TELLING("\3", "\1") QUESTION A(ASKED, "\1") A(OTHER, "\2")
                               A("\3WWW\4Test\0", "\3") A(ASKED, "\4")),
                     "192.0.2.1 192.0.2.3 ");
    assert_addresses(BYTES(TELLING("\4", "\0") QUESTION A(OTHER, "\2") CNAME(CDN, "\7", OTHER)
                               CNAME(ASKED, "\6", CDN) A(CDN, "\3")),
                     "192.0.2.2 ");
    assert_addresses(BYTES(TELLING("\2", "\0") QUESTION CNAME(CDN, "\7", OTHER) A(OTHER, "\2")),
                     "");
    assert_addresses(BYTES(TELLING("\2", "\0") QUESTION CNAME(ASKED, "\2", ASKED) A(ASKED, "\1")),
                     "");
    assert_addresses(BYTES(HEADER("\201\200", "\0", "\1", "\0") QUESTION A(ASKED, "\1")), "");
    assert_addresses(BYTES(HEADER("\201\203", "\1", "\0", "\0") QUESTION A(ASKED, "\1")), "");
    assert_addresses(BYTES(TELLING("\1", "\0") QUESTION RECORD(ASKED, "\1", "\3") "abc"), "");
}

static void hints_of_a_service_count_as_addresses(void **state)
{
#define HINTS \
    "\0\0\1\0\3\2h2\0\4\0\10\300\0\2\1\300\0\2\2\0\6\0\020\040\1\015\270\0\0\0\0\0\0\0\0\0\0\0\1"
    (void)state;
    assert_addresses(BYTES(TELLING("\1", "\0") QUESTION RECORD(ASKED, "\101", "\052") "\0\1" HINTS),
                     "192.0.2.1 192.0.2.2 2001:db8::1 ");
    assert_addresses(BYTES(TELLING("\1", "\0") QUESTION RECORD(ASKED, "\101", "\052") "\0\0" HINTS),
                     "");
}

static void a_malformed_answer_is_not_used(void **state)
{
    const struct dns_query query = parsed(BYTES(ASKING("\0") QUESTION));
    struct dns_answer answer;
    (void)state;
    assert_false(dns_answer_parse(&query, BYTES(ASKING("\0") QUESTION), &answer));
    assert_false(dns_answer_parse(&query, BYTES(TELLING("\0", "\0") OTHER "\0\1\0\1"), &answer));
    assert_false(dns_answer_parse(&query, BYTES(TELLING("\0", "\0") WWW "\0\2\0\1"), &answer));
    assert_false(
        dns_answer_parse(&query, BYTES(TELLING("\2", "\0") QUESTION A(ASKED, "\1")), &answer));
    assert_false(
        dns_answer_parse(&query, BYTES(TELLING("\1", "\0") QUESTION A("\300\032", "\1")), &answer));
}

static size_t reply_to(const struct dns_query *query, const uint8_t *message, size_t length,
                       uint8_t *reply)
{
    struct dns_answer answer;
    assert_true(dns_answer_parse(query, message, length, &answer));
    return dns_answer_write(query, &answer, reply);
}

static void the_reply_has_the_clients_id_case_and_edns(void **state)
{
#define COOKIE "\0\012\0\2hi"
#define STALE "\0\017\0\2\0\3"
#define SHOUTED "\3WWW\4test\0\0\1\0\1"
    static const char forwarder[] = "id\201\200\0\1\0\1\0\0\0\1" QUESTION A(ASKED, "\1")
        OPT("\2\0", "\0\0\0\0", "\014") COOKIE STALE;
    uint8_t reply[DNS_DATAGRAM_SIZE];
    struct dns_query query = parsed(BYTES(ASKING("\0") SHOUTED));
    (void)state;
    assert_bytes(reply, reply_to(&query, BYTES(forwarder), reply),
                 BYTES(TELLING("\1", "\0") SHOUTED A(ASKED, "\1")));
    query = parsed(BYTES(ASKING("\1") SHOUTED PLAIN_OPT));
    assert_bytes(
        reply, reply_to(&query, BYTES(forwarder), reply),
        BYTES(TELLING("\1", "\1") SHOUTED A(ASKED, "\1") OPT("\4\320", "\0\0\0\0", "\6") STALE));
}

static void a_long_reply_drops_its_additional_records_and_then_is_truncated(void **state)
{
    static const char forwarder[] = TELLING("\1", "\1") QUESTION A(ASKED, "\1") A(OTHER, "\2");
    uint8_t reply[DNS_DATAGRAM_SIZE];
    struct dns_query query = parsed(BYTES(ASKING("\0") QUESTION));
    (void)state;
    assert_int_equal(query.reply_limit, 512);
    query.reply_limit = sizeof forwarder - 1;
    assert_bytes(reply, reply_to(&query, BYTES(forwarder), reply), BYTES(forwarder));
    query.reply_limit--;
    const size_t length = reply_to(&query, BYTES(forwarder), reply);
    assert_bytes(reply, length, BYTES(TELLING("\1", "\0") QUESTION A(ASKED, "\1")));
    query.reply_limit = length - 1;
    assert_bytes(reply, reply_to(&query, BYTES(forwarder), reply),
                 BYTES(HEADER("\203\200", "\0", "\0", "\0") QUESTION));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_malformed_query_gets_its_rcode),
        cmocka_unit_test(only_the_question_goes_upstream),
        cmocka_unit_test(odd_bytes_of_a_name_are_escaped),
        cmocka_unit_test(addresses_come_from_the_end_of_the_chain_alone),
        cmocka_unit_test(hints_of_a_service_count_as_addresses),
        cmocka_unit_test(a_malformed_answer_is_not_used),
        cmocka_unit_test(the_reply_has_the_clients_id_case_and_edns),
        cmocka_unit_test(a_long_reply_drops_its_additional_records_and_then_is_truncated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
