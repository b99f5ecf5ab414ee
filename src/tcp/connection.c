/* Finds, creates and closes connections, and moves them between their owners. */
#include "tcp/internal.h"

#include <errno.h>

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

static bool has_tuple(const struct connection *connection, const struct tuple *tuple)
{
    const struct tuple known = connection_tuple(connection);
    return tuple_equal(&known, tuple);
}

struct connection *connection_find(struct tcp *tcp, const struct tuple *tuple)
{
    if (tcp->last_found && has_tuple(tcp->last_found, tuple))
        return tcp->last_found;
    TABLE_EACH_MATCH (node, &tcp->connections, (uint32_t)tuple_hash(tcp, tuple, HASH_TABLE)) {
        struct connection *connection = CONTAINER_OF(node, struct connection, socket.entry);
        if (has_tuple(connection, tuple)) {
            tcp->last_found = connection;
            return connection;
        }
    }
    return NULL;
}

static void link_has_room_again(struct link_waiter *waiter)
{
    struct connection *connection = CONTAINER_OF(waiter, struct connection, waiter);
    connection->send.link_granted = true;
    tcp_schedule(connection);
}

static void release_algorithm(struct connection *connection)
{
    const struct congestion *congestion = &connection->congestion;
    if (congestion->state)
        memory_release(&connection->tcp->runtime->memory, congestion->state,
                       congestion->algorithm->state_size);
}

int connection_use_algorithm(struct connection *connection, unsigned which)
{
    static const struct congestion_algorithm *const algorithms[] = {
        [SHEAF_CUBIC] = &congestion_cubic,
        [SHEAF_BBR] = &congestion_bbr,
        [CONGESTION_RENO] = &congestion_reno,
    };
    struct runtime *runtime = connection->tcp->runtime;
    struct congestion *congestion = &connection->congestion;
    const struct congestion_algorithm *algorithm = algorithms[which];
    if (algorithm == congestion->algorithm)
        return 0;
    void *state = memory_allocate(&runtime->memory, algorithm->state_size);
    if (!state)
        return -ENOMEM;
    release_algorithm(connection);
    congestion->algorithm = algorithm;
    congestion->state = state;
    connection->options.congestion = (uint8_t)which;
    if (is_synchronized(connection))
        algorithm->start(congestion, runtime, connection->rtt.smoothed);
    return 0;
}

struct connection *connection_new(struct tcp *tcp, const struct tcp_sockopts *options)
{
    struct connection *connection = slab_get(&tcp->connection_slab);
    if (!connection)
        return NULL;
    memset(connection, 0, sizeof *connection);
    connection->tcp = tcp;
    connection->owner = OWNER_NONE;
    connection->options = *options;
    connection->socket.protocol = PROTOCOL_TCP;
    connection->socket.cq = tcp->cq;
    connection->timer.fire = tcp_timer_fire;
    connection->waiter.resume = link_has_room_again;
    receive_queue_init(&connection->receive_queue, &connection->socket);
    for (size_t i = 0; i < DEADLINE_COUNT; i++)
        connection->deadlines[i] = NEVER;
    if (connection_use_algorithm(connection, options->congestion)) {
        slab_put(&tcp->connection_slab, connection);
        return NULL;
    }
    return connection;
}

void connection_free(struct connection *connection)
{
    connection_set_owner(connection, OWNER_NONE, NULL);
    list_remove(&connection->due);
    socket_clear_handler(&connection->socket);
    receive_queue_discard(&connection->receive_queue);
    release_algorithm(connection);
    struct memory *memory = &connection->tcp->runtime->memory;
    if (connection->extension)
        memory_release(memory, connection->extension, sizeof *connection->extension);
    if (connection->counters)
        memory_release(memory, connection->counters, sizeof *connection->counters);
    slab_put(&connection->tcp->connection_slab, connection);
}

