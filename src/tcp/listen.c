/* Implements the LISTEN state: the SYN queue, the accept queue, and SYN cookies on overflow. */
#include "tcp/internal.h"

#include <errno.h>

#define HALF_OPEN_MIN 256            /* of one listener, however small its backlog */
#define COOKIE_PERIOD (128 * SECOND) /* cookies are accepted this long after one was sent */

int tcp_start_listening(struct connection *connection, unsigned backlog)
{
    if (connection->state != STATE_LISTEN) {
        connection->listener =
            memory_allocate(&connection->tcp->runtime->memory, sizeof *connection->listener);
        if (!connection->listener)
            return -ENOMEM;
        list_init(&connection->listener->syn_queue.list);
        list_init(&connection->listener->accept_queue.list);
        connection->state = STATE_LISTEN;
    }
    connection->listener->backlog = backlog;
    return 0;
}

int tcp_listen(struct sheaf_socket *socket, unsigned backlog)
{
    struct connection *connection = connection_of(socket);
    if (!backlog || backlog > BACKLOG_MAX || connection->state > STATE_LISTEN)
        return -EINVAL;
    int error = connection->state == STATE_NEW ? tcp_bind(socket, &(struct endpoint){0}) : 0;
    if (!error && !socket->listens && connection != connection->tcp->interceptor)
        error = bind_table_claim(&connection->tcp->bind_table, socket);
    return error ? error : tcp_start_listening(connection, backlog);
}

int tcp_accept(struct sheaf_socket *socket, struct sheaf_socket **accepted)
{
    const struct connection *parent = connection_of(socket);
    if (parent->state != STATE_LISTEN)
        return -EINVAL;
    struct connection *child =
        LIST_FIRST_OF(&parent->listener->accept_queue.list, struct connection, owner_node);
    if (!child)
        return -EAGAIN;
    connection_set_owner(child, OWNER_APPLICATION, NULL);
    *accepted = &child->socket;
    return 0;
}

static void abort_children(struct list *children)
{
    LIST_EACH (node, children) {
        struct connection *child = CONTAINER_OF(node, struct connection, owner_node);
        connection_set_owner(child, OWNER_NONE, NULL);
        connection_abort(child, -ECONNABORTED);
    }
}

void tcp_listener_close(struct connection *parent)
{
    abort_children(&parent->listener->syn_queue.list);
    abort_children(&parent->listener->accept_queue.list);
    memory_release(&parent->tcp->runtime->memory, parent->listener, sizeof *parent->listener);
    parent->listener = NULL;
}

bool tcp_listener_admits(const struct connection *parent)
{
    if (parent->listener->accept_queue.count < parent->listener->backlog)
        return true;
    tcp_count_drop(parent->tcp, DROP_TCP_BACKLOG);
    return false;
}

/* Half-open connections may take a sixteenth of the stack's memory. */
static bool syn_queue_has_room(const struct connection *parent)
{
    const struct tcp *tcp = parent->tcp;
    const struct memory *memory = &tcp->runtime->memory;
    return parent->listener->syn_queue.count < MAX(parent->listener->backlog, HALF_OPEN_MIN) &&
           tcp->half_open_count < memory->limit / 16 / sizeof(struct connection) &&
           !memory_is_tight(memory);
}

struct connection *tcp_create_child(struct connection *parent, const struct net_path *path,
                                    const struct tcp_header *syn, uint32_t sequence)
{
    struct connection *child = connection_new(parent->tcp, &parent->options);
    if (!child)
        return NULL;
    if (parent->extension) {
        if (!tcp_extend(child)) {
            connection_free(child);
            return NULL;
        }
        child->extension->options = parent->extension->options;
    }
    memcpy(child->socket.ip_options, parent->socket.ip_options, sizeof child->socket.ip_options);
    child->socket.reuse_address = parent->socket.reuse_address;
    child->socket.reuse_port = parent->socket.reuse_port;
    child->socket.path = *path;
    child->socket.local_port = syn->destination_port;
    child->socket.remote_port = syn->source_port;
    connection_set_owner(child, OWNER_SYN_QUEUE, parent);
    tcp_begin_handshake(child, STATE_SYN_RECEIVED, sequence);
    tcp_process_syn(child, syn);
    return child;
}

