/*
 * No byte of the stream is used. Each end shows things by options of its socket, which only a
 * holder can set and which the other end reads through sock_diag:
 *
 * 1. Each sets a flag that has no effect on a connected socket, and waits for the other's.
 * 2. One end marks its socket with the name of its mailbox.
 * 3. The other sends a channel there, with a secret, and marks its own socket with a proof: a hash
 *    of that secret and the names of both mailboxes.
 * 4. The first checks the proof, and shows it too. The other checks that, and both remove it.
 *
 * A third process that has taken over a mailbox's name can show no proof, and one that passes an
 * offer on changes a name. Nobody waits: each step follows one of the program's own reads or
 * writes.
 */
#include "preload/local/handshake.h"

#include <netinet/in.h>
#include <unistd.h>

#include "base/siphash.h"
#include "os/clock.h"
#include "os/entropy.h"
#include "preload/local/epoll_set.h"
#include "preload/local/fork.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"
#include "preload/local/options.h"
#include "preload/local/sock_diag.h"

/* A mark is a pacing rate far above any real one: this, the version, a kind and 55 bits. */
#define MARK_START (UINT64_C(0xe0) << 56)
#define MARK_OURS (MARK_START | (uint64_t)CHANNEL_VERSION << 56)
#define MARK_PROOF (UINT64_C(1) << 55)
#define MARK_NONE UINT64_MAX

_Static_assert((uint64_t)DESCRIPTORS_MAX << DOORBELL_ID_BITS == MARK_PROOF, "both fit in a mark");

/* These are amounts of traffic. A request with its answer is over before TRAFFIC_MIN. */
#define TRAFFIC_MIN 4
#define TRAFFIC_PROVEN 256
#define INTERVAL_MAX 1024

/*
 * A handshake is lost time if the connection ends soon after. So until a connection is proven, it
 * draws on a budget, which is filled by a share of the time and by what earlier channels have
 * saved.
 */
#define BUDGET_MAX ((int64_t)(10 * MILLISECOND))
#define BUDGET_SHARE 200
#define SAVING_PER_CALL MICROSECOND

#define OFFERS_AT_ONCE 64

struct offer {
    struct hash_key secret;
    int32_t fd; /* as the receiver's mark has it */
    int32_t syn_count;
};

static int64_t budget = BUDGET_MAX;
static uint64_t budget_time;

static bool set_mark(int fd, uint64_t mark)
{
    descriptors[fd].tcp.is_marked = mark != MARK_NONE;
    return REAL(setsockopt)(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &mark, sizeof mark) == 0;
}

static uint64_t proof_of(const struct offer *offer, uint64_t from, uint64_t to)
{
    return MARK_OURS | MARK_PROOF |
           hash_words(&offer->secret, (uint64_t[]){from, to}, 2) % MARK_PROOF;
}

static void attach(struct connection *connection, int fd)
{
    descriptors[fd].tcp.traffic = 0;
    connection_attach(connection, fd);
    epoll_item_adopt(connection);
}

/* ---- The end that receives the offer ---- */

/* The empty datagram shows that nothing, such as a security module, keeps us from waking the peer.
 */
static void consider_offer(const struct offer *offer, uint64_t sender, int memory)
{
    const int fd = offer->fd;
    const uint64_t proof = proof_of(offer, sender, mailbox.id);
    struct peer peer;
    struct mapping mapping;
    if (descriptor_kind(fd) != KIND_CANDIDATE || !descriptors[fd].tcp.is_marked ||
        descriptors[fd].connection || descriptors[fd].tcp.second.set ||
        sock_diag_find_peer(fd, &peer) < 0 || peer.mark != proof ||
        shared_memory_map(memory, sizeof(struct channel), PEER_WRITES, &mapping) < 0)
        return;
    if (mapping.size != sizeof(struct channel)) {
        shared_memory_unmap(mapping.base, mapping.size);
        return;
    }
    struct connection *connection = connection_new(&mapping, false);
    if (!connection)
        return;
    const int reach = doorbell_send(sender, NULL, 0, -1);
    connection->syn_count = socket_syn_count(fd);
    if ((reach < 0 && reach != -EAGAIN) || connection->syn_count < 0 ||
        offer->syn_count != !connection->syn_count || !set_mark(fd, proof)) {
        connection_end(connection);
        connection_free(connection);
        return;
    }
    connection->proof = proof;
    connection->channel->is_accepted = true;
    attach(connection, fd);
}