static struct owner_list *owner_list_of(const struct connection *connection)
{
    if (connection->owner == OWNER_SYN_QUEUE)
        return &connection->parent->listener->syn_queue;
    if (connection->owner == OWNER_ACCEPT_QUEUE)
        return &connection->parent->listener->accept_queue;
    return connection->owner == OWNER_APPLICATION ? &connection->tcp->owned
                                                  : &connection->tcp->orphans;
}

void connection_set_owner(struct connection *connection, enum owner owner,
                          struct connection *parent)
{
    struct tcp *tcp = connection->tcp;
    if (connection->owner != OWNER_NONE)
        owner_list_of(connection)->count--;
    list_remove(&connection->owner_node);
    tcp->half_open_count += owner == OWNER_SYN_QUEUE;
    tcp->half_open_count -= connection->owner == OWNER_SYN_QUEUE;
    connection->owner = (uint8_t)owner;
    connection->parent = parent;
    if (owner == OWNER_NONE) {
        tcp_schedule(connection);
        return;
    }
    struct owner_list *owners = owner_list_of(connection);
    list_append(&owners->list, &connection->owner_node);
    owners->count++;
}

void connection_free_scoreboard(struct connection *connection)
{
    if (!connection->scoreboard)
        return;
    connection->busy_time += tcp_now(connection);
    if (connection->send.limit == LIMIT_BUFFER)
        tcp_change_limit(connection, LIMIT_NONE);
    scoreboard_clear(connection->scoreboard);
    slab_put(&connection->tcp->scoreboards, connection->scoreboard);
    connection->scoreboard = NULL;
}

void connection_free_reassembly(struct connection *connection)
{
    struct tcp *tcp = connection->tcp;
    if (!connection->reassembly)
        return;
    reassembly_clear(&tcp->reassembly, connection->reassembly);
    memory_release(&tcp->runtime->memory, connection->reassembly, sizeof *connection->reassembly);
    connection->reassembly = NULL;
}

static void leave_tables(struct connection *connection)
{
    struct tcp *tcp = connection->tcp;
    if (tcp->last_found == connection)
        tcp->last_found = NULL;
    if (connection->state == STATE_LISTEN)
        tcp_listener_close(connection);
    if (connection->state == STATE_SYN_HELD)
        tcp->held_syn_count--;
    if (connection == tcp->interceptor)
        tcp->interceptor = NULL;
    else if (connection->state == STATE_BOUND || connection->state == STATE_LISTEN)
        table_remove(&tcp->bind_table.table, &connection->socket.entry);
    else if (connection->state != STATE_NEW)
        table_remove(&tcp->connections, &connection->socket.entry);
}

void connection_close(struct connection *connection, int error)
{
    struct tcp *tcp = connection->tcp;
    if (is_closed(connection))
        return;
    leave_tables(connection);
    tcp_change_limit(connection, LIMIT_NONE);
    connection->state = STATE_CLOSED;
    connection->socket.error = (int16_t)error;
    for (size_t i = 0; i < DEADLINE_COUNT; i++)
        connection->deadlines[i] = NEVER;
    timer_cancel(&tcp->runtime->timers, &connection->timer);
    list_remove(&connection->waiter.node);
    connection_free_scoreboard(connection);
    connection_free_reassembly(connection);
    send_queue_discard(tcp->cq, &connection->send_queue, error);
    receive_queue_end(&connection->receive_queue, error);
    socket_notify(&connection->socket, error ? SHEAF_FAILED | SHEAF_WRITABLE : SHEAF_FINISHED);
    /* A connection in the accept queue may hold data for the application, so it stays there. */
    if (connection->owner == OWNER_SYN_QUEUE || connection->owner == OWNER_ORPHAN_LIST)
        connection_set_owner(connection, OWNER_NONE, NULL);
}

void connection_abort(struct connection *connection, int error)
{
    if (is_synchronized(connection) || connection->state == STATE_SYN_RECEIVED ||
        connection->state == STATE_SYN_HELD)
        tcp_send_reset(connection);
    connection_close(connection, error);
}
