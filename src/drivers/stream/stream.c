/* A link on a stream socket: many frames a system call, no offloads, and no copy of ours. */
#include "drivers/stream/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "buf/copy_out.h"
#include "drivers/vm_socket.h"
#include "wire/byte_order.h"

#define PREFIX_SIZE 4
#define PEER_FRAME_MAX 69632 /* QEMU's own limit: a longer frame means that we are out of step */
#define FRAME_PIECES_MAX 64
#define BATCH_PIECES 512
#define BATCH_BYTES (128 * KIB)

struct stream {
    struct link_device device;
    struct link_queue link;
    struct unix_connector unix_connector;
    struct poller_watch watch;
    int socket; /* or -1 */
    bool worth_reading;
    bool is_full;  /* the socket took no more */
    bool has_room; /* again, and no poll has said so */

    /* Frames that left the link's queue, where a frame that has begun could be dropped. */
    struct packet_queue sending;
    size_t written;   /* of the first of them, with its prefix */
    int untaken;      /* the socket's measure of what the peer had not read, at the latest check */
    uint64_t takings; /* how often the peer was found to have read */

    struct store *cluster; /* that reads fill */
    struct chain unread;
};

static struct stream *stream_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct stream, link);
}

static void watch_for(struct stream *stream, unsigned events)
{
    /* A change to a watch that exists needs no memory, and so cannot fail. */
    (void)poller_set(stream->unix_connector.poller, &stream->watch, stream->socket, events);
}

static void hang_up(struct stream *stream)
{
    struct pool *pool = stream->link.pool;
    watch_for(stream, 0);
    close(stream->socket);
    stream->socket = -1;
    stream->worth_reading = false;
    stream->is_full = false;
    stream->written = 0;
    packet_queue_drop(pool, &stream->sending, DROP_LINK_DOWN);
    chain_clear(pool, &stream->unread);
}

static void part(struct stream *stream, const char *reason)
{
    hang_up(stream);
    unix_connector_reconnect(&stream->unix_connector);
    link_lose_peer(&stream->device, reason);
}

/* ---- Sending ---- */

struct batch {
    size_t count;
    size_t frames;
    struct iovec pieces[BATCH_PIECES];
    uint8_t prefixes[BATCH_PIECES / 2][PREFIX_SIZE];
};

static bool batch_add(struct batch *batch, struct link_queue *link, struct packet *packet)
{
    struct dma_segment segments[FRAME_PIECES_MAX];
    const int count = dma_load(link->pool, &link->device->caps.dma, &packet->chain, NULL, segments);
    if (count < 0)
        return false;
    uint8_t *prefix = batch->prefixes[batch->frames++];
    store32(prefix, (uint32_t)packet->chain.length);
    batch->pieces[batch->count++] = (struct iovec){prefix, PREFIX_SIZE};
    for (int i = 0; i < count; i++)
        batch->pieces[batch->count++] = (struct iovec){segments[i].data, segments[i].length};
    return true;
}

static bool batch_has_room(const struct batch *batch)
{
    return batch->count + 1 + FRAME_PIECES_MAX <= BATCH_PIECES;
}

/* The frames under way were loaded before, and have not gained pieces since. */
static void batch_fill(struct batch *batch, struct stream *stream, struct packet_queue *queue)
{
    batch->count = 0;
    batch->frames = 0;
    for (struct packet *packet = stream->sending.head; packet; packet = packet->next) {
        if (!batch_has_room(batch) || !batch_add(batch, &stream->link, packet))
            return;
    }
    while (queue->head && batch_has_room(batch) && stream->sending.bytes < BATCH_BYTES) {
        struct packet *packet = packet_queue_pop(queue);
        if (batch_add(batch, &stream->link, packet))
            packet_queue_push(&stream->sending, packet);
        else
            packet_drop(stream->link.pool, packet, DROP_NO_MEMORY);
    }
}

/* Returns how many bytes the socket took, after the first `skipped`; or a negated errno. */
static ssize_t batch_write(struct batch *batch, int socket, size_t skipped)
{
    for (size_t i = 0; i < batch->count && skipped; i++) {
        struct iovec *piece = &batch->pieces[i];
        const size_t part = MIN(skipped, piece->iov_len);
        *piece = (struct iovec){(uint8_t *)piece->iov_base + part, piece->iov_len - part};
        skipped -= part;
    }
    const struct msghdr message = {.msg_iov = batch->pieces, .msg_iovlen = batch->count};
    const ssize_t taken = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return taken < 0 ? -errno : taken;
}

