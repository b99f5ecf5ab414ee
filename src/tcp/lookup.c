/* Finds a connection by its addresses and ports. */
#include "tcp/internal.h"

uint64_t tuple_hash(const struct tcp *tcp, const struct tuple *tuple, uint64_t purpose)
{
    const uint64_t rest = purpose << 32 | (uint64_t)tuple->local_port << 16 | tuple->remote_port;
    if (ip_is_v4(tuple->remote)) {
        const uint64_t pair = (uint64_t)load32(tuple->local->bytes + IPV4_MAPPED_OFFSET) << 32 |
                              load32(tuple->remote->bytes + IPV4_MAPPED_OFFSET);
        const uint64_t words[] = {pair, rest};
        return hash_words(&tcp->runtime->secret, words, ARRAY_LENGTH(words));
    }
    const uint64_t words[] = {tuple->local->words[0], tuple->local->words[1],
                              tuple->remote->words[0], tuple->remote->words[1], rest};
    return hash_words(&tcp->runtime->secret, words, ARRAY_LENGTH(words));
}

void connection_register(struct connection *connection, enum tcp_state state)
{
    struct tcp *tcp = connection->tcp;
    const struct tuple tuple = connection_tuple(connection);
    connection->state = (uint8_t)state;
    table_insert(&tcp->connections, &connection->socket.entry,
                 (uint32_t)tuple_hash(tcp, &tuple, HASH_TABLE));
}

static bool has_tuple(const struct connection *connection, const struct tuple *tuple)
{
    const struct tuple known = connection_tuple(connection);
    return tuple_equal(&known, tuple);
}

struct connection *connection_find(struct tcp *tcp, const struct tuple *tuple)
{
    if (tcp->last_found && has_tuple(tcp->last_found, tuple))
        return tcp->last_found;
    struct table_node *node =
        table_find(&tcp->connections, (uint32_t)tuple_hash(tcp, tuple, HASH_TABLE));
    for (; node; node = table_find_next(node)) {
        struct connection *connection = CONTAINER_OF(node, struct connection, socket.entry);
        if (has_tuple(connection, tuple)) {
            tcp->last_found = connection;
            return connection;
        }
    }
    return NULL;
}