static void receive_offers(void)
{
    for (unsigned i = 0; i < OFFERS_AT_ONCE; i++) {
        struct offer offer;
        uint64_t sender = 0;
        int memory = -1;
        const ssize_t length = doorbell_receive(&mailbox, &offer, sizeof offer, &sender, &memory);
        if (length < 0)
            return;
        if (length == sizeof offer && sender && memory >= 0)
            consider_offer(&offer, sender, memory);
        if (memory >= 0)
            REAL(close)(memory);
    }
}

void handshake_finish(struct connection *connection)
{
    if (!(connection->reader.ring->tail & TAIL_COUNTED) &&
        !(connection->writer.ring->tail & TAIL_OPEN))
        return;
    table_lock();
    if (connection->proof && connection->fd >= 0)
        set_mark(connection->fd, MARK_NONE);
    connection->proof = 0;
    table_unlock();
}

/* ---- The end that makes the offer ---- */

static enum connection_state make_offer(int fd, uint64_t mark)
{
    const uint64_t to = mark % MARK_PROOF / DESCRIPTORS_MAX;
    struct offer offer = {.fd = (int32_t)(mark % DESCRIPTORS_MAX),
                          .syn_count = socket_syn_count(fd)};
    struct mapping mapping;
    if (offer.syn_count < 0 || entropy_fill(&offer.secret, sizeof offer.secret) < 0)
        return CONNECTION_NEGOTIATING;
    const int memory =
        shared_memory_new("sheaf-local", sizeof(struct channel), PEER_WRITES, &mapping);
    if (memory < 0)
        return CONNECTION_NO_RESOURCES;
    struct connection *connection = connection_new(&mapping, true);
    descriptors[fd].connection = connection;
    if (connection) {
        connection->syn_count = offer.syn_count;
        connection->proof = proof_of(&offer, mailbox.id, to);
        if (!set_mark(fd, connection->proof) || doorbell_send(to, &offer, sizeof offer, memory) < 0)
            handshake_cancel(fd);
    }
    REAL(close)(memory);
    return connection ? CONNECTION_NEGOTIATING : CONNECTION_NO_RESOURCES;
}

static enum connection_state check_acceptance(int fd)
{
    struct connection *connection = descriptors[fd].connection;
    struct peer peer;
    if (!connection->channel->is_accepted) {
        if ((connection->reader.ring->tail & TAIL_ENDED) ||
            descriptors[fd].tcp.interval == INTERVAL_MAX)
            handshake_cancel(fd);
        return CONNECTION_NEGOTIATING;
    }
    if (sock_diag_find_peer(fd, &peer) < 0 || peer.mark != connection->proof) {
        handshake_cancel(fd);
        return CONNECTION_NEGOTIATING;
    }
    connection->proof = 0;
    set_mark(fd, MARK_NONE);
    attach(connection, fd);
    return CONNECTION_ACCELERATED;
}

/* ---- Both ends ---- */

void handshake_cancel(int fd)
{
    struct descriptor *descriptor = &descriptors[fd];
    if (descriptor->tcp.is_marked)
        set_mark(fd, MARK_NONE);
    if (!descriptor->connection)
        return;
    connection_end(descriptor->connection);
    connection_free(descriptor->connection);
    descriptor->connection = NULL;
}

static enum connection_state state_after(int error)
{
    if (error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS)
        return CONNECTION_NO_RESOURCES;
    return error == -ENOENT     ? CONNECTION_REMOTE
           : error == -ENOTCONN ? CONNECTION_CLOSING
                                : CONNECTION_NO_SOCK_DIAG;
}

