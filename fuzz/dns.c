/*
 * DNS messages. The input is a length byte, a guest's query that long, and upstream's answer, which
 * is given the query's question. Whatever the gateway writes must parse, and keep its meaning.
 */
#include <stdlib.h>

#include "base/util.h"
#include "gateway/dns/message.h"
#include "gateway/rules/domain_name.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void check_query(const struct dns_query *query)
{
    uint8_t message[DNS_QUESTION_MESSAGE_MAX];
    char text[NAME_TEXT_SIZE];
    struct dns_query forwarded;
    struct dns_answer blocked;
    dns_name_format(&query->name, text);
    for (const char *at = text; *at; at++)
        require(name_takes_unescaped(*at) || *at == '.' || *at == '\\');
    const size_t length = dns_query_write(query, 1, query->has_edns, message);
    require(dns_query_parse(message, length, false, &forwarded) == DNS_NO_ERROR);
    require(dns_name_equal(&forwarded.name, &query->name));
    require(dns_answer_parse(query, message, dns_query_block(query, message), &blocked));
    require(blocked.code == DNS_NO_SUCH_NAME && blocked.has_edns == query->has_edns);
}

static void check_answer(const struct dns_query *query, const uint8_t *message, size_t length)
{
    static struct ip_address addresses[DNS_ADDRESSES_MAX];
    struct dns_answer answer;
    struct dns_answer passed_on;
    const bool is_for_query = dns_answer_is_for(query, message, length);
    if (!dns_answer_parse(query, message, length, &answer))
        return;
    require(is_for_query);
    require(dns_answer_addresses(query, &answer, addresses) <= length / IPV4_ADDRESS_SIZE);
    uint8_t *reply = malloc(query->reply_limit);
    const size_t reply_length = dns_answer_write(query, &answer, reply);
    require(reply_length <= query->reply_limit);
    require(dns_answer_parse(query, reply, reply_length, &passed_on));
    require(passed_on.has_edns == query->has_edns);
    require(passed_on.code == answer.code || (answer.code > DNS_CODE && !query->has_edns));
    free(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dns_query query;
    uint8_t failure[DNS_QUESTION_MESSAGE_MAX];
    if (size == 0)
        return 0;
    /* The highest length gives the query all of the input. */
    const size_t query_length = data[0] == UINT8_MAX ? size - 1 : MIN(data[0], size - 1);
    const int code = dns_query_parse(data + 1, query_length, size % 2, &query);
    if (code > 0)
        require(dns_query_fail(&query, code, failure) <= query.reply_limit);
    if (code != DNS_NO_ERROR)
        return 0;
    check_query(&query);

    const uint8_t *rest = data + 1 + query_length;
    const size_t rest_length = size - 1 - query_length;
    if (rest_length < DNS_HEADER_SIZE)
        return 0;
    uint8_t *answer = malloc(rest_length + query.question_length);
    memcpy(answer, rest, DNS_HEADER_SIZE);
    memcpy(answer + DNS_HEADER_SIZE, query.question, query.question_length);
    memcpy(answer + DNS_HEADER_SIZE + query.question_length, rest + DNS_HEADER_SIZE,
           rest_length - DNS_HEADER_SIZE);
    check_answer(&query, answer, rest_length + query.question_length);
    check_answer(&query, rest, rest_length);
    free(answer);
    return 0;
}
