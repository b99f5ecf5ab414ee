/* Implements TIME-WAIT with small records in place of connections, so that many fit in memory. */
#include "tcp/internal.h"

#define TIME_WAIT_DURATION (60 * SECOND)
#define TIME_WAITS_MAX (EPHEMERAL_COUNT / 2) /* so one destination always has ports left */
#define REUSE_DELAY SECOND                   /* by then our timestamps have moved on */
#define ACK_INTERVAL_MIN (100 * MILLISECOND)
#define SEQUENCE_GAP 65537
#define IDLE_RECORDS 64

struct time_wait {
    struct table_node entry;
    struct list_node age;
    struct ip_address local;
    struct ip_address remote;
    uint64_t since;
    uint64_t quiet_until;
    uint32_t send_next;
    uint32_t receive_next;
    uint32_t timestamp;
    uint32_t timestamp_offset;
    unsigned header_flags;
    uint16_t local_port;
    uint16_t remote_port;
    uint16_t scope;
    uint16_t window;
    bool uses_timestamps;
    bool was_reset;        /* so the peer has forgotten the connection */
    bool is_passive_close; /* only kept so that sequence numbers move forward */
};

static struct time_wait *oldest(const struct time_wait_table *waits)
{
    return LIST_FIRST_OF(&waits->oldest_first, struct time_wait, age);
}

static void forget(struct time_wait_table *waits, struct time_wait *wait)
{
    table_remove(&waits->table, &wait->entry);
    list_remove(&wait->age);
    slab_put(&waits->records, wait);
}

static void expire(struct timer *timer)
{
    struct tcp *tcp = CONTAINER_OF(timer, struct tcp, time_waits.timer);
    struct time_wait *wait = NULL;
    while ((wait = oldest(&tcp->time_waits)) &&
           wait->since + TIME_WAIT_DURATION <= tcp->runtime->now)
        forget(&tcp->time_waits, wait);
    if (wait)
        timer_arm(&tcp->runtime->timers, timer, wait->since + TIME_WAIT_DURATION);
}

void tcp_time_wait_purge(struct tcp *tcp, const struct net_peer *peer)
{
    LIST_EACH (node, &tcp->time_waits.oldest_first) {
        struct time_wait *wait = CONTAINER_OF(node, struct time_wait, age);
        struct net_path path = {.local = wait->local, .remote = wait->remote, .scope = wait->scope};
        if (net_path_leads_to(tcp->net, &path, peer))
            forget(&tcp->time_waits, wait);
    }
}

void tcp_time_wait_mark_ports(const struct tcp *tcp)
{
    LIST_EACH (node, &tcp->time_waits.oldest_first)
        tcp_mark_port_used(tcp, CONTAINER_OF(node, struct time_wait, age)->local_port);
}

int tcp_time_wait_init(struct tcp *tcp)
{
    struct time_wait_table *waits = &tcp->time_waits;
    list_init(&waits->oldest_first);
    slab_init(&waits->records, &tcp->runtime->memory, sizeof(struct time_wait), IDLE_RECORDS);
    waits->timer.fire = expire;
    return table_init(&waits->table, &tcp->runtime->memory);
}

void tcp_time_wait_destroy(struct tcp *tcp)
{
    struct time_wait_table *waits = &tcp->time_waits;
    while (oldest(waits))
        forget(waits, oldest(waits));
    timer_cancel(&tcp->runtime->timers, &waits->timer);
    table_destroy(&waits->table);
    slab_destroy(&waits->records);
}

/* Past the limit, or a sixteenth of the stack's memory, the oldest record makes room. */
static void add_record(struct connection *connection)
{
    struct tcp *tcp = connection->tcp;
    struct time_wait_table *waits = &tcp->time_waits;
    const struct sheaf_socket *socket = &connection->socket;
    const size_t affordable = tcp->runtime->memory.limit / 16 / sizeof(struct time_wait);
    if (waits->table.count >= MIN(TIME_WAITS_MAX, affordable))
        forget(waits, oldest(waits));
    struct time_wait *wait = slab_get(&waits->records);
    if (!wait)
        return;
    *wait = (struct time_wait){
        .local = socket->path.local,
        .remote = socket->path.remote,
        .since = tcp->runtime->now,
        .send_next = connection->send.next,
        .receive_next = connection->receive.next,
        .timestamp = connection->receive.timestamp,
        .timestamp_offset = connection->timestamp_offset,
        .header_flags = socket_header_flags(socket, &socket->path),
        .local_port = socket->local_port,
        .remote_port = socket->remote_port,
        .scope = socket->path.scope,
        .window = tcp_select_window(connection),
        .uses_timestamps = connection->uses_timestamps,
        .is_passive_close = connection->state == STATE_LAST_ACK,
    };
    table_insert(&waits->table, &wait->entry, socket->entry.hash);
    list_append(&waits->oldest_first, &wait->age);
    if (!timer_is_armed(&waits->timer))
        timer_arm(&tcp->runtime->timers, &waits->timer, wait->since + TIME_WAIT_DURATION);
}