/* ---- SYN cookies (RFC 4987) ---- */

#define EPOCH (64 * SECOND)
#define SIZE_MASK 0x07U
#define SCALE_SHIFT 3
#define SCALE_MASK 0x0fU
#define NO_SCALE SCALE_MASK
#define SACK_BIT 0x80U
#define OPTIONS_BITS 8
#define OPTIONS_MASK 0xffU

static const uint16_t segment_sizes[SIZE_MASK + 1] = {SEGMENT_MIN, 536,  1220, 1360,
                                                      1440,        1460, 8940, 65460};

enum cookie_verdict {
    COOKIE_NONE,
    COOKIE_EARLY, /* the segment has overtaken the client's first one */
    COOKIE_GOOD,
};

/*
 * A cookie's low byte keeps the SYN's options: three bits for the MSS, four for the window scale,
 * and one for SACK. The rest is a keyed hash of those, the tuple and the time, plus the peer's
 * sequence number. So an ACK shows how far past its SYN it lies.
 */
static uint32_t cookie_hash(const struct tcp *tcp, const struct segment *segment,
                            uint32_t peer_sequence, uint64_t epoch, uint32_t options)
{
    const struct tuple tuple = segment_tuple(segment);
    const uint64_t words[] = {tuple_hash(tcp, &tuple, HASH_COOKIE), epoch, options};
    const uint64_t hash = hash_words(&tcp->runtime->secret, words, ARRAY_LENGTH(words));
    return ((uint32_t)hash + peer_sequence) << OPTIONS_BITS | options;
}

static uint32_t make_cookie(const struct tcp *tcp, const struct segment *syn)
{
    const struct tcp_header *header = &syn->header;
    const uint16_t mss = header->mss ? header->mss : segment_sizes[1];
    uint32_t options = SIZE_MASK;
    while (options && segment_sizes[options] > mss)
        options--;
    options |= (header->has_window_scale ? header->window_scale : NO_SCALE) << SCALE_SHIFT;
    options |= header->sack_permitted ? SACK_BIT : 0;
    return cookie_hash(tcp, syn, header->sequence, tcp->runtime->now / EPOCH, options);
}

static enum cookie_verdict check_cookie(const struct tcp *tcp, const struct segment *ack,
                                        struct tcp_header *syn)
{
    const uint32_t cookie = ack->header.ack - 1;
    const uint32_t sequence = ack->header.sequence - 1;
    const uint32_t options = cookie & OPTIONS_MASK;
    const uint32_t scale = options >> SCALE_SHIFT & SCALE_MASK;
    const uint64_t epoch = tcp->runtime->now / EPOCH;
    const uint32_t lead = cookie_hash(tcp, ack, sequence, epoch, options) - cookie;
    const uint32_t older_lead = cookie_hash(tcp, ack, sequence, epoch - 1, options) - cookie;
    const uint32_t skipped = MIN(lead, older_lead) >> OPTIONS_BITS;
    if (skipped)
        return skipped <= UINT16_MAX ? COOKIE_EARLY : COOKIE_NONE;
    *syn = ack->header;
    syn->flags = TCP_SYN;
    syn->sequence = sequence;
    syn->mss = segment_sizes[options & SIZE_MASK];
    syn->has_window_scale = scale != NO_SCALE;
    syn->window_scale = syn->has_window_scale ? (uint8_t)scale : 0;
    syn->sack_permitted = (options & SACK_BIT) != 0;
    return COOKIE_GOOD;
}

