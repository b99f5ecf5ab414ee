/* A link on one of Linux's TAP or TUN devices: one system call a frame, and no copy of ours. */
#include "drivers/tap/tap.h"

#include <errno.h>
#include <sys/uio.h>

#include "drivers/tap/device.h"
#include "drivers/tap/giant.h"
#include "drivers/vnet.h"
#include "link/landing.h"

#define SEGMENTS_MAX 128

/* The txqueuelen that Linux gives a new device. */
#define TAP_QUEUE_DEFAULT 1000
#define TUN_QUEUE_DEFAULT 500

struct tap {
    struct link_device device;
    struct link_queue link;
    struct tap_device kernel;
    struct poller *poller;
    struct poller_watch watch;
    bool worth_reading; /* since the last empty read, the poller spoke or we wrote */
    struct timer rest;
    struct landing landing;
    struct giants giants;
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
    struct dma_limits limits = tap->device.abilities.dma;
    limits.total = limits.segment_size = GIANT_SIZE_MAX;
    const int count = dma_load(tap->link.pool, &limits, &packet->chain, NULL, segments);
    if (count < 0)
        return count;
    struct virtio_net_hdr header = vnet_header_for(packet);
    struct iovec vector[1 + SEGMENTS_MAX];
    vector[0] = (struct iovec){&header, sizeof header};
    for (int i = 0; i < count; i++)
        vector[1 + i] = (struct iovec){segments[i].data, segments[i].length};
    return writev(tap->kernel.fd, vector, 1 + count) < 0 ? -errno : 0;
}

/* Sends the first frames of the queue as one. False if they are still there. */
static bool send_joined(struct tap *tap, struct packet_queue *queue)
{
    struct pool *pool = tap->link.pool;
    size_t parts = 0;
    struct packet *giant = giants_join(&tap->giants, pool, queue, SEGMENTS_MAX, &parts);
    if (!giant)
        return false;
    const int result = write_frame(tap, giant);
    packet_free(pool, giant);
    if (result < 0) {
        tap->giants.paused_until = pool->runtime->now + GIANT_PAUSE;
        return false;
    }
    for (; parts > 0; parts--)
        packet_free(pool, packet_queue_pop(queue));
    return true;
}

static void send_alone(struct tap *tap, struct packet *packet)
{
    const int result = write_frame(tap, packet);
    if (result < 0)
        packet_drop(tap->link.pool, packet, reason_for(-result));
    else
        packet_free(tap->link.pool, packet);
}

static void tap_transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct tap *tap = tap_of(link);
    while (queue->head) {
        if (!send_joined(tap, queue))
            send_alone(tap, packet_queue_pop(queue));
        /* The kernel handles a frame inside the write, so its answer is often there already. */
        tap->worth_reading = true;
    }
}

/* ---- Receiving ---- */

/* Takes one frame off the device, if only to drop it: left there, it would keep the loop awake. */
static int read_frame(struct tap *tap)
{
    struct virtio_net_hdr header;
    struct dma_segment pieces[LANDING_PIECES_MAX];
    struct iovec vector[1 + LANDING_PIECES_MAX];
    const size_t count = landing_prepare(&tap->landing, pieces);
    vector[0] = (struct iovec){&header, sizeof header};
    for (size_t i = 0; i < count; i++)
        vector[1 + i] = (struct iovec){pieces[i].data, pieces[i].length};
    const ssize_t total = readv(tap->kernel.fd, vector, (int)(1 + count));
    if (total < 0)
        return -errno;

    struct packet *packet = landing_take(&tap->landing, (size_t)total - sizeof header);
    if (!packet)
        return 0;
    giants_observe(&tap->giants, packet);
    if (vnet_header_apply(&header, tap->kernel.bare_ip, packet))
        link_deliver(&tap->link, packet);
    else
        packet_drop(tap->link.pool, packet, DROP_BAD_OFFLOAD);
    return 0;
}

/* The descriptor of a deleted device reports an error for ever, so it is watched no longer. */
static void lose_device(struct tap *tap)
{
    struct failure reason;
    error_set(&reason, 0, "the device %s was deleted; make it again and reopen the link",
              tap->kernel.name);
    poller_remove(tap->poller, &tap->watch);
    tap->worth_reading = false;
    /* Only now, since Linux's connections outlive a link that we close and open again. */
    tap->device.abilities.peer = LINK_PEER_HOST;
    link_lose_peer(&tap->device, reason.text);
}

static unsigned tap_poll(struct link_queue *link, unsigned budget)
{
    struct tap *tap = tap_of(link);
    unsigned done = 0;
    for (; tap->worth_reading && done < budget && !link->batch_cut; done++) {
        const int result = read_frame(tap);
        if (result == -EAGAIN) {
            tap->worth_reading = false;
            break;
        }
        if (result == -EBADFD)
            lose_device(tap);
        else if (result < 0) /* the kernel could not describe one frame, and dropped it */
            packet_drop(link->pool, NULL, DROP_LINK_ERROR);
    }
    link->has_more = tap->worth_reading;
    return done;
}

static bool tap_prepare_sleep(struct link_queue *link)
{
    return !tap_of(link)->worth_reading;
}

