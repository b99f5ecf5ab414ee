#include "drivers/tap/tap.h"

#include <errno.h>
#include <sys/uio.h>

#include "drivers/tap/attach.h"
#include "drivers/tap/big_tcp.h"
#include "drivers/tap/udp_join.h"
#include "drivers/virtio_net_header.h"
#include "link/direct_rx.h"
#include "link/offload.h"
#include "os/repeatable.h"

#define SEGMENTS_MAX 128

/*
 * The device's queue counts a large UDP frame as one, so a flood of them would keep other traffic
 * waiting many times as long. If this many of their datagrams come without the queue running
 * empty, the kernel has to segment them itself for a while.
 */
#define UDP_GSO_BACKLOG_MAX 8192
#define UDP_GSO_PAUSE SECOND

struct tap {
    struct link_device device;
    struct link_queue link;
    struct tap_device kernel;
    struct poller *poller;
    struct poller_watch watch;
    bool may_be_readable; /* since the last empty read, the poller said so or we wrote */
    struct timer deferral;
    size_t udp_gso_backlog;        /* datagrams of large frames since the last empty read */
    uint64_t udp_gso_paused_until; /* or 0 */
    struct direct_rx direct_rx;
    struct big_tcp big_tcp;
};

static struct tap *tap_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct tap, link);
}

/* ---- Sending ---- */

static enum drop_reason reason_for(int error)
{
    switch (error) {
    case EIO:    /* the device is down */
    case EBADFD: /* it is gone, which the next read reports */
        return DROP_LINK_DOWN;
    case ENOMEM:
    case ENOBUFS:
        return DROP_NO_MEMORY;
    case EMSGSIZE:
    case EFBIG:
        return DROP_TOO_BIG;
    default:
        return DROP_LINK_ERROR;
    }
}

static int write_frame(struct tap *tap, struct packet *packet)
{
    struct dma_segment segments[SEGMENTS_MAX];
    struct dma_limits limits = tap->device.caps.dma;
    limits.total = limits.segment_size = BIG_TCP_SIZE_MAX;
    const int count = dma_load(tap->link.pool, &limits, &packet->chain, NULL, segments);
    if (count < 0)
        return count;
    struct virtio_net_hdr header = virtio_net_header_for(packet);
    struct iovec vector[1 + SEGMENTS_MAX];
    vector[0] = (struct iovec){&header, sizeof header};
    for (int i = 0; i < count; i++)
        vector[1 + i] = (struct iovec){segments[i].data, segments[i].length};
    return repeatable_writev(tap->kernel.fd, vector, 1 + count) < 0 ? -errno : 0;
}

/* Sends the first frames of the queue as one. False if they are still there. */
static bool send_joined(struct tap *tap, struct packet_queue *queue)
{
    struct pool *pool = tap->link.pool;
    size_t parts = 0;
    const bool is_udp = queue->head->checksum_offset == UDP_CHECKSUM_OFFSET;
    struct packet *joined = NULL;
    if (!is_udp)
        joined = big_tcp_join(&tap->big_tcp, pool, queue, SEGMENTS_MAX, &parts);
    else if (tap->device.caps.udp_gso && !tap->device.is_switch_port)
        joined = udp_join(pool, queue, tap->kernel.bare_ip, &parts);
    if (!joined)
        return false;
    const int result = write_frame(tap, joined);
    packet_free(pool, joined);
    if (!is_udp)
        big_tcp_note_result(&tap->big_tcp, result == 0, pool->runtime->now);
    if (result < 0)
        return false;
    for (; parts > 0; parts--)
        packet_free(pool, packet_queue_pop(queue));
    return true;
}

static void tap_transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct tap *tap = tap_of(link);
    while (queue->head) {
        if (!send_joined(tap, queue)) {
            struct packet *packet = packet_queue_pop(queue);
            const int result = write_frame(tap, packet);
            if (result < 0)
                packet_drop(link->pool, NULL, reason_for(-result));
            packet_free(link->pool, packet);
        }
        /* The kernel handles a frame inside the write, so its answer is often there already. */
        tap->may_be_readable = true;
    }
}

/* ---- Receiving ---- */

static void resume_udp_gso(struct tap *tap)
{
    tap->udp_gso_backlog = 0;
    tap->udp_gso_paused_until = 0;
    tap_device_allow_udp_gso(&tap->kernel, true);
}

