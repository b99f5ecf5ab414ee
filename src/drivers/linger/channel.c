#include "drivers/linger/channel.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_BUFFER (2 * MIB) /* Linux grants what net.core.wmem_max allows */

int channel_open(struct channel *channel, int socket)
{
    const int size = SOCKET_BUFFER;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    channel->socket = socket;
    const int error = poller_set(channel->poller, &channel->watch, socket, POLLER_READABLE);
    if (error)
        channel_close(channel);
    return error;
}

void channel_close(struct channel *channel)
{
    if (channel->socket < 0)
        return;
    poller_remove(channel->poller, &channel->watch);
    close(channel->socket);
    channel->socket = -1;
    channel->is_full = false;
    channel->is_paused = false;
}

/* A paused channel stays watched, so that resuming cannot fail. It reports a hang-up only once. */
void channel_update_watch(struct channel *channel)
{
    const unsigned events = (channel->is_paused ? POLLER_EDGE : POLLER_READABLE) |
                            (channel->is_full ? POLLER_WRITABLE : 0U);
    (void)poller_set(channel->poller, &channel->watch, channel->socket, events);
}

static int send_one(struct channel *channel, struct packet *packet)
{
    static const struct dma_limits limits = {.segments = CHANNEL_SEGMENTS_MAX,
                                             .segment_size = SIZE_MAX,
                                             .total = sizeof((struct channel_buffer *)0)->frame};
    struct dma_segment segments[CHANNEL_SEGMENTS_MAX];
    const int count = dma_load(channel->pool, &limits, &packet->chain, NULL, segments);
    if (count < 0)
        return count;
    struct linger_frame_header header = {packet->checksum, packet->is_ipv6, packet->checksum_start,
                                         packet->checksum_offset, packet->segment_size};
    struct iovec vector[1 + CHANNEL_SEGMENTS_MAX];
    vector[0] = (struct iovec){&header, sizeof header};
    for (int i = 0; i < count; i++)
        vector[1 + i] = (struct iovec){segments[i].data, segments[i].length};
    const struct msghdr message = {.msg_iov = vector, .msg_iovlen = (size_t)count + 1};
    return sendmsg(channel->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

void channel_send(struct channel *channel, struct packet_queue *queue)
{
    while (queue->head && !channel->is_full) {
        const int error = send_one(channel, queue->head);
        if (error == -EAGAIN) {
            channel->is_full = true;
            channel_update_watch(channel);
        } else if (error) {
            packet_drop(channel->pool, packet_queue_pop(queue), DROP_LINK_ERROR);
        } else {
            packet_free(channel->pool, packet_queue_pop(queue));
        }
    }
}

void channel_report_pause(struct channel *channel)
{
    const struct linger_frame_header header = {0};
    (void)send(channel->socket, &header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool channel_has_unread(const struct channel *channel)
{
    int unread = 0;
    return channel->socket >= 0 && ioctl(channel->socket, SIOCOUTQ, &unread) == 0 && unread > 0;
}

static struct packet *packet_from(struct pool *pool, const struct channel_buffer *buffer,
                                  size_t length)
{
    const struct linger_frame_header *header = &buffer->header;
    struct packet *packet = packet_new(pool);
    if (!packet ||
        chain_write(pool, &packet->chain, NULL, COPY_KEEP, buffer->frame, length) < length) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return NULL;
    }
    packet->checksum = header->checksum;
    packet->is_ipv6 = header->is_ipv6 != 0;
    packet->checksum_start = header->checksum_start;
    packet->checksum_offset = header->checksum_offset;
    packet->segment_size = header->segment_size;
    return packet;
}

int channel_receive(struct channel *channel, struct channel_buffer *buffer, struct packet **packet)
{
    /* A reset is reported once, ahead of what the peer sent before it closed. */
    ssize_t length = recv(channel->socket, buffer, sizeof *buffer, MSG_DONTWAIT | MSG_TRUNC);
    if (length < 0 && errno == ECONNRESET)
        length = recv(channel->socket, buffer, sizeof *buffer, MSG_DONTWAIT | MSG_TRUNC);
    *packet = NULL;
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
    if ((size_t)length == sizeof buffer->header)
        return CHANNEL_PAUSE;
    if ((size_t)length < sizeof buffer->header || (size_t)length > sizeof *buffer ||
        buffer->header.checksum > CHECKSUM_VERIFIED)
        packet_drop(channel->pool, NULL, DROP_BAD_FRAME);
    else
        *packet = packet_from(channel->pool, buffer, (size_t)length - sizeof buffer->header);
    return 0;
}