static void device_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    CONTAINER_OF(watch, struct tap, watch)->worth_reading = true;
}

static void end_rest(struct timer *timer)
{
    struct tap *tap = CONTAINER_OF(timer, struct tap, rest);
    struct runtime *runtime = tap->link.pool->runtime;
    if (!tap->device.up)
        return;
    tap->worth_reading = true;
    if (poller_set(tap->poller, &tap->watch, tap->kernel.fd, POLLER_READABLE) < 0)
        timer_arm(&runtime->timers, timer, runtime->now + MILLISECOND);
}

void tap_link_rest(struct link_queue *link, uint64_t duration)
{
    struct runtime *runtime = link->pool->runtime;
    if (link->device->driver->poll != tap_poll || timer_is_armed(&tap_of(link)->rest))
        return;
    struct tap *tap = tap_of(link);
    poller_remove(tap->poller, &tap->watch);
    tap->rest.fire = end_rest;
    timer_arm(&runtime->timers, &tap->rest, runtime->now + duration);
}

/* ---- Opening and closing ---- */

static void tap_destroy(struct link_queue *link)
{
    struct tap *tap = tap_of(link);
    poller_remove(tap->poller, &tap->watch);
    timer_cancel(&link->pool->runtime->timers, &tap->rest);
    tap_device_close(&tap->kernel);
    landing_destroy(&tap->landing);
    memory_release(&link->pool->runtime->memory, tap, sizeof *tap);
}

static const struct link_driver tap_driver = {
    .transmit = tap_transmit,
    .poll = tap_poll,
    .prepare_sleep = tap_prepare_sleep,
    .destroy = tap_destroy,
};

static struct link_abilities abilities_for(const struct link_settings *settings)
{
    struct link_abilities abilities = {
        .mtu = settings->mtu,
        .offloads = link_offloads_for(settings),
        .dma.segments = settings->scatter_gather ? SEGMENTS_MAX : 1,
        .dma.segment_size = LINK_FRAME_MAX,
        .dma.total = LINK_FRAME_MAX,
    };
    return abilities;
}

static int start(struct tap *tap, struct link_abilities abilities, struct failure *failure)
{
    const struct tap_device *device = &tap->kernel;
    abilities.cuts_datagrams = device->cuts_datagrams;
    if (!abilities.mtu)
        abilities.mtu = MIN(device->mtu, LINK_MTU_MAX);
    if (abilities.mtu < LINK_MTU_MIN)
        return error_set(failure, -ERANGE,
                         "the MTU of %s is %u, below %d; raise it as root with: "
                         "ip link set %s mtu %d",
                         device->name, device->mtu, LINK_MTU_MIN, device->name, LINK_MTU_DEFAULT);
    const int result = poller_set(tap->poller, &tap->watch, device->fd, POLLER_READABLE);
    if (result < 0)
        return error_set(failure, result, "cannot watch %s: %s", device->name, strerror(-result));
    link_set_up(&tap->device, &abilities);
    return 0;
}

/* Takes the device, even on failure. */
static int serve(struct pool *pool, struct poller *poller, struct tap_device *device,
                 const struct link_settings *settings, struct link_queue **link,
                 struct failure *failure)
{
    struct tap *tap = memory_allocate(&pool->runtime->memory, sizeof *tap);
    if (!tap) {
        tap_device_close(device);
        return error_set(failure, -ENOMEM, "no memory for a link on %s; raise the memory limit",
                         device->name);
    }
    link_init(&tap->link, &tap->device, &tap_driver, pool, settings);
    tap->device.bare_ip = device->bare_ip;
    tap->device.inbound_frames = device->queue_length;
    landing_init(&tap->landing, &tap->link);
    giants_init(&tap->giants, device);
    if (tap->giants.allowed && (link_offloads_for(settings) & LINK_TSO_IPV4))
        tap->link.backlog_bytes = GIANT_SIZE_MAX - LINK_FRAME_MAX;
    tap->kernel = *device;
    tap->poller = poller;
    tap->watch.ready = device_ready;
    const int result = start(tap, abilities_for(settings), failure);
    if (result < 0) {
        link_destroy(&tap->link);
        return result;
    }
    *link = &tap->link;
    return 0;
}

int tap_link_open(struct pool *pool, struct poller *poller, const char *name, bool bare_ip,
                  const struct link_settings *settings, struct link_queue **link,
                  struct failure *failure)
{
    struct tap_device device;
    const int result =
        tap_device_open(&device, name, bare_ip, abilities_for(settings).offloads, failure);
    return result < 0 ? result : serve(pool, poller, &device, settings, link, failure);
}

int tap_link_adopt(struct pool *pool, struct poller *poller, const char *name, bool bare_ip,
                   const struct tap_handover *handover, const struct link_settings *settings,
                   struct link_queue **link, struct failure *failure)
{
    struct tap_device device;
    const int result = tap_device_adopt(&device, handover->fd, name, bare_ip,
                                        abilities_for(settings).offloads, failure);
    if (result < 0)
        return result;
    device.queue_length = handover->queue_length;
    if (!device.queue_length)
        device.queue_length = bare_ip ? TUN_QUEUE_DEFAULT : TAP_QUEUE_DEFAULT;
    return serve(pool, poller, &device, settings, link, failure);
}