static void limit_udp_gso_backlog(struct tap *tap, size_t datagrams)
{
    tap->udp_gso_backlog += datagrams;
    if (tap->udp_gso_backlog <= UDP_GSO_BACKLOG_MAX || tap->udp_gso_paused_until)
        return;
    tap->udp_gso_paused_until = tap->link.pool->runtime->now + UDP_GSO_PAUSE;
    tap_device_allow_udp_gso(&tap->kernel, false);
}

/* The datagrams of one UDP_SEGMENT call come in one read. Returns how many frames that makes. */
static int deliver_datagrams(struct tap *tap, struct packet *frame)
{
    struct packet_queue datagrams = gso_split(tap->link.pool, frame, tap->kernel.bare_ip, 0);
    const int count = (int)MAX(datagrams.count, 1);
    limit_udp_gso_backlog(tap, datagrams.count);
    while (datagrams.head)
        link_deliver(&tap->link, packet_queue_pop(&datagrams));
    return count;
}

/*
 * Takes one frame off the device, if only to drop it: left there, it would keep the loop awake.
 * Returns how many frames it counts as, or a negated errno.
 */
static int read_frame(struct tap *tap)
{
    struct virtio_net_hdr header;
    struct dma_segment pieces[DIRECT_RX_SEGMENTS_MAX];
    struct iovec vector[1 + DIRECT_RX_SEGMENTS_MAX];
    const size_t count = direct_rx_prepare(&tap->direct_rx, pieces);
    vector[0] = (struct iovec){&header, sizeof header};
    for (size_t i = 0; i < count; i++)
        vector[1 + i] = (struct iovec){pieces[i].data, pieces[i].length};
    const ssize_t total = repeatable_readv(tap->kernel.fd, vector, (int)(1 + count));
    if (total < 0)
        return -errno;

    struct packet *packet = direct_rx_complete(&tap->direct_rx, (size_t)total - sizeof header);
    if (!packet)
        return 1;
    big_tcp_observe(&tap->big_tcp, packet);
    if (virtio_net_header_apply(&header, tap->kernel.bare_ip, packet))
        link_deliver(&tap->link, packet);
    else if (virtio_net_header_apply_udp(&header, tap->kernel.bare_ip, packet))
        return deliver_datagrams(tap, packet);
    else
        packet_drop(tap->link.pool, packet, DROP_BAD_OFFLOAD);
    return 1;
}

/* The descriptor of a deleted device reports an error for ever, so it is watched no longer. */
static void lose_device(struct tap *tap)
{
    struct sheaf_error reason;
    error_set(&reason, 0, "the device %s was deleted; make it again and reopen the link",
              tap->kernel.name);
    poller_remove(tap->poller, &tap->watch);
    tap->may_be_readable = false;
    /* The peer counts as a host only now: Linux's connections outlive a link that we reopen. */
    tap->device.caps.peer = LINK_PEER_HOST;
    link_lose_peer(&tap->device, reason.text);
}

static unsigned tap_poll(struct link_queue *link, unsigned budget)
{
    struct tap *tap = tap_of(link);
    unsigned done = 0;
    if (tap->udp_gso_paused_until && link->pool->runtime->now >= tap->udp_gso_paused_until)
        resume_udp_gso(tap);
    tap->may_be_readable |= link->is_lent;
    while (tap->may_be_readable && done < budget && !link->stop_polling) {
        const int result = read_frame(tap);
        if (result == -EAGAIN || (result == -EBADFD && link->is_lent)) {
            tap->may_be_readable = false;
            tap->udp_gso_backlog = 0;
            break;
        }
        done += (unsigned)MAX(result, 1);
        if (result == -EBADFD)
            lose_device(tap);
        else if (result < 0) /* the kernel could not describe one frame, and dropped it */
            packet_drop(link->pool, NULL, DROP_LINK_ERROR);
    }
    link->has_more = tap->may_be_readable;
    return done;
}

static bool tap_prepare_sleep(struct link_queue *link)
{
    return !tap_of(link)->may_be_readable;
}

static void device_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    CONTAINER_OF(watch, struct tap, watch)->may_be_readable = true;
}

/* If it fails, the deferral's timer tries again. */
static void watch_again(struct tap *tap, struct runtime *runtime)
{
    tap->may_be_readable = true;
    if (poller_set(tap->poller, &tap->watch, tap->kernel.fd, POLLER_READABLE) < 0)
        timer_arm(&runtime->timers, &tap->deferral, runtime->now + MILLISECOND);
}

