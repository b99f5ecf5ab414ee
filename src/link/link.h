/*
 * A link carries frames between a stack and the outside. It is a device with one or more queues.
 *
 * The device (struct link_device) holds what all queues agree on: the address, limits and offloads,
 * and whether a peer is there. A queue (struct link_queue) holds the receive and transmit state of
 * one stack, and that stack touches no other queue.
 *
 * A driver embeds both and fills in `link_driver`; the layer above fills in `link_upcalls`. In
 * between, this layer queues frames, impairs them if asked to, and does in software whatever
 * offload the driver lacks.
 */
#ifndef LINK_LINK_H
#define LINK_LINK_H

#include "api/link_types.h"
#include "buf/dma.h"
#include "buf/packet.h"
#include "link/peer.h"
#include "link/rx_budget.h"
#include "link/tcp_flow.h"
#include "wire/peer_status.h"

#define LINK_FRAME_MAX 65535

/*
 * A link whose `dma.total` is above LINK_FRAME_MAX carries BIG TCP: large frames of up to this
 * size, whose IP length is 0. It leaves room for headers, and for rounding 1 MiB up to segments.
 */
#define LINK_BIG_FRAME_MAX (1028 * KIB)

/* Senders that can wait do so once this much is queued, unless the driver asks for more bytes. */
#define LINK_BACKLOG_BYTES (128 * KIB)
#define LINK_BACKLOG_FRAMES 256
/* Frames from senders that cannot wait are dropped past these limits. */
#define LINK_QUEUE_BYTES (4 * MIB)
#define LINK_QUEUE_FRAMES 4096

enum link_offload {
    LINK_CHECKSUM_IPV4 = 0x1,
    LINK_CHECKSUM_IPV6 = 0x2,
    LINK_TSO_IPV4 = 0x4,
    LINK_TSO_IPV6 = 0x8,
};

/* What the driver can send, and to whom. */
struct link_capabilities {
    uint32_t mtu;
    unsigned offloads; /* enum link_offload */
    struct dma_limits dma;
    bool udp_gso;             /* it takes large UDP frames, which have no software fallback */
    bool always_copies;       /* so placing payload in its region saves nothing */
    enum link_peer peer;      /* until link_lose_peer() */
    bool accepts_peer_status; /* both ends know wire/peer_status.h */
    bool peer_serves_many;    /* so another program can have a link of its own to it */
};

/* The frame to which GRO is joining segments, if there is one. */
struct gro {
    struct packet *held;
    struct tcp_flow_data first;
};

struct impairment;
struct link_queue;
struct multipoint;
struct multipoint_port;
struct switch_port;

struct link_driver {
    /*
     * Sends packets from the front of `queue` for as long as it has room, and shows them to the
     * peer. They need no offload that the driver lacks. It makes no upcall.
     */
    void (*transmit)(struct link_queue *link, struct packet_queue *queue);
    /*
     * Frees what was sent, and passes up to `budget` frames to link_deliver(), during which
     * `transmit` may be called. Returns more than 0 if it did anything. May be NULL.
     */
    unsigned (*poll)(struct link_queue *link, unsigned budget);
    /* Whether `poll` would find nothing. It changes nothing. May be NULL, which means "unknown". */
    bool (*is_quiet)(struct link_queue *link);
    /* Asks for a wake-up before a sleep. False if there is work already. May be NULL. */
    bool (*prepare_sleep)(struct link_queue *link);
    /* Frees the queue, and the device with its last one. Borrowed frames may come back later. */
    void (*destroy)(struct link_queue *link);
    /* Reports how full the rings are. Called only while the link is up. May be NULL. */
    struct link_usage (*usage)(struct link_queue *link);
    /* See link/burst.h. The next `transmit` publishes them, even with no packet. May be NULL. */
    size_t (*reserve_burst)(struct link_queue *link, struct dma_segment *buffers, size_t count);
    /* The same for link_reserve_frame(). May be NULL. */
    uint8_t *(*reserve_frame)(struct link_queue *link, size_t length);
    /*
     * Returns whether the peer exists and has work outstanding, such as frames to take. Adds to
     * `progress` a number that changes whenever the peer does any of that work. May be NULL.
     */
    bool (*waits_for_peer)(struct link_queue *link, uint64_t *progress);
    /* See link_release_wake_up(). May be NULL. */
    void (*release_wake_up)(struct link_queue *link);
    /*
     * For link_lend() and link_take_back(): makes the memory that it holds return to `pool`. Only
     * the first may be refused, with false, by a driver that has other work than frames. May be
     * NULL.
     */
    bool (*change_pool)(struct link_queue *link, struct pool *pool);
};

