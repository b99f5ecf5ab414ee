/* UDP streams send and receive in batches. A client has a socket for each, a server one for all. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "config/address.h"
#include "iperf/transfer.h"
#include "iperf/verify_pattern.h"
#include "session/sockets.h"

#define BATCH 32

/* With --verify, what follows the header is the pattern, as if datagrams were laid end to end. */
static uint64_t pattern_offset(const struct transfer *transfer, uint64_t sequence, size_t header)
{
    return (sequence - 1) * transfer->block + header;
}

bool transfer_udp_send(struct stream *stream, uint64_t allowance)
{
    struct transfer *transfer = stream->transfer;
    struct counts *counts = &stream->arrivals.counts;
    const bool wide = transfer->settings.wide_counters;
    const size_t header = datagram_header_size(wide);
    const uint64_t now = sheaf_now();
    struct sheaf_datagram batch[BATCH];
    size_t count = 0;
    for (uint64_t bytes = 0;
         count < BATCH && bytes < transfer->unsent && stream->offset + bytes < allowance; count++) {
        uint8_t *data = transfer->memory + count * transfer->block;
        const size_t length = MAX(MIN(transfer->block, transfer->unsent - bytes), header);
        const uint64_t sequence = (uint64_t)counts->packets + count + 1;
        datagram_stamp(data, wide, sequence, now);
        if (transfer->settings.verify)
            pattern_fill(data + header, length - header,
                         pattern_offset(transfer, sequence, header));
        batch[count] = (struct sheaf_datagram){.data = data, .length = length};
        if (transfer->shared != NULL)
            batch[count].peer = stream->remote;
        bytes += length;
    }
    const int sent = count > 0 ? sheaf_send_datagrams(stream->socket, batch, count) : 0;
    if (sent < 0 && sent != -EAGAIN && sent != -ENOMEM && sent != -ENOBUFS)
        transfer_fail(stream, sent);
    for (size_t i = 0; i < count && (int)i < sent; i++) {
        transfer->unsent -= MIN(batch[i].length, transfer->unsent);
        transfer->delivered += batch[i].length;
        stream->offset += batch[i].length;
        counts->bytes += (int64_t)batch[i].length;
        counts->packets++;
    }
    return sent > 0;
}

static bool is_from(const struct stream *stream, const struct sheaf_endpoint *peer)
{
    return stream->remote.port == peer->port &&
           address_equal(&stream->remote.address, &peer->address);
}

static struct stream *find_stream(struct transfer *transfer, const struct sheaf_endpoint *peer)
{
    for (size_t i = 0; i < transfer->count; i++) {
        if (is_from(&transfer->streams[i], peer))
            return &transfer->streams[i];
    }
    return NULL;
}

/* A client repeats its request if the reply was lost. Old ones use other bytes, so any will do. */
static void accept_stream(struct transfer *transfer, const struct sheaf_endpoint *peer)
{
    if (find_stream(transfer, peer) == NULL) {
        if (transfer->count == transfer->settings.streams ||
            !address_equal(&peer->address, &transfer->client.address))
            return;
        transfer_add(transfer, transfer->shared)->remote = *peer;
    }
    char text[] = UDP_CONNECT_REPLY;
    const struct sheaf_datagram reply = {.data = text, .length = UDP_CONNECT_SIZE, .peer = *peer};
    sheaf_send_datagrams(transfer->shared, &reply, 1);
}

static void count_datagram(struct stream *stream, const struct sheaf_datagram *datagram,
                           uint64_t now)
{
    struct transfer *transfer = stream->transfer;
    const bool wide = transfer->settings.wide_counters;
    const size_t header = datagram_header_size(wide);
    const size_t length = MIN(datagram->length, transfer->block);
    if (length < header || transfer->sender || !transfer->running)
        return;
    const uint8_t *data = datagram->data;
    const uint64_t sequence = datagram_count(&stream->arrivals, data, length, wide, now);
    transfer_verify(stream, data + header, length - header,
                    pattern_offset(transfer, sequence, header));
    transfer->delivered += length;
}

/* `stream` is the socket's own, or NULL for the shared socket. */
static void handle(struct transfer *transfer, struct sheaf_socket *socket, struct stream *stream,
                   unsigned events)
{
    struct sheaf_datagram batch[BATCH];
    if ((events & SHEAF_WRITABLE) != 0 && transfer->sender)
        transfer->next_send = 0;
    while (events & SHEAF_READABLE) {
        for (size_t i = 0; i < BATCH; i++)
            batch[i] = (struct sheaf_datagram){.data = transfer->memory + i * transfer->block,
                                               .length = transfer->block};
        const int count = sheaf_recv_datagrams(socket, batch, BATCH);
        if (count <= 0) {
            if (count != -EAGAIN && stream != NULL)
                transfer_fail(stream, count);
            return;
        }
        const uint64_t now = sheaf_now();
        for (int i = 0; i < count; i++) {
            if (transfer->shared != NULL && batch[i].length == UDP_CONNECT_SIZE)
                accept_stream(transfer, &batch[i].peer);
            if (transfer->shared != NULL && (stream == NULL || !is_from(stream, &batch[i].peer)))
                stream = find_stream(transfer, &batch[i].peer);
            if (stream != NULL)
                count_datagram(stream, &batch[i], now);
        }
    }
}

static void on_shared(struct sheaf_socket *socket, unsigned events, void *context)
{
    handle(context, socket, NULL, events);
}

static void on_stream(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct stream *stream = context;
    const int error = (events & SHEAF_FAILED) != 0 ? sheaf_socket_error(socket) : 0;
    /* A path that is too narrow costs a datagram, and the stack fragments the next ones. */
    if (error < 0 && error != -EMSGSIZE)
        transfer_fail(stream, error);
    handle(stream->transfer, socket, stream, events);
}

static bool allocate(struct transfer *transfer)
{
    transfer->block = transfer->settings.block;
    transfer->memory = session_allocate(transfer->session, BATCH * transfer->block);
    if (transfer->memory == NULL)
        return false;
    pattern_fill(transfer->memory, BATCH * transfer->block, 0);
    return true;
}

bool transfer_accept_udp(struct transfer *transfer, const struct sheaf_endpoint *local,
                         const struct sheaf_endpoint *client)
{
    transfer->client = *client;
    transfer->shared = sockets_serve(transfer->session, SHEAF_UDP, *local);
    if (transfer->shared == NULL || !allocate(transfer))
        return false;
    sheaf_socket_watch(transfer->shared, on_shared, transfer);
    return true;
}

bool transfer_udp_start(struct transfer *transfer)
{
    if (transfer->shared != NULL)
        return true;
    if (!allocate(transfer))
        return false;
    for (size_t i = 0; i < transfer->count; i++)
        sheaf_socket_watch(transfer->streams[i].socket, on_stream, &transfer->streams[i]);
    return true;
}
