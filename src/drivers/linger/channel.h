/* Frames with their offload fields on a Unix socket, one in each message. */
#ifndef DRIVERS_LINGER_CHANNEL_H
#define DRIVERS_LINGER_CHANNEL_H

#include "drivers/linger/protocol.h"
#include "os/poller.h"

#define CHANNEL_PIECES_MAX 64

/* Room to receive one frame in. Linux's large frames may be a little over 64 KiB. */
struct channel_buffer {
    struct linger_frame_header header;
    uint8_t frame[65 * KIB];
};

struct channel {
    struct poller_watch watch; /* its `ready` is the owner's to set */
    struct poller *poller;
    struct pool *pool;
    int socket;     /* -1 while it is closed */
    bool is_full;   /* the socket took no more; the owner clears this once it is writable */
    bool is_paused; /* nothing is to be received for now */
};

/* Takes `socket`, also on failure. Returns 0 or -errno. */
int channel_open(struct channel *channel, int socket);
void channel_close(struct channel *channel);

/* After a change to `is_full` or `is_paused`. */
void channel_update_watch(struct channel *channel);

/* Sends from the front of `queue` until the socket is full. */
void channel_send(struct channel *channel, struct packet_queue *queue);

/* It is left out if the socket is full. */
void channel_report_pause(struct channel *channel);

#define CHANNEL_PAUSE 1

/* 0 with a packet, or with NULL for one that was dropped; CHANNEL_PAUSE; -EAGAIN; or -EPIPE. */
int channel_receive(struct channel *channel, struct channel_buffer *buffer, struct packet **packet);

#endif
