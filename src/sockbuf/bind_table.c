#include "sockbuf/bind_table.h"

#include <errno.h>

int bind_table_init(struct bind_table *bind_table, struct runtime *runtime, struct net *net)
{
    bind_table->runtime = runtime;
    bind_table->net = net;
    return table_init(&bind_table->table, &runtime->memory);
}

static bool covers(const struct ip_address *wildcard, bool ipv6_only,
                   const struct ip_address *address)
{
    if (!ip_is_unspecified(wildcard))
        return false;
    return ip_is_v4(wildcard) ? ip_is_v4(address) : !(ipv6_only && ip_is_v4(address));
}

static bool overlaps(const struct sheaf_socket *socket, const struct endpoint *local,
                     bool ipv6_only)
{
    const struct net_path *bound = &socket->path;
    if (covers(&bound->local, socket->ipv6_only, &local->address) ||
        covers(&local->address, ipv6_only, &bound->local))
        return true;
    return ip_equal(&bound->local, &local->address) &&
           (!bound->scope || !local->scope || bound->scope == local->scope);
}

bool bind_table_matches(const struct sheaf_socket *socket, const struct endpoint *local,
                        const struct endpoint *remote)
{
    return overlaps(socket, local, false) && (!remote || !socket->remote_port ||
                                              (socket->remote_port == remote->port &&
                                               ip_equal(&socket->path.remote, &remote->address)));
}

static unsigned match_score(const struct sheaf_socket *socket)
{
    return (socket->listens ? 8U : 0U) + (socket->remote_port ? 4U : 0U) +
           (ip_is_unspecified(&socket->path.local) ? 0U : 2U) + ip_is_v4(&socket->path.local);
}

/* Rendezvous hashing: a flow stays with its socket when others join or leave the port. */
static uint64_t flow_weight(const struct bind_table *bind_table, const struct sheaf_socket *socket,
                            const struct endpoint *remote)
{
    const uint64_t words[] = {remote->address.words[0], remote->address.words[1],
                              (uint64_t)(uintptr_t)socket << 16 ^ remote->port};
    return hash_words(&bind_table->runtime->secret, words, ARRAY_LENGTH(words));
}

struct sheaf_socket *bind_table_find(const struct bind_table *bind_table,
                                     const struct endpoint *local, const struct endpoint *remote)
{
    struct sheaf_socket *best = NULL;
    uint64_t best_weight = 0;
    TABLE_EACH_MATCH (node, &bind_table->table, local->port) {
        struct sheaf_socket *socket = CONTAINER_OF(node, struct sheaf_socket, entry);
        if (!bind_table_matches(socket, local, remote))
            continue;
        const uint64_t weight =
            socket->reuse_port && remote ? flow_weight(bind_table, socket, remote) : 0;
        if (!best || match_score(socket) > match_score(best) ||
            (match_score(socket) == match_score(best) && weight > best_weight)) {
            best = socket;
            best_weight = weight;
        }
    }
    return best;
}

bool bind_table_can_share(const struct sheaf_socket *socket, const struct sheaf_socket *other)
{
    return (socket->reuse_port && other->reuse_port) ||
           (socket->reuse_address && other->reuse_address && !other->listens);
}

static bool is_taken(const struct bind_table *bind_table, const struct sheaf_socket *socket,
                     const struct endpoint *local, bool may_share)
{
    TABLE_EACH_MATCH (node, &bind_table->table, local->port) {
        const struct sheaf_socket *other = CONTAINER_OF(node, struct sheaf_socket, entry);
        if (other != socket && !(may_share && bind_table_can_share(socket, other)) &&
            overlaps(other, local, socket->ipv6_only))
            return true;
    }
    return false;
}

static bool choose_port(struct bind_table *bind_table, const struct sheaf_socket *socket,
                        struct endpoint *local)
{
    const uint64_t start = runtime_random(bind_table->runtime);
    for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
        local->port = (uint16_t)(EPHEMERAL_FIRST + (start + i) % EPHEMERAL_COUNT);
        if (!is_taken(bind_table, socket, local, false))
            return true;
    }
    return false;
}

int bind_table_claim(const struct bind_table *bind_table, struct sheaf_socket *socket)
{
    const struct endpoint local = {socket->path.local, socket->local_port, socket->path.scope};
    if (is_taken(bind_table, socket, &local, true))
        return -EADDRINUSE;
    socket->listens = true;
    return 0;
}

int bind_table_add(struct bind_table *bind_table, struct sheaf_socket *socket,
                   const struct endpoint *local)
{
    struct endpoint chosen = *local;
    if (!ip_is_unspecified(&local->address) && !net_has_address(bind_table->net, &local->address))
        return -EADDRNOTAVAIL;
    if (local->port ? is_taken(bind_table, socket, local, true)
                    : !choose_port(bind_table, socket, &chosen))
        return -EADDRINUSE;
    socket->path.local = chosen.address;
    socket->path.scope = chosen.scope;
    socket->local_port = chosen.port;
    table_insert(&bind_table->table, &socket->entry, chosen.port);
    return 0;
}