static void retire(struct stream *stream, size_t bytes)
{
    struct packet_queue *sending = &stream->sending;
    stream->written += bytes;
    while (sending->head && stream->written >= PREFIX_SIZE + sending->head->chain.length) {
        stream->written -= PREFIX_SIZE + sending->head->chain.length;
        packet_free(stream->link.pool, packet_queue_pop(sending));
    }
}

/* What waits here must not hold another link's ring. Without memory it does, for a while. */
static void wait_for_room(struct stream *stream)
{
    for (struct packet *packet = stream->sending.head; packet; packet = packet->next)
        (void)chain_copy_out(stream->link.pool, &packet->chain);
    stream->is_full = true;
    watch_for(stream, POLLER_READABLE | POLLER_WRITABLE);
}

/* After an error the socket reads as ended, which a poll reports. */
static void stream_transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct stream *stream = stream_of(link);
    struct batch batch;
    while (!stream->is_full && (queue->head || stream->sending.head)) {
        batch_fill(&batch, stream, queue);
        if (!stream->sending.head)
            return;
        const ssize_t taken =
            batch.count ? batch_write(&batch, stream->socket, stream->written) : 0;
        if (taken > 0) {
            retire(stream, (size_t)taken);
            continue;
        }
        if (taken < 0 && taken != -EAGAIN)
            shutdown(stream->socket, SHUT_RDWR);
        wait_for_room(stream);
    }
}

/* ---- Receiving ---- */

static bool has_cluster(struct stream *stream)
{
    struct store *cluster = stream->cluster;
    if (cluster && cluster->references == 1)
        cluster->filled = 0;
    if (cluster && cluster->size - cluster->filled >= CLUSTER_MIN)
        return true;
    if (cluster)
        store_put(cluster);
    stream->cluster = pool_cluster(stream->link.pool, NULL, CLUSTER_MAX);
    return stream->cluster != NULL;
}

/* The bytes leave the socket only once a buffer is theirs, so that we never fall out of step. */
static const char *read_more(struct stream *stream)
{
    struct pool *pool = stream->link.pool;
    struct chain fresh = {0};
    stream->worth_reading = false;
    if (!has_cluster(stream))
        return NULL;
    struct store *cluster = stream->cluster;
    const size_t start = cluster->filled;
    if (!chain_attach(pool, &fresh, cluster, cluster->base + start, cluster->size - start))
        return NULL;
    const ssize_t length = recv(stream->socket, fresh.head->data, fresh.length, MSG_DONTWAIT);
    const bool has_ended = length == 0 || (length < 0 && errno != EAGAIN);
    const size_t taken = length > 0 ? (size_t)length : 0;
    stream->worth_reading = taken == fresh.length;
    chain_truncate(pool, &fresh, taken);
    cluster->filled = start + taken;
    chain_join(&stream->unread, &fresh);
    return has_ended ? "the peer closed the socket" : NULL;
}

static void deliver(struct stream *stream, size_t length)
{
    struct pool *pool = stream->link.pool;
    chain_trim_front(pool, &stream->unread, PREFIX_SIZE);
    struct cursor start = chain_start(&stream->unread);
    const bool is_frame = length > 0 && length <= LINK_FRAME_MAX;
    struct packet *packet = is_frame ? packet_new(pool) : NULL;
    const bool is_whole = packet && chain_share(pool, &packet->chain, &start, length);
    chain_trim_front(pool, &stream->unread, length);
    if (is_whole)
        link_deliver(&stream->link, packet);
    else
        packet_drop(pool, packet, is_frame ? DROP_NO_MEMORY : DROP_BAD_FRAME);
}

