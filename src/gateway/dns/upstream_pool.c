/*
 * A query gets a socket of its own, and so a fresh random port, while few are open. Under load the
 * newest sockets share the queries. New ones keep being opened, at such a pace that the old ones
 * have drained before there are too many, so ports change even while no query is ever answered.
 */
#include "gateway/dns/upstream_pool.h"

#include <errno.h>
#include <unistd.h>

#include "gateway/dns/upstream_socket.h"
#include "gateway/host/socket.h"

#define SHARED_SOCKETS 16
#define SOCKETS_MAX 32

int dns_transport_init(struct dns_transport *transport, struct gateway *gateway)
{
    *transport = (struct dns_transport){.gateway = gateway};
    resolv_conf_parse((char[]){""}, &transport->servers);
    for (size_t i = 0; i < SERVERS_MAX; i++) {
        list_init(&transport->pools[i][false].connections);
        list_init(&transport->pools[i][true].connections);
    }
    return table_init(&transport->requests, &gateway->memory);
}

void dns_transport_destroy(struct dns_transport *transport)
{
    table_destroy(&transport->requests);
}

static struct dns_connection *connection_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct dns_connection, node);
}

static bool wants_socket(const struct dns_transport *transport, const struct dns_pool *pool)
{
    if (pool->count < SHARED_SOCKETS)
        return true;
    const uint64_t pace = resolv_conf_total_timeout(&transport->servers) / SHARED_SOCKETS;
    return pool->count < SOCKETS_MAX &&
           sheaf_now() >= connection_of(list_last(&pool->connections))->opened + pace;
}

static bool is_exhaustion(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS ||
           error == -ENOSPC;
}

static int choose_connection(struct dns_transport *transport, const struct dns_request *request,
                             struct dns_connection **connection)
{
    const struct dns_pool *pool = &transport->pools[request->server][request->over_tcp];
    if (wants_socket(transport, pool)) {
        const int result =
            dns_connection_new(transport, request->server, request->over_tcp, connection);
        if (!is_exhaustion(result))
            return result;
        if (!pool->count) {
            gateway_report_exhaustion(transport->gateway, "a DNS query",
                                      result == -ENOBUFS ? -ENOMEM : result);
            return result;
        }
    }
    struct list_node *node = list_last(&pool->connections);
    const uint64_t random = gateway_random(transport->gateway);
    for (uint64_t steps = random % MIN(pool->count, SHARED_SOCKETS); steps; steps--)
        node = node->previous;
    *connection = connection_of(node);
    return 0;
}

int dns_request_send(struct dns_transport *transport, struct dns_request *request)
{
    struct dns_connection *connection = request->connection;
    if (connection && request->over_tcp)
        return 0;
    if (!connection) {
        const int result = choose_connection(transport, request, &connection);
        if (result < 0)
            return result;
        dns_connection_add(connection, request);
    }
    const int result = dns_connection_send(connection, request);
    if (result < 0)
        dns_request_cancel(request);
    return result;
}

void dns_request_cancel(struct dns_request *request)
{
    if (request->connection)
        dns_connection_remove(request->connection, request);
}

/* ---- A host that changes ---- */

/* While the host has no route at all, the old address may yet come back. */
static void check_source(struct dns_transport *transport, size_t server, bool over_tcp)
{
    const struct dns_pool *pool = &transport->pools[server][over_tcp];
    const int probe =
        pool->count ? dns_socket_open(transport->gateway, &transport->servers.list[server], false)
                    : -1;
    if (probe < 0)
        return;
    const struct sheaf_address source = host_socket_name(probe).address;
    close(probe);
    /* All leave the pool first, or the requests of one would move to the next. */
    struct dns_connection *stale[SOCKETS_MAX];
    size_t count = 0;
    LIST_EACH (node, &pool->connections) {
        const struct sheaf_address own = host_socket_name(connection_of(node)->fd).address;
        if (!address_equal(&own, &source))
            dns_connection_retire(stale[count++] = connection_of(node));
    }
    for (size_t i = 0; i < count; i++)
        dns_connection_fail(stale[i], -EAGAIN);
}

void dns_transport_check_sources(struct dns_transport *transport)
{
    for (size_t i = 0; i < transport->servers.count; i++) {
        check_source(transport, i, false);
        check_source(transport, i, true);
    }
}
