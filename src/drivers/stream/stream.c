#include "drivers/stream/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "buf/copy_out.h"
#include "drivers/vm_socket.h"
#include "wire/byte_order.h"

#define PREFIX_SIZE 4
#define PEER_FRAME_MAX 69632 /* QEMU's own limit; a longer one means that framing was lost */
#define BATCH_PIECES 512
#define BATCH_BYTES (128 * KIB)

struct stream {
    struct link_device device;
    struct link_queue link;
    struct vm_socket socket;
    bool is_full; /* the socket took no more */

    /* These left the backlog, which could drop a partly written frame. Each has its prefix. */
    struct packet_queue sending;
    int unread_bytes;    /* what the peer had not read (SIOCOUTQ), at the latest check */
    uint64_t peer_reads; /* how often the peer was found to have read */

    struct store *cluster; /* that reads fill */
    struct chain unread;
};

static struct stream *stream_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct stream, link);
}

static void drop_buffered(struct stream *stream)
{
    packet_queue_drop(stream->link.pool, &stream->sending, DROP_LINK_DOWN);
    chain_clear(stream->link.pool, &stream->unread);
    stream->is_full = false;
}

/* ---- Sending ---- */

static void take_frames(struct stream *stream, struct packet_queue *queue)
{
    struct pool *pool = stream->link.pool;
    struct packet_queue *sending = &stream->sending;
    while (queue->head && sending->bytes < BATCH_BYTES && sending->count < BATCH_PIECES / 2) {
        struct packet *packet = packet_queue_pop(queue);
        struct chain *chain = &packet->chain;
        const bool must_gather =
            stream->device.caps.dma.segments == 1 && chain->head != chain->tail;
        if ((must_gather && !chain_defragment(pool, chain, NULL, COPY_DEFRAGMENT)) ||
            !chain_prepend(pool, chain, PREFIX_SIZE)) {
            packet_drop(pool, packet, DROP_NO_MEMORY);
            continue;
        }
        store32(chain->head->data, (uint32_t)(chain->length - PREFIX_SIZE));
        packet_queue_push(sending, packet);
    }
}

/* Removes from `sending` what the socket takes. Returns 0 or a negated errno. */
static int write_frames(struct stream *stream)
{
    struct packet_queue *sending = &stream->sending;
    struct iovec pieces[BATCH_PIECES];
    size_t count = 0;
    for (const struct packet *packet = sending->head; packet; packet = packet->next) {
        for (const struct buf *buf = packet->chain.head; buf && count < BATCH_PIECES;
             buf = buf->next)
            pieces[count++] = (struct iovec){buf->data, buf->length};
    }
    const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    const ssize_t taken = sendmsg(stream->socket.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (taken < 0)
        return -errno;
    size_t left = (size_t)taken;
    while (sending->head && left >= sending->head->chain.length) {
        left -= sending->head->chain.length;
        packet_free(stream->link.pool, packet_queue_pop(sending));
    }
    if (sending->head)
        chain_trim_front(stream->link.pool, &sending->head->chain, left);
    sending->bytes -= left;
    return 0;
}

/* Frames that wait here must not hold another link's ring. They only do so without memory. */
static void wait_for_room(struct stream *stream)
{
    for (struct packet *packet = stream->sending.head; packet; packet = packet->next)
        (void)chain_copy_out(stream->link.pool, &packet->chain);
    stream->is_full = true;
    vm_socket_await_room(&stream->socket);
}

/* After an error the socket reads as ended, which a poll reports. */
static void stream_transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct stream *stream = stream_of(link);
    while (!stream->is_full && (queue->head || stream->sending.head)) {
        take_frames(stream, queue);
        const int error = stream->sending.head ? write_frames(stream) : 0;
        if (error && error != -EAGAIN)
            shutdown(stream->socket.fd, SHUT_RDWR);
        if (error)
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

/* The buffer is allocated before the read, so that a lack of memory never loses the framing. */
static const char *read_more(struct stream *stream)
{
    struct pool *pool = stream->link.pool;
    struct chain fresh = {0};
    stream->socket.is_readable = false;
    if (!has_cluster(stream))
        return NULL;
    struct store *cluster = stream->cluster;
    const size_t start = cluster->filled;
    if (!chain_attach(pool, &fresh, cluster, cluster->base + start, cluster->size - start))
        return NULL;
    const ssize_t length = recv(stream->socket.fd, fresh.head->data, fresh.length, MSG_DONTWAIT);
    const bool has_ended = length == 0 || (length < 0 && errno != EAGAIN);
    const size_t taken = length > 0 ? (size_t)length : 0;
    stream->socket.is_readable = taken == fresh.length;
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
        } else if (stream->socket.is_readable) {
            end = read_more(stream);
        } else {
            break;
        }
    }
    stream->link.has_more = count == budget || stream->link.stop_polling;
    if (end) {
        drop_buffered(stream);
        vm_socket_hang_up(&stream->socket);
        unix_connector_reconnect(&stream->socket.connector);
        link_lose_peer(&stream->device, end);
    }
    return count + (end != NULL);
}

/* ---- The link ---- */

static unsigned stream_poll(struct link_queue *link, unsigned budget)
{
    struct stream *stream = stream_of(link);
    unsigned work = stream->socket.fd >= 0 ? receive(stream, budget) : 0;
    if (stream->socket.is_writable) {
        stream->socket.is_writable = false;
        stream->is_full = false;
        stream->peer_reads++;
        stream_transmit(link, &(struct packet_queue){0});
        work++;
    }
    /* A peer that has left is read to its end first, so that the next one is not refused. */
    if (stream->socket.connector.is_due && !work) {
        if (vm_socket_accept(&stream->socket, POLLER_READABLE)) {
            stream->device.caps.peer = LINK_PEER_HOST;
            link_set_up(&stream->device, &stream->device.caps);
        }
        work++;
    }
    return work;
}

static bool stream_prepare_sleep(struct link_queue *link)
{
    const struct stream *stream = stream_of(link);
    return !stream->socket.is_readable && !stream->socket.is_writable &&
           !stream->socket.connector.is_due;
}

static bool stream_waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    struct stream *stream = stream_of(link);
    int unread_bytes = 0;
    if (stream->socket.fd < 0 || ioctl(stream->socket.fd, SIOCOUTQ, &unread_bytes) < 0)
        return false;
    stream->peer_reads += unread_bytes < stream->unread_bytes;
    stream->unread_bytes = unread_bytes;
    *progress += stream->peer_reads;
    return unread_bytes > 0;
}

static void stream_destroy(struct link_queue *link)
{
    struct stream *stream = stream_of(link);
    drop_buffered(stream);
    if (stream->cluster)
        store_put(stream->cluster);
    vm_socket_close(&stream->socket);
    memory_release(&link->pool->runtime->memory, stream, sizeof *stream);
}

int stream_link_open(struct pool *pool, struct poller *poller,
                     const struct unix_connector_settings *socket,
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
        return error_set(error, -ENOMEM,
                         "there is no memory for a stream link; raise the memory limit");
    link_init(&stream->link, &stream->device, &driver, pool, settings);
    stream->device.caps.dma.segments = settings->scatter_gather ? BATCH_PIECES : 1;
    const int result = vm_socket_open(&stream->socket, &stream->link, poller, socket, error);
    if (result)
        link_destroy(&stream->link);
    else
        *link = &stream->link;
    return result;
}