static void end_deferral(struct timer *timer)
{
    struct tap *tap = CONTAINER_OF(timer, struct tap, deferral);
    if (tap->device.up)
        watch_again(tap, tap->link.pool->runtime);
}

void tap_link_defer_wakeups(struct link_queue *link, uint64_t duration)
{
    struct runtime *runtime = link->pool->runtime;
    if (link->device->driver->poll != tap_poll || timer_is_armed(&tap_of(link)->deferral))
        return;
    struct tap *tap = tap_of(link);
    poller_remove(tap->poller, &tap->watch);
    timer_arm(&runtime->timers, &tap->deferral, runtime->now + duration);
}

void tap_link_resume_wakeups(struct link_queue *link)
{
    if (link->device->driver->poll != tap_poll || !timer_is_armed(&tap_of(link)->deferral))
        return;
    timer_cancel(&link->pool->runtime->timers, &tap_of(link)->deferral);
    end_deferral(&tap_of(link)->deferral);
}

/* While the link is lent, its descriptor must not wake the loop. */
static bool tap_change_pool(struct link_queue *link, struct pool *pool)
{
    struct tap *tap = tap_of(link);
    direct_rx_destroy(&tap->direct_rx);
    if (link->is_lent)
        watch_again(tap, pool->runtime);
    else
        poller_remove(tap->poller, &tap->watch);
    return true;
}

/* ---- Opening and closing ---- */

static void tap_destroy(struct link_queue *link)
{
    struct tap *tap = tap_of(link);
    poller_remove(tap->poller, &tap->watch);
    timer_cancel(&link->pool->runtime->timers, &tap->deferral);
    tap_device_close(&tap->kernel);
    direct_rx_destroy(&tap->direct_rx);
    memory_release(&link->pool->runtime->memory, tap, sizeof *tap);
}

static const struct link_driver tap_driver = {
    .transmit = tap_transmit,
    .poll = tap_poll,
    .prepare_sleep = tap_prepare_sleep,
    .destroy = tap_destroy,
    .change_pool = tap_change_pool,
};

static int start(struct tap *tap, const struct link_settings *settings, struct sheaf_error *error)
{
    const struct tap_device *device = &tap->kernel;
    const struct link_capabilities caps = {
        .mtu = settings->mtu ? settings->mtu : MIN(device->mtu, LINK_MTU_MAX),
        .offloads = link_offloads_for(settings),
        .dma = link_dma_limits(settings->scatter_gather ? SEGMENTS_MAX : 1),
        .udp_gso = device->udp_gso,
    };
    if (caps.mtu < LINK_MTU_MIN)
        return error_set(error, -ERANGE,
                         "the MTU of %s is %u, below %d; raise it as root with: "
                         "ip link set %s mtu %d",
                         device->name, device->mtu, LINK_MTU_MIN, device->name, LINK_MTU_DEFAULT);
    const int result = poller_set(tap->poller, &tap->watch, device->fd, POLLER_READABLE);
    if (result < 0)
        return error_set(error, result, "cannot watch %s: %s", device->name, strerror(-result));
    link_set_up(&tap->device, &caps);
    return 0;
}

int tap_link_open(struct pool *pool, struct poller *poller, const struct tap_settings *device,
                  const struct link_settings *settings, struct link_queue **link,
                  struct sheaf_error *error)
{
    struct tap *tap = memory_allocate(&pool->runtime->memory, sizeof *tap);
    if (!tap)
        return error_set(error, -ENOMEM, "no memory for a link on %s; raise the memory limit",
                         device->name);
    int result = tap_device_open(&tap->kernel, device, link_offloads_for(settings), error);
    if (result) {
        memory_release(&pool->runtime->memory, tap, sizeof *tap);
        return result;
    }
    link_init(&tap->link, &tap->device, &tap_driver, pool, settings);
    tap->device.bare_ip = device->bare_ip;
    tap->device.inbound_frames = tap->kernel.queue_length;
    direct_rx_init(&tap->direct_rx, &tap->link);
    big_tcp_init(&tap->big_tcp, &tap->kernel, link_offloads_for(settings) & LINK_TSO_IPV4);
    if (tap->big_tcp.allowed)
        tap->link.backlog_limit = BIG_TCP_SIZE_MAX - LINK_FRAME_MAX;
    tap->poller = poller;
    tap->watch.ready = device_ready;
    tap->deferral.fire = end_deferral;
    result = start(tap, settings, error);
    if (result)
        link_destroy(&tap->link);
    else
        *link = &tap->link;
    return result;
}
