/*
 * Sends one query to the host's resolvers, with retries, until one answers or time runs out.
 * Resolvers are asked in turn, and a late answer to an earlier attempt still counts.
 */
#include "gateway/dns/upstream_pool.h"

#include <errno.h>

#define FIRST_INTERVAL_MAX SECOND
#define BURST_SIZE 64
#define EARLY_INTERVAL (100 * MILLISECOND)

/* A resolver may close a shared connection after a single answer, and the next one too. */
#define SOCKET_CHANGES_MAX 16

void dns_exchange_stop(struct dns_exchange *exchange)
{
    gateway_disarm(exchange->pool->gateway, &exchange->timer);
    for (size_t i = 0; i < SERVERS_MAX; i++)
        dns_request_cancel(&exchange->requests[i]);
}

static void conclude(struct dns_exchange *exchange, const struct dns_answer *answer)
{
    dns_exchange_stop(exchange);
    exchange->finish(exchange, answer);
}

/*
 * A guest sees one resolver where the host has several, and may wait for it only `timeout`: all are
 * asked within that time. The interval doubles after each round.
 */
static uint64_t interval(const struct upstream_pool *pool, unsigned attempt)
{
    const struct resolv_conf *servers = &pool->servers;
    const uint64_t first = MIN(servers->timeout * SECOND / servers->count, FIRST_INTERVAL_MAX);
    const uint64_t plain = first << attempt / servers->count;
    if (attempt + 1 < servers->count || pool->requests.count < BURST_SIZE)
        return plain;
    /* Without jitter, a burst that overflowed a resolver would lose the same queries each time. */
    return plain / 4 * 3 + gateway_random(pool->gateway) % plain;
}

static void ask_next(struct dns_exchange *exchange)
{
    struct upstream_pool *pool = exchange->pool;
    const struct resolv_conf *servers = &pool->servers;
    while (exchange->failed != (1U << servers->count) - 1) {
        const unsigned attempt = exchange->attempts_made++;
        const size_t server = (exchange->first + attempt) % servers->count;
        if (exchange->failed >> server & 1 ||
            dns_request_send(pool, &exchange->requests[server]) < 0) {
            exchange->failed |= 1U << server;
            continue;
        }
        /* The flood may have filled the resolver's socket, so this attempt is repeated soon. */
        const bool repeats_early = exchange->is_outside_flood && pool->requests.count >= BURST_SIZE;
        exchange->is_outside_flood = false;
        exchange->attempts_made -= repeats_early;
        const uint64_t next =
            sheaf_now() + (repeats_early ? EARLY_INTERVAL : interval(pool, attempt));
        /* The fractions of a round may add up to just less than the whole time. */
        loop_arm_timer(pool->gateway->loop, &exchange->timer,
                       next + MILLISECOND < exchange->deadline ? next : exchange->deadline);
        return;
    }
    conclude(exchange, NULL);
}

static void time_out(struct timer *timer)
{
    struct dns_exchange *exchange = CONTAINER_OF(timer, struct dns_exchange, timer);
    if (timer->deadline == exchange->deadline)
        conclude(exchange, NULL);
    else
        ask_next(exchange);
}

/* Changes the request to TCP or to plain DNS, if the answer calls for that. */
static bool adapt(struct dns_request *request, unsigned flags)
{
    if (flags & DNS_TRUNCATED && !request->over_tcp) {
        request->over_tcp = true;
        return true;
    }
    /* RFC 6891, section 7. */
    if ((flags & DNS_CODE) == DNS_FORMAT_ERROR && !request->without_edns) {
        request->without_edns = true;
        return true;
    }
    return false;
}

/* A sole resolver's failure is passed on as it is. With several, the next one is asked. */
static bool is_final(const struct resolv_conf *servers, const struct dns_answer *answer)
{
    return servers->count == 1 ||
           (answer->code != DNS_SERVER_FAILURE && answer->code != DNS_NOT_IMPLEMENTED &&
            answer->code != DNS_REFUSED);
}

static void answered(struct dns_request *request, int error, const uint8_t *message, size_t length)
{
    struct dns_exchange *exchange =
        CONTAINER_OF(request - request->server, struct dns_exchange, requests);
    struct dns_answer answer;
    const bool asks_again =
        message ? adapt(request, load16(message + DNS_FLAGS))
                : error == -EAGAIN && exchange->socket_changes++ < SOCKET_CHANGES_MAX;
    if (asks_again && dns_request_send(exchange->pool, request) == 0)
        return;
    if (!asks_again && message && dns_answer_parse(&exchange->query, message, length, &answer) &&
        is_final(&exchange->pool->servers, &answer)) {
        conclude(exchange, &answer);
        return;
    }
    exchange->failed |= 1U << request->server;
    ask_next(exchange);
}

void dns_exchange_start(struct dns_exchange *exchange)
{
    const struct resolv_conf *servers = &exchange->pool->servers;
    exchange->timer.fire = time_out;
    exchange->deadline = sheaf_now() + resolv_conf_total_timeout(servers);
    exchange->first = servers->rotate ? exchange->pool->exchanges++ : 0;
    exchange->attempts_made = exchange->failed = exchange->socket_changes = 0;
    for (uint8_t i = 0; i < SERVERS_MAX; i++)
        exchange->requests[i] = (struct dns_request){.finish = answered,
                                                     .query = &exchange->query,
                                                     .server = i,
                                                     .over_tcp = servers->over_tcp};
    ask_next(exchange);
}