/*
 * A fast transfer outruns the clock behind initial sequence numbers. Without timestamps, a peer in
 * TIME-WAIT would then take our next SYN for an old one, so the passive side keeps a record too.
 */
void tcp_close_after_fins(struct connection *connection)
{
    const bool waits = connection->state != STATE_LAST_ACK;
    if (connection->receive.acknowledged != connection->receive.next)
        tcp_send_ack(connection);
    if (waits || !connection->uses_timestamps)
        add_record(connection);
    connection_close(connection, 0);
    if (waits)
        connection->state = STATE_TIME_WAIT;
}

static struct time_wait *find(const struct tcp *tcp, const struct tuple *tuple)
{
    const struct table *table = &tcp->time_waits.table;
    if (!table->count)
        return NULL;
    TABLE_EACH_MATCH (node, table, (uint32_t)tuple_hash(tcp, tuple, HASH_TABLE)) {
        struct time_wait *wait = CONTAINER_OF(node, struct time_wait, entry);
        const struct tuple known = {&wait->local, &wait->remote, wait->local_port,
                                    wait->remote_port, wait->scope};
        if (tuple_equal(&known, tuple))
            return wait;
    }
    return NULL;
}

bool tcp_time_wait_allows_reuse(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence)
{
    struct time_wait *wait = find(tcp, tuple);
    if (!wait)
        return true;
    if (!wait->is_passive_close &&
        (!wait->uses_timestamps || tcp->runtime->now < wait->since + REUSE_DELAY))
        return false;
    if (before(*sequence, wait->send_next + SEQUENCE_GAP))
        *sequence = wait->send_next + SEQUENCE_GAP;
    forget(&tcp->time_waits, wait);
    return true;
}

void tcp_end_time_wait(struct tcp *tcp, const struct tuple *tuple)
{
    struct time_wait *wait = find(tcp, tuple);
    if (wait)
        forget(&tcp->time_waits, wait);
}

/* RFC 6191. */
static bool is_new_syn(const struct time_wait *wait, const struct tcp_header *header)
{
    if (handshake_flags(header) != TCP_SYN)
        return false;
    if (wait->is_passive_close)
        return true;
    if (header->has_timestamps && (!wait->uses_timestamps || header->timestamp != wait->timestamp))
        return !wait->uses_timestamps || after(header->timestamp, wait->timestamp);
    return after(header->sequence, wait->receive_next);
}

/* Answers to pure ACKs and old SYNs are rate-limited, since two ends could loop for ever. */
static bool may_answer(const struct tcp *tcp, struct time_wait *wait, const struct segment *segment)
{
    const bool is_syn = segment_has(segment, TCP_SYN);
    if (!is_syn && (segment->length || segment_has(segment, TCP_FIN)))
        return true;
    if ((!is_syn && segment->header.sequence == wait->receive_next) ||
        tcp->runtime->now < wait->quiet_until)
        return false;
    wait->quiet_until = tcp->runtime->now + ACK_INTERVAL_MIN;
    return true;
}

enum time_wait_verdict tcp_time_wait_input(struct tcp *tcp, const struct segment *segment,
                                           bool has_listener, uint32_t *sequence)
{
    const struct tcp_header *header = &segment->header;
    const struct tuple tuple = segment_tuple(segment);
    struct time_wait *wait = find(tcp, &tuple);
    if (!wait)
        return TIME_WAIT_NONE;
    const bool is_new = is_new_syn(wait, header);
    if (is_new && has_listener) {
        *sequence = wait->send_next + SEQUENCE_GAP;
        return TIME_WAIT_REOPENED;
    }
    /* A client answers our ACK with a reset. Its next SYN is refused, so that it does not hang. */
    if (wait->is_passive_close || (is_new && wait->was_reset))
        return TIME_WAIT_NONE;
    /* RFC 1337: a reset does not cut the wait short. */
    if (segment_has(segment, TCP_RST) || !(is_new || may_answer(tcp, wait, segment))) {
        wait->was_reset |= segment_has(segment, TCP_RST) && header->sequence == wait->receive_next;
        tcp_count_drop(tcp, DROP_TCP_UNEXPECTED);
        return TIME_WAIT_HANDLED;
    }
    if (segment_has(segment, TCP_FIN) && segment_end(segment) == wait->receive_next) {
        wait->since = tcp->runtime->now;
        list_remove(&wait->age);
        list_append(&tcp->time_waits.oldest_first, &wait->age);
    }
    struct tcp_header ack = {
        .flags = TCP_ACK,
        .sequence = wait->send_next,
        .ack = wait->receive_next,
        .window = wait->window,
        .has_timestamps = wait->uses_timestamps,
        .timestamp = timestamp_at(tcp->runtime->now, wait->timestamp_offset),
        .timestamp_echo = wait->timestamp,
    };
    tcp_send_reply(tcp, segment, &ack, wait->header_flags);
    return TIME_WAIT_HANDLED;
}
