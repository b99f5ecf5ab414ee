/* Carries frames and their offload fields over a Unix socket, one frame in each message. */
#ifndef DRIVERS_LINGER_CHANNEL_H
#define DRIVERS_LINGER_CHANNEL_H

#include "drivers/linger/protocol.h"
#include "link/link.h"
#include "os/poller.h"

#define CHANNEL_SEGMENTS_MAX 64

/* Room for one received frame. Linux's GSO frames may be a little over 64 KiB. */
struct channel_buffer {
    struct linger_frame_header header;
    uint8_t frame[65 * KIB];
};

struct channel {
    struct poller_watch watch; /* the owner sets its `ready` */
    struct poller *poller;
    struct pool *pool;
    int socket;     /* -1 while it is closed */
    bool is_full;   /* the socket took no more; the owner clears this once it is writable */
    bool is_paused; /* nothing is to be received for now */
};

/* Takes `socket`, also on failure. Returns 0 or -errno. */
int channel_open(struct channel *channel, int socket);
void channel_close(struct channel *channel);

/* Call it after a change to `is_full` or `is_paused`. */
void channel_update_watch(struct channel *channel);

/* Sends from the front of `queue` until the socket is full. */
void channel_send(struct channel *channel, struct packet_queue *queue);

/* Tells the other end that the link's peer is paused, unless the socket is full. */
void channel_report_pause(struct channel *channel);

/* Whether the channel is open and the other end has yet to read something that was sent. */
bool channel_has_unread(const struct channel *channel);

#define CHANNEL_PAUSE 1

/* Returns 0 with a packet, which is NULL if it was dropped; CHANNEL_PAUSE; -EAGAIN; or -EPIPE. */
int channel_receive(struct channel *channel, struct channel_buffer *buffer, struct packet **packet);

#endif