static enum connection_state take_step(int fd)
{
    struct tcp_socket *tcp = &descriptors[fd].tcp;
    if (doorbell_is_open(&mailbox))
        receive_offers();
    if (connection_of(fd))
        return CONNECTION_ACCELERATED;
    if (descriptors[fd].connection)
        return check_acceptance(fd);
    if (holders_are_several(fd))
        return CONNECTION_SHARED;
    if (tcp->second.set)
        return CONNECTION_EPOLL;
    struct peer peer;
    int error = sock_diag_find_peer(fd, &peer);
    if (error)
        return state_after(error);
    if (!tcp->is_flagged)
        REAL(setsockopt)(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    tcp->is_flagged = true;
    if (!peer.is_flagged)
        return CONNECTION_PEER_PLAIN;
    if (peer.mark >> 60 == MARK_START >> 60 && peer.mark >> 56 != MARK_OURS >> 56)
        return CONNECTION_PEER_VERSION;
    if (peer.is_lower ? tcp->is_marked : peer.mark / MARK_PROOF != MARK_OURS / MARK_PROOF)
        return tcp->interval < TRAFFIC_PROVEN ? CONNECTION_NEGOTIATING : CONNECTION_PEER_PLAIN;
    if (options_need_kernel(fd))
        return CONNECTION_OPTION;
    if ((error = doorbell_open(&mailbox)) < 0)
        return state_after(error);
    if (!peer.is_lower)
        return make_offer(fd, peer.mark);
    set_mark(fd, MARK_OURS | (mailbox.id * DESCRIPTORS_MAX + (unsigned)fd));
    return CONNECTION_NEGOTIATING;
}

/* The first few attempts follow each other closely, and later ones ever less so. */
void handshake_attempt(int fd)
{
    struct tcp_socket *tcp = &descriptors[fd].tcp;
    const uint32_t traffic = tcp->traffic;
    if (descriptor_kind(fd) != KIND_CANDIDATE || traffic < tcp->next_attempt)
        return;
    tcp->next_attempt = MAX(2 * traffic, TRAFFIC_MIN);
    if (traffic < TRAFFIC_MIN)
        return;
    const uint64_t start = sheaf_now();
    budget = MIN(budget + (int64_t)((start - budget_time) / BUDGET_SHARE), BUDGET_MAX);
    budget_time = start;
    if ((budget <= 0 && traffic < TRAFFIC_PROVEN && !tcp->is_marked) || !process_may_handshake()) {
        tcp->next_attempt = MIN(tcp->next_attempt, traffic + TRAFFIC_PROVEN / 4);
        return;
    }
    const bool was_marked = tcp->is_marked;
    const enum connection_state state = take_step(fd);
    if (tcp->is_marked && !was_marked)
        tcp->interval = 0;
    tcp->interval = MIN(tcp->interval + 1 + tcp->interval / 2, INTERVAL_MAX);
    tcp->next_attempt = traffic + (tcp->interval + 3) / 4;
    if (state >= CONNECTION_REMOTE)
        socket_abandon(fd, state);
    else
        socket_set_state(fd, state);
    if (traffic < TRAFFIC_PROVEN)
        budget -= MIN((int64_t)(sheaf_now() - start), (int64_t)(100 * MICROSECOND));
}

/* A connection that keeps losing its channel needs ever more traffic for the next. */
void handshake_restart(int fd)
{
    struct tcp_socket *tcp = &descriptors[fd].tcp;
    tcp->channels = tcp->traffic < TRAFFIC_PROVEN ? (uint8_t)MIN(tcp->channels + 1, 12) : 0;
    tcp->traffic = 0;
    tcp->interval = 0;
    tcp->next_attempt = (uint32_t)TRAFFIC_MIN << tcp->channels;
}

void handshake_add_savings(int fd)
{
    budget = MIN(budget + (int64_t)(descriptors[fd].tcp.traffic * SAVING_PER_CALL), BUDGET_MAX);
}
