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

int upstream_pool_init(struct upstream_pool *pool, struct gateway *gateway)
{
    *pool = (struct upstream_pool){.gateway = gateway};
    resolv_conf_parse((char[]){""}, &pool->servers);
    for (size_t i = 0; i < SERVERS_MAX; i++) {
        list_init(&pool->groups[i][false].sockets);
        list_init(&pool->groups[i][true].sockets);
    }
    return table_init(&pool->requests, &gateway->memory);
}

void upstream_pool_destroy(struct upstream_pool *pool)
{
    table_destroy(&pool->requests);
}

static struct upstream_socket *socket_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct upstream_socket, node);
}

static bool wants_socket(const struct upstream_pool *pool, const struct socket_group *group)
{
    if (group->count < SHARED_SOCKETS)
        return true;
    const uint64_t pace = resolv_conf_total_timeout(&pool->servers) / SHARED_SOCKETS;
    return group->count < SOCKETS_MAX &&
           sheaf_now() >= socket_of(list_last(&group->sockets))->opened + pace;
}

static bool is_exhaustion(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS ||
           error == -ENOSPC;
}

static int choose_socket(struct upstream_pool *pool, const struct dns_request *request,
                         struct upstream_socket **upstream)
{
    const struct socket_group *group = &pool->groups[request->server][request->over_tcp];
    if (wants_socket(pool, group)) {
        const int result = upstream_socket_new(pool, request->server, request->over_tcp, upstream);
        if (!is_exhaustion(result))
            return result;
        if (!group->count) {
            gateway_report_exhaustion(pool->gateway, "a DNS query",
                                      result == -ENOBUFS ? -ENOMEM : result);
            return result;
        }
    }
    struct list_node *node = list_last(&group->sockets);
    const uint64_t random = gateway_random(pool->gateway);
    for (uint64_t steps = random % MIN(group->count, SHARED_SOCKETS); steps; steps--)
        node = node->previous;
    *upstream = socket_of(node);
    return 0;
}

int dns_request_send(struct upstream_pool *pool, struct dns_request *request)
{
    struct upstream_socket *upstream = request->upstream;
    if (upstream && request->over_tcp)
        return 0;
    if (!upstream) {
        const int result = choose_socket(pool, request, &upstream);
        if (result < 0)
            return result;
        upstream_socket_add(upstream, request);
    }
    const int result = upstream_socket_send(upstream, request);
    if (result < 0)
        dns_request_cancel(request);
    return result;
}

void dns_request_cancel(struct dns_request *request)
{
    if (request->upstream)
        upstream_socket_remove(request->upstream, request);
}

/* ---- When the host's addresses change ---- */

/* While the host has no route at all, the old address may yet come back. */
static void check_source(struct upstream_pool *pool, size_t server, bool over_tcp)
{
    const struct socket_group *group = &pool->groups[server][over_tcp];
    const int probe =
        group->count ? upstream_connect(pool->gateway, &pool->servers.list[server], false) : -1;
    if (probe < 0)
        return;
    const struct sheaf_address source = host_socket_name(probe).address;
    close(probe);
    /* All leave the pool first, or the requests of one would move to the next. */
    struct upstream_socket *stale[SOCKETS_MAX];
    size_t count = 0;
    LIST_EACH (node, &group->sockets) {
        const struct sheaf_address own = host_socket_name(socket_of(node)->fd).address;
        if (!address_equal(&own, &source))
            upstream_socket_retire(stale[count++] = socket_of(node));
    }
    for (size_t i = 0; i < count; i++)
        upstream_socket_fail(stale[i], -EAGAIN);
}

void upstream_pool_check_sources(struct upstream_pool *pool)
{
    for (size_t i = 0; i < pool->servers.count; i++) {
        check_source(pool, i, false);
        check_source(pool, i, true);
    }
}