struct link_upcalls {
    /* Takes the packet. */
    void (*receive)(void *upper, struct packet *packet);
    /* The device went up or down, or has other capabilities. The handler must not send. */
    void (*changed)(void *upper);
    /* The peer is paused, or has just resumed. May be NULL. */
    void (*paused)(void *upper);
    /* What became of one of a multipoint link's hosts. Other links never call it. */
    void (*host_changed)(void *upper, enum peer_status_kind kind, const struct ip_address *address);
};

/* Only the driver writes to it, except for `is_switch_port`, `is_proxy` and `name`. */
struct link_device {
    const struct link_driver *driver;
    struct link_capabilities caps;
    bool up;
    bool bare_ip;        /* frames have no Ethernet header */
    bool is_loopback;    /* it receives what it sends, and nothing else */
    bool is_switch_port; /* our end only forwards */
    bool is_proxy;       /* our end answers for other hosts, and passes their data on */
    bool worth_spinning; /* an idle poll is cheap and a wake-up is not */
    bool has_direct_rx;  /* it receives through link/direct_rx.h */
    bool is_refused;     /* it is down because it was turned away, or cannot be set up */
    struct mac_address mac;
    uint32_t inbound_frames; /* the device drops what comes past this many; 0 if it pushes back */
    /* NULL, or a bit for each TCP port that other stacks use at this link's addresses. */
    const uint8_t *foreign_ports;
    struct list queues;
    char down_reason[LINK_REASON_SIZE];
    char name[LINK_NAME_SIZE]; /* KIND:NAME, if it was opened from a spec */
};

struct link_queue {
    struct link_device *device;
    struct pool *pool; /* of the stack that uses the queue */

    /* See link/multipoint.h. At most one of these is set. */
    struct multipoint *multipoint;
    struct multipoint_port *port;

    /* Set by the layer above. */
    const struct link_upcalls *upcalls;
    void *upper;
    tcp_flow_finder *find_flow; /* may be NULL */
    /* For link_deliver_burst(). May be NULL. */
    size_t (*receive_burst)(void *upper, const struct dma_segment *frames, size_t count);
    struct link_capture *capture;
    struct link_steering *steering;
    struct switch_port *switch_port; /* NULL unless the stack is a switch */
    bool is_lent;                    /* see link_lend() */

    /* Receiving. */
    struct link_traffic received;
    struct rx_budget rx_budget;
    bool has_more;     /* the latest poll left frames behind */
    bool stop_polling; /* the driver is to deliver no more frames in this poll */
    bool is_held;      /* a port that is not to be polled for now */
    bool gro_enabled;  /* a batch is being delivered, and its segments may be joined */

    /* Sending. */
    bool backlog_borrows; /* some queued frame may lie in a peer's memory */
    bool has_unpublished_burst;
    bool holds_wake_up; /* more is about to follow, so the driver need not wake its peer yet */
    struct packet_queue backlog;
    size_t backlog_limit;  /* at first LINK_BACKLOG_BYTES */
    struct list waiters;   /* senders that wait for room */
    struct region *region; /* where payload must lie to be sent in place; NULL for anywhere */
    struct impairment *impairment;
    struct link_traffic sent;

    /* What this queue's stack has to know about the peer. See link/peer.h. */
    bool peer_paused;         /* whether or not the link is up */
    enum link_peer lost_peer; /* the layer above clears this once it has acted */
    struct peer_check peer_check;

    struct list_node poll_node; /* in its stack's list of active queues, or of idle ones */
    struct list *active_list;   /* while the queue is idle: the list to return to */
    struct list_node node;      /* among its device's queues */
    struct gro gro;
};

/* ---- For drivers ---- */

/*
 * Sets up a device with its first queue. The device starts down, with the settings' MTU or the
 * default, no offload and a usable MAC address.
 */
void link_init(struct link_queue *link, struct link_device *device,
               const struct link_driver *driver, struct pool *pool,
               const struct link_settings *settings);

/* Adds a queue, for the stack that owns `pool`. */
void link_add_queue(struct link_queue *link, struct link_device *device, struct pool *pool);

/* A change of the device's state reaches each of its queues, and through them their stacks. */
void link_set_up(struct link_device *device, const struct link_capabilities *caps);

/* The offloads of a driver that has them all, less those that the user turned off. */
static inline unsigned link_offloads_for(const struct link_settings *settings)
{
    const bool large = settings->scatter_gather && settings->segmentation;
    const unsigned segmentation = large ? LINK_TSO_IPV4 | LINK_TSO_IPV6 : 0;
    return settings->checksum ? LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 | segmentation : 0;
}