static void send_cookie(struct connection *parent, const struct segment *segment,
                        const struct net_path *path)
{
    struct tcp *tcp = parent->tcp;
    const struct tcp_header *syn = &segment->header;
    const struct tuple tuple = segment_tuple(segment);
    tcp_window_init(parent); /* so that it has the window and scale of a child */
    struct tcp_header answer = {
        .flags = TCP_SYN | TCP_ACK,
        .sequence = make_cookie(tcp, segment),
        .ack = syn->sequence + 1,
        .window = tcp_syn_window(parent),
        .mss = tcp_advertised_mss(path, &parent->options),
        .has_window_scale = syn->has_window_scale,
        .window_scale = parent->receive.scale,
        .sack_permitted = syn->sack_permitted,
        .has_timestamps = syn->has_timestamps,
        .timestamp = timestamp_at(tcp->runtime->now, tcp_timestamp_offset(tcp, &tuple)),
        .timestamp_echo = syn->timestamp,
    };
    parent->listener->cookies_until = tcp->runtime->now + COOKIE_PERIOD;
    tcp_count(tcp, EVENT_TCP_COOKIES_SENT);
    tcp_end_time_wait(tcp, &tuple);
    tcp_send_reply(tcp, segment, &answer, socket_header_flags(&parent->socket, path));
}

/* ---- Input ---- */

static void process_syn(struct connection *parent, const struct segment *segment,
                        const uint32_t *min_sequence)
{
    struct tcp *tcp = parent->tcp;
    struct net_path path;
    if (!tcp_listener_admits(parent) || !tcp_reply_path(tcp, segment->ip_info, &path))
        return;
    const struct tuple tuple = segment_tuple(segment);
    uint32_t sequence = tcp_initial_sequence(tcp, &tuple);
    if (min_sequence && before(sequence, *min_sequence))
        sequence = *min_sequence;
    struct connection *child = NULL;
    if (parent == tcp->interceptor)
        tcp_hold_syn(parent, segment, &path, sequence);
    else if (syn_queue_has_room(parent) &&
             (child = tcp_create_child(parent, &path, &segment->header, sequence)))
        child->held_syn.params = ip_info_params(segment->ip_info);
    else
        send_cookie(parent, segment, &path);
}

/*
 * A segment that has overtaken the first gets no reset, because its client will retransmit the
 * first. A valid cookie replaces `duplicate_child`, unless that is NULL.
 */
static void process_cookie(struct connection *parent, const struct segment *segment,
                           struct connection *duplicate_child)
{
    struct tcp *tcp = parent->tcp;
    struct tcp_header syn;
    struct net_path path;
    const enum cookie_verdict verdict = check_cookie(tcp, segment, &syn);
    if (verdict != COOKIE_GOOD) {
        tcp_count_drop(tcp, DROP_TCP_UNEXPECTED);
        if (verdict == COOKIE_NONE)
            tcp_send_reset_reply(tcp, segment);
        return;
    }
    if (!tcp_listener_admits(parent) || !tcp_reply_path(tcp, segment->ip_info, &path))
        return;
    if (duplicate_child)
        connection_close(duplicate_child, -ECONNABORTED);
    struct connection *child = tcp_create_child(parent, &path, &syn, segment->header.ack - 1);
    if (!child) {
        tcp_count_drop(tcp, DROP_NO_MEMORY);
        return;
    }
    tcp_count(tcp, EVENT_TCP_COOKIES_ACCEPTED);
    child->held_syn.params = ip_info_params(segment->ip_info);
    child->send.syn_pending = false;
    struct segment ack = *segment;
    tcp_connection_input(child, &ack);
}

static bool may_be_cookie(const struct connection *parent, const struct segment *segment)
{
    return handshake_flags(&segment->header) == TCP_ACK &&
           tcp_now(parent) < parent->listener->cookies_until;
}

/* One copy of a SYN can get a cookie and another a connection. The client may answer either. */
void tcp_half_open_input(struct connection *child, struct segment *segment)
{
    if (segment->header.ack != child->send.next && may_be_cookie(child->parent, segment))
        process_cookie(child->parent, segment, child);
    else
        tcp_connection_input(child, segment);
}

void tcp_listener_input(struct connection *parent, const struct segment *segment,
                        const uint32_t *min_sequence)
{
    const unsigned flags = handshake_flags(&segment->header);
    if (flags == TCP_SYN && !segment_has(segment, TCP_FIN)) {
        process_syn(parent, segment, min_sequence);
    } else if (may_be_cookie(parent, segment)) {
        process_cookie(parent, segment, NULL);
    } else {
        tcp_count_drop(parent->tcp, DROP_TCP_UNEXPECTED);
        if (flags & TCP_ACK)
            tcp_send_reset_reply(parent->tcp, segment);
    }
}