static unsigned receive(struct stream *stream, unsigned budget)
{
    unsigned count = 0;
    const char *end = NULL;
    while (count < budget && !end && !stream->link.stop_polling) {
        uint8_t prefix[PREFIX_SIZE];
        const bool has_prefix = chain_peek(&stream->unread, 0, prefix, sizeof prefix);
        const size_t length = has_prefix ? load32(prefix) : 0;
        if (length > PEER_FRAME_MAX) {
            end = "the peer sent an impossible frame length; is it a QEMU stream socket?";
        } else if (stream->unread.length >= PREFIX_SIZE + length) {
            deliver(stream, length);
            count++;
        } else if (stream->worth_reading) {
            end = read_more(stream);
        } else {
            break;
        }
    }
    stream->link.has_more = count == budget || stream->link.stop_polling;
    if (end)
        part(stream, end);
    return count + (end != NULL);
}

/* ---- The link ---- */

static void socket_ready(struct poller_watch *watch, unsigned events)
{
    struct stream *stream = CONTAINER_OF(watch, struct stream, watch);
    stream->worth_reading |= (events & (POLLER_READABLE | POLLER_FAILED)) != 0;
    if (events & POLLER_WRITABLE) {
        stream->is_full = false;
        stream->has_room = true;
        stream->takings++;
        watch_for(stream, POLLER_READABLE);
    }
}

static void meet(struct stream *stream)
{
    const int socket = machine_meet(&stream->link, &stream->unix_connector, stream->socket >= 0);
    if (socket < 0)
        return;
    stream->socket = socket;
    if (poller_set(stream->unix_connector.poller, &stream->watch, socket, POLLER_READABLE) < 0) {
        part(stream, "the peer's socket cannot be watched");
        return;
    }
    stream->device.caps.peer = LINK_PEER_HOST;
    link_set_up(&stream->device, &stream->device.caps);
}

static unsigned stream_poll(struct link_queue *link, unsigned budget)
{
    struct stream *stream = stream_of(link);
    unsigned work = stream->socket >= 0 ? receive(stream, budget) : 0;
    if (stream->has_room) {
        stream->has_room = false;
        stream_transmit(link, &(struct packet_queue){0});
        work++;
    }
    /* A peer that has left is read to its end before the next is turned away. */
    if (stream->unix_connector.is_due && !work) {
        meet(stream);
        work++;
    }
    return work;
}

static bool stream_prepare_sleep(struct link_queue *link)
{
    const struct stream *stream = stream_of(link);
    return !stream->worth_reading && !stream->has_room && !stream->unix_connector.is_due;
}

static bool stream_waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    struct stream *stream = stream_of(link);
    int untaken = 0;
    if (stream->socket < 0 || ioctl(stream->socket, SIOCOUTQ, &untaken) < 0)
        return false;
    stream->takings += untaken < stream->untaken;
    stream->untaken = untaken;
    *progress += stream->takings;
    return untaken > 0;
}

static void stream_destroy(struct link_queue *link)
{
    struct stream *stream = stream_of(link);
    if (stream->socket >= 0)
        hang_up(stream);
    if (stream->cluster)
        store_put(stream->cluster);
    unix_connector_close(&stream->unix_connector);
    memory_release(&link->pool->runtime->memory, stream, sizeof *stream);
}

int stream_link_open(struct pool *pool, struct poller *poller,
                     const struct unix_connector_settings *place,
                     const struct link_settings *settings, struct link_queue **link,
                     struct sheaf_error *error)
{
    static const struct link_driver driver = {
        .transmit = stream_transmit,
        .poll = stream_poll,
        .prepare_sleep = stream_prepare_sleep,
        .destroy = stream_destroy,
        .waits_for_peer = stream_waits_for_peer,
    };
    struct stream *stream = memory_allocate(&pool->runtime->memory, sizeof *stream);
    if (!stream)
        return error_set(error, -ENOMEM, "there is no memory for a stream link");
    link_init(&stream->link, &stream->device, &driver, pool, settings);
    stream->device.caps.dma.segments = settings->scatter_gather ? FRAME_PIECES_MAX : 1;
    stream->socket = -1;
    stream->watch.ready = socket_ready;
    const int result =
        unix_connector_open(&stream->unix_connector, pool->runtime, poller, place, error);
    if (result) {
        link_destroy(&stream->link);
        return result;
    }
    link_set_down(&stream->device, MACHINE_AWAITED);
    *link = &stream->link;
    return 0;
}