/* The limits of a driver that takes a frame in up to this many segments of any size. */
static inline struct dma_limits link_dma_limits(size_t segments)
{
    return (struct dma_limits){
        .segments = segments, .segment_size = LINK_FRAME_MAX, .total = LINK_FRAME_MAX};
}

/* Drops what is queued. `reason` is copied. A link that is down already reports a new reason. */
void link_set_down(struct link_device *device, const char *reason);

/*
 * Takes the link down because its peer is gone, after the peer's last frames were delivered. The
 * link must not come up again while `lost_peer` is set, or frames of the old connections could
 * reach the next peer.
 */
void link_lose_peer(struct link_device *device, const char *reason);

void link_start_checking_peer(struct link_queue *link);

/* Starts the periodic check for a paused peer, unless it is running. Sending does this. */
static inline void link_await_peer(struct link_queue *link)
{
    if (link->device->driver->waits_for_peer && !timer_is_armed(&link->peer_check.timer))
        link_start_checking_peer(link);
}

/* Saves an idle link the wake-up for a check. It forgets a pause without reporting that. */
void link_stop_checking_peer(struct link_queue *link);

void link_deliver(struct link_queue *link, struct packet *packet);

/* The same for a large frame that is longer than LINK_FRAME_MAX. */
void link_deliver_big(struct link_queue *link, struct packet *frame);

/* ---- For the layer above ---- */

/*
 * Takes the packet and queues it. Nothing reaches the driver before link_flush() or an impairment's
 * timer. Transient memory is copied at once, and a peer's if a flush leaves it waiting.
 */
void link_send(struct link_queue *link, struct packet *packet);

/* Gives the driver what it will take, then resumes the first waiter if there is room. */
void link_flush(struct link_queue *link);

/*
 * Clears `holds_wake_up`, and has the driver give the wake-up that it held back. A peer that is
 * woken for each part of a large transfer sleeps again in between, or takes over our core.
 */
void link_release_wake_up(struct link_queue *link);

/* Lets the driver receive. Returns more than 0 if it did anything. A flush should follow. */
unsigned link_poll(struct link_queue *link, unsigned budget);
bool link_prepare_sleep(struct link_queue *link);

/* Frames that are delivered outside a poll go between these two calls. */
void link_begin_batch(struct link_queue *link);
void link_end_batch(struct link_queue *link);

static inline bool link_is_lendable(const struct link_queue *link)
{
    return link->device->driver->change_pool && !link->impairment;
}

/*
 * Prepares the link to be polled and sent to by another thread, which has `pool`. The driver then
 * only moves frames. It finds them without a wake-up, leaves the poller and its armed timers alone,
 * and puts off any change of state until the link is taken back. Timers that it starts fire after
 * that too. Returns false if it cannot be lent just now.
 */
bool link_lend(struct link_queue *link, struct pool *pool);
void link_take_back(struct link_queue *link, struct pool *pool);

/* Whether frames wait here or in the impairment. */
bool link_is_sending(const struct link_queue *link);

void link_resume_all(struct link_queue *link);

/* Resumes all waiters, drops what is queued and has the driver destroy the queue. */
void link_destroy(struct link_queue *link);

/* Also true while the device is down because its peer has stopped it, as a paused guest does. */
static inline bool link_has_peer(const struct link_device *device)
{
    return device->caps.peer != LINK_PEER_UNKNOWN;
}

/* An impaired link stands for a path without BIG TCP. */
static inline bool link_has_big_tcp(const struct link_queue *link)
{
    return link->device->caps.dma.total > LINK_FRAME_MAX && !link->impairment;
}

static inline bool link_backlog_is_short(const struct link_queue *link)
{
    return link->backlog.bytes < link->backlog_limit && link->backlog.count < LINK_BACKLOG_FRAMES;
}

/* An impaired link stands for a router further on, which drops and never pushes back. */
static inline bool link_has_room(const struct link_queue *link)
{
    return link->device->up && (link_backlog_is_short(link) || link->impairment);
}

static inline bool link_has_foreign_port(const struct link_queue *link, uint16_t port)
{
    return link->device->foreign_ports && (link->device->foreign_ports[port / 8] >> port % 8 & 1);
}

/* Makes an idle queue active again. An idle one is not flushed, and is polled less often. */
static inline void link_wake(struct link_queue *link)
{
    if (!link->active_list)
        return;
    list_remove(&link->poll_node);
    list_append(link->active_list, &link->poll_node);
    link->active_list = NULL;
}

/* Queues a sender that waits for room, unless it is queued. It gives up with list_remove(). */
static inline void link_wait(struct link_queue *link, struct link_waiter *waiter)
{
    link_wake(link);
    if (!list_is_linked(&waiter->node))
        list_append(&link->waiters, &waiter->node);
}

#endif
